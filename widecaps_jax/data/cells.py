"""What the text of a cell stands for: a number, a name, a mark, a list, or nothing."""

import ast
import contextlib
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from widecaps_jax import text

JOINT = "\x1f"  # Between the values that several rows of a table give to one example.
NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|nan", re.I)
_ALWAYS_MISSING = re.compile(r"|n/a|N/A|NaN|#[A-Za-z/0]+[!?]|#N/A|#n/a")
_NO_NUMBER = re.compile(r"nan|NA|-?inf|null|NULL|None|\?|-")
_THOUSANDS = re.compile(r"[-+−]?\d{1,3}(([ '’]\d{3})+([.,]\d+)?|(,\d{3})+\.\d+|(,\d{3}){2,})")
_SIGNS = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0, "": 0, "-1": -1}


def as_text(value: Any) -> str:
    """Of a value in an array or a typed table. A whole number has no point."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return "" if value is None else str(value)


def is_missing(cell: str) -> bool:
    """Among numbers."""
    return bool(_ALWAYS_MISSING.fullmatch(cell) or _NO_NUMBER.fullmatch(cell))


def number(cell: str) -> float | None:
    """None if it is none. A lone comma is a decimal point."""
    cell = unicodedata.normalize("NFKC", cell)
    if _THOUSANDS.fullmatch(cell):
        cell = re.sub("[ '’]" if re.search("[ '’]", cell) else ",", "", cell)
    return float(cell.replace(",", ".").replace("−", "-")) if NUMBER.fullmatch(cell) else None


def _name(cell: str) -> str:
    """A spreadsheet's 3.0 or 3E+00 is the class 3."""
    spelt = unicodedata.normalize("NFKC", cell).lower().replace("−", "-")
    if re.fullmatch(r"-?\d+(\.0+|,0{1,2}|,0{4,}|(\.\d+)?e[+-]\d\d)", spelt):
        return f"{float(spelt.replace(',', '.')):.15g}"
    return spelt if re.fullmatch(r"-?\d+", spelt) else cell


def names(column: Iterable[str | None]) -> list[str | None]:
    """None where a value is missing. Words such as `inf` mean that only among numbers."""
    column = list(column)
    found = {x: _name(x) for x in set(column) if x and not _ALWAYS_MISSING.fullmatch(x)}
    numbers = {cell: name for cell, name in found.items() if not _NO_NUMBER.fullmatch(cell)}
    if len(numbers) > 1 and all(map(NUMBER.fullmatch, numbers.values())):
        found = numbers
    return [found.get(cell or "") for cell in column]


def clean(label: Any) -> str:
    """The same name however a system encodes its accents, and always printable."""
    return unicodedata.normalize("NFC", text.printable(str(label)))


def signs(column: Iterable[str | None]) -> np.ndarray | None:
    """A column of 1, 0 and −1, or of yes and no. None for any other."""
    column = list(column)
    values = {cell: _SIGNS.get(_name(cell or "").lower(), 2) for cell in set(column)}
    return None if 2 in values.values() else np.array([values[cell] for cell in column])


def as_list(cell: str) -> list[Any] | None:
    """As pandas and JSON write one."""
    if cell[:1] + cell[-1:] == "[]":
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            items = ast.literal_eval(cell)
            if isinstance(items, list) and all(isinstance(x, str | int | float) for x in items):
                return items
    return None


def unpacked(cell: str) -> list[str]:
    """The values of a cell that holds a whole example."""
    return cell.strip("[]").replace(",", " ").split()
