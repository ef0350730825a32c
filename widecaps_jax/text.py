"""Users' text, made safe for the places that would otherwise interpret it."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "–": "--",
    "²": "$^2$",
    "±": r"$\pm$",
    "≈": r"$\approx$",
}


def printable(text: str) -> str:
    """Spells out the bytes of a file's name that are in no known encoding."""
    return text.encode("utf-8", "backslashreplace").decode()


def to_cell(value: object) -> str:
    """For CSV: an apostrophe stops a spreadsheet from running the text as a formula."""
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def csv_line(cells: Iterable[object]) -> str:
    """Python quotes only the line breaks of its own terminator, so this one has both."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\r\n").writerow(map(to_cell, cells))
    return line.getvalue().removesuffix("\r\n")


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def to_latex(text: str) -> str:
    return "".join(_LATEX.get(c, c) for c in one_line(" ".join(text.split())))


def to_markdown(text: str) -> str:
    """An underscore inside a word means nothing to Markdown, and is left alone."""
    return re.sub(
        r"([\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", one_line(" ".join(text.split()))
    )


def slug(text: str) -> str:
    """For a folder's name."""
    return re.sub(r"[^\w.=-]+", "_", text).strip("_.")


def one_line(text: str, kept: str = "") -> str:
    """For the terminal: control characters, other than those `kept`, are spelt out."""

    def spelt(found: re.Match[str]) -> str:
        return found[0] if found[0] in kept else repr(found[0])[1:-1]

    return re.sub(r"[\x00-\x1f\x7f-\x9f]", spelt, printable(text))
