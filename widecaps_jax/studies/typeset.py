"""A table, given as a header and lines of text, in Markdown and in LaTeX."""

from collections.abc import Sequence
from pathlib import Path

from widecaps_jax import files, text

Lines = Sequence[Sequence[str]]


def markdown(lines: Lines) -> str:
    header, *body = ("| " + " | ".join(map(text.to_markdown, line)) + " |\n" for line in lines)
    return "".join([header, "|" + "---|" * len(lines[0]) + "\n", *body])


def latex(lines: Lines) -> str:
    header, *body = (" & ".join(map(text.to_latex, line)) + " \\\\\n" for line in lines)
    opening, rule = f"\\begin{{tabular}}{{{'l' * len(lines[0])}}}\n", "\\hline\n"
    return "".join([opening, rule, header, rule, *body, rule, "\\end{tabular}\n"])


def write(stem: Path, lines: Lines, legend: str) -> str:
    """Writes `STEM.md` and `STEM.tex`, and returns the first one's text."""
    shown, comment = f"{markdown(lines)}\n{text.to_markdown(legend)}\n", text.one_line(legend)
    files.write_output(stem.with_suffix(".md"), shown.encode())
    files.write_output(stem.with_suffix(".tex"), f"% {comment}\n{latex(lines)}".encode())
    return shown
