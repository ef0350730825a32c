"""A table, given as a header and lines of text, in Markdown, in LaTeX and for a terminal."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from widecaps_jax import errors, files, terminal, text

Lines = Sequence[Sequence[str]]
_NUMBERS = re.compile(r"([-+<\d.,%±≈*()– ]|to)*")


class Best(str):
    """A cell that LaTeX sets in bold."""


def markdown(lines: Lines) -> str:
    header, *body = ("| " + " | ".join(map(text.to_markdown, line)) + " |\n" for line in lines)
    return "".join([header, "|" + "---|" * len(lines[0]) + "\n", *body])


def _aligned(cells: Sequence[str]) -> list[str]:
    """For a right-aligned column: phantom digits bring the decimal points of all cells in line."""
    numbers = [re.findall(r"\d[\d,]*", cell) for cell in cells]
    found = []
    for cell, own in zip(cells, numbers, strict=True):
        alike = [other for other in numbers if len(other) == len(own)]
        widths = iter([max(map(len, column)) for column in zip(*alike, strict=True)])

        def padded(match: re.Match[str], widths: Iterator[int] = widths) -> str:
            missing = next(widths) - len(match[2])
            return (rf"\phantom{{{'0' * missing}}}" if missing and match.start() else "") + match[0]

        shown = re.sub(r"([+-]?)(\d[\d,]*)", padded, text.to_latex(cell.removesuffix(" ≈")))
        shown = re.sub(r"(?<![\w-])-(?=\d)", "$-$", shown)
        shown = rf"{{\fontseries{{b}}\selectfont {shown}}}" if isinstance(cell, Best) else shown
        found.append(shown + r"\rlap{$^\approx$}" if cell.endswith(" ≈") else shown)
    return found


def latex(lines: Lines, left_out: Collection[str] = ()) -> str:
    """For the package booktabs. A constant or repeated column becomes a comment."""
    titles: dict[tuple[str, ...], str] = {}
    kinds, columns, comments = "", [], ""
    for title, *cells in zip(*lines, strict=True):
        if title in left_out or not any(cells):
            continue
        if len(cells) > 1 and len(set(cells)) == 1:
            comments += f"% In every row, {text.one_line(f'{title} is {cells[0]}')}.\n"
            continue
        if len(cells) > 1 and (first := titles.setdefault(tuple(cells), title)) != title:
            comments += f"% {text.one_line(f'{title} is the same as {first}')}.\n"
            continue
        are_numbers = all(_NUMBERS.fullmatch(cell) for cell in cells)
        kinds += "r" if are_numbers else "l"
        columns.append(
            [text.to_latex(title), *(_aligned(cells) if are_numbers else map(text.to_latex, cells))]
        )
    header, *body = [" & ".join(line) + " \\\\\n" for line in zip(*columns, strict=True)] or [""]
    opening = f"{comments}\\begin{{tabular}}{{{kinds or 'l'}}}\n\\toprule\n"
    return "".join([opening, header, "\\midrule\n", *body, "\\bottomrule\n\\end{tabular}\n"])


def gathered(warnings: Mapping[str, Sequence[str]]) -> list[str]:
    """From each run's warnings: one for those that differ only in their counts, and whose it is."""
    alike: dict[str, list[tuple[str, str]]] = {}
    for run, own in warnings.items():
        for warning in own:
            alike.setdefault(re.sub(r"\b\d[\d,.]* ", "", warning), []).append((run, warning))
    return [
        f"In {errors.listed((run for run, _ in same), 1)}: {same[0][1]}" for same in alike.values()
    ]


def write(
    stem: Path,
    lines: Lines,
    legend: str,
    warnings: Sequence[str] = (),
    not_in_latex: Collection[str] = (),
    labels: int = 1,
) -> str:
    """Writes `STEM.md` and `STEM.tex`. Returns what to print, which for a pipe is the Markdown."""
    notes = [legend, *(f"Warning: {warning}" for warning in warnings)]
    shown = markdown(lines) + "".join(f"\n{text.to_markdown(note)}\n" for note in notes)
    comments = "".join(f"% {text.one_line(note)}\n" for note in notes)
    files.write_bytes(stem.with_suffix(".md"), shown.encode())
    files.write_bytes(stem.with_suffix(".tex"), f"{comments}{latex(lines, not_in_latex)}".encode())
    if sys.stdout.isatty():
        return terminal.table(lines, labels) + "".join(f"\n{text.one_line(x)}\n" for x in notes)
    return shown
