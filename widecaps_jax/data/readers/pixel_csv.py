"""CSV with a row for each image or signal: a column for each value, or all of them in one."""

import collections
import contextlib
import itertools
import math
import operator
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from widecaps_jax import errors
from widecaps_jax.data import axes, image_files, label_sets, tables
from widecaps_jax.data.options import Choice, ReadOptions, question
from widecaps_jax.data.readers import base, columns
from widecaps_jax.data.source import Source

NAME = "CSV of pixels"
NEEDS_SIBLINGS = False
OPTIONS = ("label_column", "file_column", "split_column")
NUMBER = columns.NUMBER
_SAMPLE_ROWS = 1000
_NUMBERED = re.compile(r"(\D*?)(?:(\d{1,9})[x_, ])?(\d{1,9})\W*")  # pixel12, 12 or 3x4.
_BYTES = {str(value): value for value in range(256)}  # Quicker than parsing.
_FEWEST_PIXELS, _FEWEST_UNNAMED = 4, 16


class _Layout(NamedTuple):
    """`pixels` are columns in the image's order. One alone holds the whole image.

    `shape` is flat, unless the header gives rows, columns or colours.
    """

    header: list[str]
    first_line: int
    width: int
    pixels: list[int]
    shape: tuple[int, ...]
    others: list[int]


def _trimmed(cells: list[str]) -> list[str]:
    while not cells[-1]:
        cells.pop()
    return cells


def _unpacked(cell: str) -> list[str]:
    return cell.strip("[]").replace(",", " ").split()


def _packed_column(cells: list[str]) -> int | None:
    for column, cell in enumerate(cells):
        if len(values := _unpacked(cell)) >= _FEWEST_UNNAMED and all(map(NUMBER.fullmatch, values)):
            return column
    return None


def _is_data(cells: list[str]) -> bool:
    """Mostly numbers, and neither a header of column numbers nor about an image file."""
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    files = any(cell.lower().endswith(image_files.SUFFIXES) for cell in cells)
    counts = ([str(i + first) for i in range(len(numbers))] for first in (0, 1))
    counting = any(numbers in (count, sorted(count)) for count in counts)
    many = len(numbers) >= max(_FEWEST_PIXELS, len(cells) / 2)
    return (many and not counting and not files) or _packed_column(cells) is not None


def _start(path: Path) -> tuple[list[str], int, list[str]] | None:
    """The header, if there is one, and the first row of data with its line."""
    above: list[list[str]] = []
    for line, cells in itertools.islice(tables.read_rows(path), 30):
        if _is_data(_trimmed(cells)):
            # A header names each column differently. A title or a row of units does not.
            header = max(above[::-1], key=lambda row: len(set(row) - {""}), default=[])
            enough = min(_FEWEST_PIXELS + 1, max(len(cells), 2))
            return (header if len(set(header) - {""}) >= enough else []), line, cells
        above.append(cells)
    return None


