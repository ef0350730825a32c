"""Reads tables as people save them: CSV with any usual separator, and JSON lines."""

import collections
import contextlib
import csv
import functools
import io
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import chardet

from widecaps_jax import errors
from widecaps_jax.data.binary import open_file, signature
from widecaps_jax.log import log

Row = tuple[int, list[str]]  # A line's number, and its cells.
_SEPARATORS = (",", ";", "\t", "|")
# What spreadsheets write. Among all code pages, a few accented words are too little to tell by.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "cp1251", "gb18030", "big5", "cp932", "cp949"),
)


def may_be_text(head: bytes) -> bool:
    return b"\0\0" not in head and not head.startswith((b"\x93NUMPY", b"\x80", b"PAR1", b"%PDF"))


@functools.lru_cache(256)
def _encoding_of(path: Path, _version: str) -> str | None:
    """None if the file is not text."""
    with open_file(path) as file:
        content = file.read()
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    encoding, is_csv = found["encoding"], path.suffix.lower() in (".csv", ".tsv")
    if encoding and is_csv and not content.isascii() and "utf" not in encoding.lower():
        log.warning("%s is read as %s. If its text looks wrong, save it as UTF-8.", path, encoding)
    return encoding


def read_lines(path: Path) -> Iterator[str]:
    encoding = _encoding_of(path, signature([path]))
    with open_file(path) as file:
        if encoding is None:
            raise errors.UserError(f"{path} is not plain text: it has control characters.")
        with io.TextIOWrapper(file, encoding, newline="") as stream:
            try:
                yield from (line.replace("\ufeff", "").rstrip("\x1a") for line in stream)
            except UnicodeError as error:
                raise errors.UserError(
                    f"{path} is not all in {encoding} ({error}). Save it as UTF-8."
                ) from error


def _separator(lines: list[str]) -> str:
    """The one that cuts the most lines into the same number of cells.

    Among numbers alone, a comma beside another separator is a decimal mark.
    """

    def score(separator: str) -> tuple[int, bool, int]:
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return (0, False, 0)
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
        wins = separator != "," and not any(map(str.isalpha, "".join(lines[:1]).replace("e", "")))
        return max(((n, wins, width) for width, n in widths.items()), default=(0, False, 0))

    best = max(_SEPARATORS, key=score)
    return best if score(best)[0] else " "


def _first_lines(lines: Iterator[str]) -> list[str]:
    """Enough to tell the separator by: fewer, if they are long."""
    first = list(itertools.islice(lines, 10))
    return first + list(itertools.islice(lines, 40 if sum(map(len, first)) < 2**16 else 0))


def is_spaced(path: Path) -> bool:
    """Whether only spaces part the cells, so that a cell with a space in it comes apart."""
    with contextlib.closing(read_lines(path)) as lines:  # type: ignore[type-var]
        first = _first_lines(lines)
    return _separator([line for line in first if not line.startswith("#")] or first) == " "


def _json_rows(path: Path, lines: Iterator[str]) -> Iterator[Row]:
    records = {}
    for number, line in enumerate(lines, start=1):
        try:
            records.update({number: {**json.loads(line)}} if line.strip() else {})
        except (ValueError, TypeError) as error:
            raise errors.UserError(f"{path} line {number} is no JSON object: {error}") from error
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    yield 0, keys
    for number, record in records.items():
        yield number, ["" if record.get(key) is None else str(record[key]).strip() for key in keys]


def titles_of(header: Sequence[str], width: int) -> list[str]:
    """A title of its own for each column. With no header, it is the column's number."""
    titles: dict[str, None] = {}
    for i, title in enumerate([*header, *[None] * (width - len(header))], start=1):
        title = f"Unnamed: {i - 1}" if title == "" else title  # As pandas calls it.
        is_lacking = title is None or title in titles
        titles[f"{title or ''}#{i}".removeprefix("#") if is_lacking else str(title)] = None
    return list(titles)


def read_rows(path: Path, separator: str | None = None, strip: bool = True) -> Iterator[Row]:
    """Each row that is not empty. JSON's keys make a header."""
    rest = read_lines(path)
    first = _first_lines(rest)
    lines = itertools.chain(first, rest)
    if "".join(first).lstrip().replace(" ", "").startswith('{"'):
        yield from _json_rows(path, lines)
        return
    csv.field_size_limit(2**31 - 1)  # A cell may hold a whole image.
    reader = csv.reader(lines, delimiter=separator or _separator(first), skipinitialspace=True)
    try:
        for row in reader:
            cells = list(map(str.strip, row)) if strip else row
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise errors.UserError(f"{path} cannot be read as CSV: {error}") from error
