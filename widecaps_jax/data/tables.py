"""Reads CSV as people save it: any usual encoding, separator and line ending."""

import codecs
import collections
import csv
import io
import itertools
from collections.abc import Iterator
from pathlib import Path

from widecaps_jax import errors
from widecaps_jax.data.source import open_file

_SEPARATORS = (",", ";", "\t", "|")
_SAMPLE_BYTES = 2**18


def encoding_of(head: bytes) -> str | None:
    """None if these bytes are not text."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in head:
        for encoding, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
            if high_bytes.count(0) > 0.9 * len(high_bytes) and b"\0\0" not in head:
                return encoding
        return None
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def _separator(lines: list[str]) -> str:
    """The one that cuts the most lines into the same number of cells."""

    def score(separator: str) -> tuple[int, int]:
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return (0, 0)
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    best = max(_SEPARATORS, key=score)
    return best if score(best)[0] else " "


def read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its line number. Cells are stripped of spaces."""
    with open_file(path) as file:
        encoding = encoding_of(file.read(_SAMPLE_BYTES))
        file.seek(0)
        if encoding is None:
            raise errors.UserError(f"{path} is not a text file.")
        with io.TextIOWrapper(file, encoding, newline="") as stream:
            try:
                first = list(itertools.islice(stream, 50))
                lines = (
                    line.replace("\ufeff", "").rstrip("\x1a")
                    for line in itertools.chain(first, stream)
                )
                reader = csv.reader(lines, delimiter=_separator(first), skipinitialspace=True)
                for row in reader:
                    cells = list(map(str.strip, row))
                    if any(cells):
                        yield reader.line_num, cells
            except (csv.Error, UnicodeError) as error:
                raise errors.UserError(
                    f"{path} cannot be read as CSV in {encoding}: {error}"
                ) from error