def square(count: int) -> tuple[int, ...] | None:
    sides = ((math.isqrt(count // channels), channels) for channels in (1, 3))
    return next(((side, side, c) for side, c in sides if side * side * c == count), None)


def _named_pixels(header: list[str]) -> tuple[list[int], tuple[int, ...]] | None:
    """The numbered columns, in the order of their numbers, if they make an image."""
    series: dict[str, dict[tuple[int, int], int]] = collections.defaultdict(dict)
    for column, name in enumerate(header):
        if found := _NUMBERED.fullmatch(name):
            series[columns.plain(found[1])][int(found[2] or 0), int(found[3])] = column
    colours = [[*series.get(c[0], series.get(c, {})).items()] for c in ("red", "green", "blue")]
    bands = colours if all(colours) else [[*max(series.values(), key=len, default={}).items()]]
    count, rows = len(bands[0]), len({row for (row, _), _ in bands[0]})
    is_grid = rows > 1 and count % rows == 0
    shape = (rows, count // rows, 1) if is_grid else square(count) if all(colours) else (count,)
    if count < _FEWEST_PIXELS or not shape or 2 * count * len(bands) < len(header):
        return None
    order = [column for pixel in zip(*map(sorted, bands), strict=False) for _, column in pixel]
    shape = (*shape[:2], shape[2] * len(bands)) if shape[1:] else shape
    return (order, shape) if len(order) == math.prod(shape) else None


def matches(path: Path, head: bytes) -> bool:
    """A few numbers under names of their own are measurements or marks, not pixels."""
    try:
        start = (
            _start(path) if tables.may_be_text(head) and not head.startswith((b"{", b"<")) else None
        )
    except errors.UserError:
        return False
    if start is None:
        return False
    header, _, first = start
    are_numbered = 2 * sum(bool(_NUMBERED.fullmatch(name)) for name in header) > len(header)
    is_image = _packed_column(first) is not None or are_numbered
    return bool(is_image or not header or len(header) > _FEWEST_UNNAMED)


def _end_with_labels(path: Path, line: int, cells: list[int], options: ReadOptions) -> list[int]:
    """Where no header says so: the first of these columns, as UCR has it, the last, or neither."""
    rows = (
        row for number, row in tables.read_rows(path) if number >= line and len(row) > cells[-1]
    )
    if (first := next(rows, None)) is None:
        return cells[:1]
    start = [first, *itertools.islice(rows, 2)]  # One stray word makes no column of labels.
    if words := [c for c in cells if not any(NUMBER.fullmatch(row[c]) for row in start)]:
        return [] if square(len(cells)) and not first[words[0]] else words[:1]
    sample = [
        {c: row[c] for c in (cells[0], cells[-1])}
        for row in itertools.chain(start, itertools.islice(rows, _SAMPLE_ROWS))
    ]

    def values(column: int) -> np.ndarray:
        return numbers([row[column] for row in sample if NUMBER.fullmatch(row[column])], str(path))

    between = numbers([first[c] for c in cells[1:-1]] or ["0"], f"{path} line {line}")[:, None]
    are_pixels = not between.any() or axes.are_levels(between)
    if are_pixels and square(len(cells)) and options.axes != "NL":
        return []
    ends = [c for c in (cells[0], cells[-1]) if (values(c) % 1 == 0).all()]
    ends = [c for c in ends if np.ptp(values(c))] or ends
    if len(ends) == 1 or (are_pixels and square(len(cells) - 1)):
        return ends[:1] or cells[:1]
    if square(len(cells)) and not ends and options.target is None:
        return []
    raise question(
        f"{path} does not say which of its columns holds the labels.",
        [Choice({"label_column": str(c + 1)}, "that column") for c in (cells[0], cells[-1])],
    )


def _layout(path: Path, options: ReadOptions) -> _Layout:
    start = _start(path)
    assert start is not None
    header, line, first = start
    width, packed = len(header or first), _packed_column(first)
    if options.file_column:
        packed = columns.find(header, width, options.file_column, "file_column", path)
    shape: tuple[int, ...] | None
    if packed is not None:
        count = len(_unpacked([*first, *[""] * width][packed]))
        pixels, shape = [packed], (count,)
    elif named := _named_pixels(header):
        (pixels, shape), count = named, len(named[0])
        are_pixels = columns.plain(header[pixels[0]]).startswith("pix") and not options.axes
        if are_pixels and not shape[1:] and not square(count):
            raise question(
                f"{path} has {count} columns of pixels, which make no square image.",
                [Choice({"axes": "NL"}, "signals of that length")],
            )
    else:
        known = {*columns.INDEXES, *columns.SPLITS, *columns.LABELS} - {"y"}
        others = {c for c, name in enumerate(header) if columns.plain(name) in known}
        others |= {c for c in range(len(first)) if not header and not any(first[: c + 1])}
        others |= {c for c, name in enumerate(header) if columns.is_called(name, options.group_by)}
        if options.split_column:
            others.add(columns.find(header, width, options.split_column, "split_column", path))
        labels = columns.find_labels(header, width, options.label_column, path)
        labels = labels or columns.named_labels(header)[:1]
        pixels = [c for c in range(width) if c not in others]
        labels = labels or _end_with_labels(path, line, pixels, options)
        pixels = [c for c in pixels if c not in labels]
        shape = (count := len(pixels),)
    if count < 2:
        raise errors.UserError(f"{path} line {line} has {count} cells beside the label.")
    return _Layout(header, line, width, pixels, shape, sorted(set(range(width)) - set(pixels)))


def holds_images(source: Source, paths: list[Path]) -> bool:
    """By the first row: whether it makes an image of some size."""
    for path in paths:
        with contextlib.suppress(errors.UserError):
            shape = _layout(path, ReadOptions()).shape
            if math.prod(shape) >= _FEWEST_UNNAMED and (shape[1:] or square(shape[0])):
                return True
    return False


def numbers(cells: list[str], where: str) -> np.ndarray:
    try:
        return np.array(cells, np.float32)
    except ValueError:
        if bad := [cell for cell in cells if not NUMBER.fullmatch(cell)]:
            raise errors.UserError(f"{where}: the value {bad[0][:40]!r} is not a number.") from None
        return np.array([cell.replace(",", ".").replace("−", "-") for cell in cells], np.float32)


def _values(cells: list[str], where: str) -> np.ndarray:
    """uint8 if they fit, else float32."""
    with contextlib.suppress(KeyError):
        return np.frombuffer(bytes(map(_BYTES.__getitem__, cells)), np.uint8)
    with np.errstate(all="ignore"):
        values = numbers(cells, where)
        if not np.isfinite(values).all():
            raise errors.UserError(f"{where} has a NaN or infinite pixel.")
        return values if (values.astype(np.uint8) != values).any() else values.astype(np.uint8)


def _read_cells(path: Path, layout: _Layout) -> tuple[np.ndarray, list[int], list[list[str]]]:
    """The images, their lines and the other cells. A pixel takes one byte, while it fits."""
    pixels, dtype, lines, others = bytearray(), np.dtype(np.uint8), [], []
    take, width, count = operator.itemgetter(*layout.pixels), layout.width, math.prod(layout.shape)
    needed = max(layout.pixels) + 1
    for line, cells in tqdm(
        tables.read_rows(path), path.name, unit=" rows", disable=None, leave=False, delay=1
    ):
        filled = [cell for cell in cells if cell] if cells.count("") == len(cells) - 1 else []
        remark = filled and not NUMBER.fullmatch(filled[0]) and _packed_column(filled) is None
        if line < layout.first_line or remark or _trimmed(cells) == layout.header:
            continue
        if len(cells) < needed or any(cells[width:]):
            raise errors.UserError(f"{path} line {line} has {len(cells)} cells, not {width}.")
        cells += [""] * (width - len(cells))
        taken = take(cells)
        texts = _unpacked(taken) if isinstance(taken, str) else list(taken)
        if len(texts) != count:
            raise errors.UserError(f"{path} line {line} has {len(texts)} pixels, not {count}.")
        values = _values(texts, f"{path} line {line}")
        if dtype != values.dtype == np.float32:
            pixels, dtype = bytearray(np.frombuffer(pixels, dtype).astype("f4").data), values.dtype
        pixels += values.astype(dtype, copy=False).data
        lines.append(line)
        others.append([cells[column] for column in layout.others])
    return np.frombuffer(pixels, dtype).reshape(-1, *layout.shape), lines, others


def _parts(
    path: Path, split: str | None, options: ReadOptions, reading: base.Reading, blanks: list[str]
) -> list[base.Part]:
    """None at all if the table has no label column. Adds its first empty label to `blanks`."""
    layout = _layout(path, options)
    titles = layout.header or [str(c + 1) for c in range(layout.width)]
    columns.find_labels(titles, layout.width, options.label_column, path)
    if not layout.others:
        return []
    images, lines, rows = _read_cells(path, layout)
    cells = {c: [row[i] for row in rows] for i, c in enumerate(layout.others)}
    is_unnamed = not layout.header and not options.label_column
    chosen = (
        layout.others[-1:] if is_unnamed else columns.label_columns(titles, cells, options, path)
    )
    if not chosen:
        return []
    if len(chosen) > 1:
        labels = columns.marked(
            [titles[c] for c in chosen], [cells[c] for c in chosen], lines, path, options
        )
    else:
        labels = columns.classes(cells[chosen[0]], options.label_separator)
    if not any(labels):
        return []
    if None in labels:
        raise errors.UserError(f"{path} line {lines[labels.index(None)]} has no label.")
    blanks += [f"{path} line {lines[labels.index('')]}"] if "" in labels else []
    reading.titles = [titles[c] for c in chosen] if layout.header else ["y"]
    reading.notes.append(
        f"Classes: the column {', '.join(repr(titles[c]) for c in chosen)} of {path.name}."
    )
    part = base.Part(
        split, images, np.array(labels), path, None, {titles[c]: cells[c] for c in cells}
    )
    others = [[] if c in chosen else cells.get(c, []) for c in range(len(titles))]
    if (found := columns.split_column(titles, others, options, path)) is None:
        return [part]
    reading.notes.append(f"Splits: the column {titles[found]!r} of {path.name}.")
    return base.by_split(part, columns.splits(titles[found], cells[found], lines, path))


def _arranged(rows: np.ndarray, origin: object, options: ReadOptions) -> np.ndarray:
    """A row of three squares of bytes is a colour image, pixel by pixel."""
    if rows.ndim > 2:
        return rows
    is_colour = (square(rows.shape[1]) or (1,))[-1] == 3 and options.rank != 1
    is_colour = is_colour and (options.rank == 2 or axes.are_levels(rows))
    return axes.arranged(
        rows, origin, options.axes or ("NHWC" if is_colour else None), options.rank
    )


def read(source: Source, paths: list[Path], options: ReadOptions) -> base.Reading:
    reading, unlabelled = base.Reading(NAME), []
    blanks: list[str] = []
    for path in paths:
        try:
            parts = _parts(path, source.split_of(path), options, reading, blanks)
        except columns.NoColumnError:
            if source.split_of(path) != "test" or len(paths) == 1:
                raise
            parts = []  # A contest's test file lacks the column of labels.
        reading.parts += parts
        unlabelled += [] if parts else [source.names[path]]
    if not reading.parts:
        raise base.NoDataError(f"{paths[0]} has pixels but no label column.")
    labels = (label for part in reading.parts for label in part.labels.tolist())
    if blanks and not label_sets.are_several(labels, options.label_separator):
        raise question(
            f"{blanks[0]} has no label.",
            [Choice({"label_separator": label_sets.USUAL}, "lists of classes, which may be empty")],
        )
    reading.ignore("tables with no label column", unlabelled)
    arrays = [np.asarray(part.images) for part in reading.parts]
    # Text has no type: whole numbers in one file are on the scale of the fractions in another.
    is_binary = all(array.dtype == np.uint8 and array.max() <= 1 for array in arrays)
    dtype = np.dtype(bool) if is_binary else np.result_type(*arrays)
    for part, array in zip(reading.parts, arrays, strict=True):
        part.images = _arranged(array.astype(dtype, copy=False), part.origin, options)
    if np.ndim(np.asarray(reading.parts[0].images)) == 3:
        reading.format = "CSV of signals"
    return reading
