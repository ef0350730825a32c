"""Text tables with an example in each row: a column for each value, or all of them in one."""

import collections
import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from widecaps_jax import errors
from widecaps_jax.data import cells, image_files, naming, tables
from widecaps_jax.data.listing import Listing, Part
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import families
from widecaps_jax.data.source import Source

NAME = "CSV"
_FEWEST, _MANY, _CHUNK_CELLS = 4, 16, 2**20
_UCR = re.compile(r".+_(TRAIN|TEST)(\.\w+)?")


class _Start(NamedTuple):
    """The header, if there is one; and the first row of values, with its line."""

    header: list[str]
    line: int
    size: int


def _count(row: list[str]) -> int:
    """How many values of an example a row has. One that names an image file has none."""
    if any(cell.lower().endswith(image_files.SUFFIXES) for cell in row):
        return 0
    packed = (cells.unpacked(cell) for cell in row if len(cell) > _MANY)
    sizes = [len(x) for x in packed if len(x) >= _MANY and all(map(cells.NUMBER.fullmatch, x))]
    numbers = sum(cells.NUMBER.fullmatch(cell) is not None for cell in row)
    return max(sizes, default=numbers if 2 * numbers >= sum(map(bool, row)) else 0)


def _names_columns(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row that is mostly numbers is a header, as one of wavelengths is."""

    def is_ordered(row: list[str]) -> bool:
        values = [x for x in map(cells.number, row) if x is not None]
        steps = np.diff(values)
        return bool((steps > 0).all() or (steps < 0).all() or row == sorted(set(row)))

    numbered = [cell for cell in row if cell.isdecimal()]
    counts = ({str(i + first) for i in range(len(numbered))} for first in (0, 1))
    is_counting = len(numbered) >= max(len(row) / 2, _FEWEST) and set(numbered) in counts
    has_label = [bool(naming.called(x, naming.LABELS[:-1])) for x in (row, *below[:1])]
    is_named = has_label == [True, False]
    has_titles = any(
        cell and cells.number(cell) is None and not cells.is_missing(cell) and all(own)
        for cell, *under in zip(row, *below, strict=False)
        for own in [[cells.NUMBER.fullmatch(x) for x in under] or [None]]
    )
    stands_out = len(row) > _MANY and below and is_ordered(row) and not any(map(is_ordered, below))
    return bool(is_counting or is_named or stands_out or (has_titles and is_ordered(row)))


def _start(path: Path) -> _Start | None:
    rows = list(itertools.islice(tables.read_rows(path), 30))
    for i, (line, row) in enumerate(rows):
        below = [row for _, row in rows[i + 1 : i + 4]]
        if (count := _count(row)) >= _FEWEST and not _names_columns(row, below):
            # A header names each column differently. A title or a row of units does not.
            header = max((x for _, x in rows[:i][::-1]), key=lambda x: len({*x} - {""}), default=[])
            is_header = len(set(header) - {""}) >= min(_FEWEST + 1, max(len(row), 2))
            return _Start(header if is_header else [], line, count)
    return None


def matches(path: Path, head: bytes) -> bool:
    try:
        is_text = tables.may_be_text(head) and not head.startswith((b"{", b"<"))
        return is_text and _start(path) is not None
    except errors.UserError:
        return False


def holds_examples(source: Source, paths: list[Path]) -> bool:
    """A few numbers in a row may be anything: boxes, or a log of losses."""
    return any(start.size >= _MANY for start in map(_start, paths) if start)


def _columns(path: Path, start: _Start) -> tuple[list[Any], list[int]]:
    """As Arrow arrays of text, and the rows' lines. A short row's last cells are empty."""
    import pyarrow
    import pyarrow.compute

    def is_example(line: int, row: list[str]) -> bool:
        is_remark = row.count("") == len(row) - 1 and not _count(row)
        return line >= start.line and not is_remark and row != start.header

    rows = (row for row in tables.read_rows(path, strip=False) if is_example(*row))
    rows = iter(tqdm(rows, path.name, unit=" rows", disable=None, leave=False, delay=1))
    chunks, lines = collections.defaultdict[int, list](list), list[int]()
    while chunk := list(itertools.islice(rows, _CHUNK_CELLS // start.size + 1)):
        width = max(len(start.header), len(chunks), *(len(row) for _, row in chunk))
        flat = itertools.chain.from_iterable(row + [""] * (width - len(row)) for _, row in chunk)
        text = pyarrow.compute.utf8_trim_whitespace(pyarrow.array(list(flat), pyarrow.string()))
        text = text.take(np.arange(len(text)).reshape(-1, width).T.ravel())
        for column in range(width):
            if lines and not chunks[column]:
                chunks[column].append(pyarrow.array([""] * len(lines)))
            chunks[column].append(text[column * len(chunk) : (column + 1) * len(chunk)])
        lines += [line for line, _ in chunk]
    columns = list(map(pyarrow.chunked_array, chunks.values()))
    named = max((i + 1 for i, title in enumerate(start.header) if title), default=1)
    while len(columns) > named and not any(columns[-1].unique().to_pylist()):
        columns.pop()
    if start.header and len(columns) > len(start.header):
        line = lines[next(i for i, cell in enumerate(columns[-1].to_pylist()) if cell)]
        raise errors.UserError(f"{path} line {line} has {len(columns)} cells, not {named}.")
    return columns, lines


def _is_total(column: Any) -> bool:
    """Whether its last cell, and no other, says so."""
    last = column[-1].as_py()
    is_named = naming.plain(last) in ("total", "totals", "grandtotal", "sum")
    return is_named and column.to_pylist().count(last) == 1


def read(source: Source, paths: list[Path], options: ReadOptions) -> Listing:
    families.refuse_several(source, paths, options)
    listing, starts = Listing(NAME), {path: start for path in paths if (start := _start(path))}
    for path, start in starts.items():
        columns, lines = _columns(path, start)
        if len(lines) > 2 and any(_is_total(column) for column in columns[:1] + columns[-1:]):
            listing.ignore("rows of totals", [f"{source.names[path]} line {lines[-1]}"])
            columns, lines = [column[:-1] for column in columns], lines[:-1]
        titles = tables.titles_of(start.header[: len(columns)], len(columns))
        named = dict(zip(titles, columns, strict=True))
        listing.parts.append(Part(str(path), source.names[path], named, lines))
    if len({bool(start.header) for start in starts.values()}) > 1:
        raise errors.UserError(
            f"Some of {errors.listed(path.name for path in paths)} have a header, and some do not."
        )
    listing.defined["has_header"] = has_header = bool(starts[paths[0]].header)
    if not has_header and all(_UCR.fullmatch(path.name) for path in paths):
        listing.defined |= {"target": "1", "rank": 1}
        listing.format, listing.is_benchmark = "UCR tables", True
    return listing
