"""CSV with a label column and one column a pixel, as Kaggle has MNIST."""

import itertools
import math
import re
from pathlib import Path

import numpy as np
from tqdm import tqdm

from widecaps_jax import errors
from widecaps_jax.data import tables
from widecaps_jax.data.readers import base, columns
from widecaps_jax.data.readers.arrays import as_images
from widecaps_jax.data.source import IMAGE_SUFFIXES, Source

NAME = "CSV of pixels"
NEEDS_SIBLINGS = False
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|nan", re.I)
_PIXEL_COLUMN = re.compile(r"(pixel|px|p|\d+x)\d+")
_FEWEST_PIXELS = 4


def _trimmed(cells: list[str]) -> list[str]:
    while not cells[-1]:
        cells.pop()
    return cells


def _is_data(cells: list[str]) -> bool:
    """Mostly numbers, and neither a header of column numbers nor about an image file."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    files = any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells)
    counting = any(numbers == [str(i + first) for i in range(len(numbers))] for first in (0, 1))
    return len(numbers) >= max(_FEWEST_PIXELS, len(cells) / 2) and not counting and not files


def _start(path: Path) -> tuple[list[str], int, list[str]] | None:
    """The header, if there is one, and the first row of data with its line."""
    above: list[str] = []
    for line, cells in itertools.islice(tables.read_rows(path), 30):
        if _is_data(_trimmed(cells)):
            return (above if sum(map(bool, above)) > _FEWEST_PIXELS else []), line, cells
        above = cells if sum(map(bool, cells)) > _FEWEST_PIXELS else above
    return None


def matches(path: Path, head: bytes) -> bool:
    try:
        return tables.encoding_of(head) is not None and _start(path) is not None
    except errors.UserError:
        return False


def _image_shape(count: int) -> tuple[int, int, int] | None:
    sides = ((math.isqrt(count // channels), channels) for channels in (1, 3))
    return next(((side, side, c) for side, c in sides if side * side * c == count), None)


def _numbers(cells: list[str], where: str) -> np.ndarray:
    try:
        return np.array(cells, np.float32)
    except ValueError:
        if bad := [cell for cell in cells if not _NUMBER.fullmatch(cell)]:
            raise errors.UserError(f"{where}: the pixel {bad[0][:40]!r} is not a number.") from None
        return np.array([cell.replace(",", ".") for cell in cells], np.float32)


def _read_table(path: Path) -> tuple[np.ndarray, np.ndarray] | None:
    """None if the table has no label column."""
    start = _start(path)
    assert start is not None
    header, first_line, first = start
    names, width = [columns.column_name(cell) for cell in header], len(header or first)
    skipped = [c for c, name in enumerate(names) if name in columns.INDEX_COLUMNS]
    skipped += [c for c in range(len(first)) if not header and not any(first[: c + 1])]
    if (label := columns.label_column(names)) is None:
        if _image_shape(width - len(skipped)):
            return None
        label = next(c for c in range(width) if c not in skipped)
    named = {c for c, name in enumerate(names) if _PIXEL_COLUMN.fullmatch(name)}
    if _image_shape(len(named)) and len(named) >= _FEWEST_PIXELS:  # Any other column is extra.
        skipped = [c for c in range(width) if c != label and c not in named]
    if (shape := _image_shape(count := width - len(skipped) - 1)) is None:
        raise errors.UserError(
            f"{path} line {first_line} has {count} cells beside the label, "
            "which make no square image."
        )
    pixels, labels, dropped = [], [], sorted([label, *skipped], reverse=True)
    for line, cells in tqdm(
        tables.read_rows(path), path.name, unit=" rows", disable=None, leave=False, delay=1
    ):
        remark = cells.count("") == len(cells) - 1 and not _NUMBER.fullmatch("".join(cells))
        if line < first_line or remark or _trimmed(cells) == header:
            continue
        cells += [""] * (width - 1 in skipped and len(cells) == width - 1)
        if len(cells) != width or not (text := columns.label_text(cells[label])):
            problem = "no label" if len(cells) == width else f"{len(cells)} cells, not {width}"
            raise errors.UserError(f"{path} line {line} has {problem}.")
        labels.append(text)
        for column in dropped:
            del cells[column]
        pixels.append(_numbers(cells, f"{path} line {line}"))
    return as_images(np.reshape(pixels, (-1, *shape)), path), np.array(labels)


def read(source: Source, paths: list[Path], options: base.ReadOptions) -> base.Found:
    found = base.Found([])
    for path in paths:
        with np.errstate(over="ignore"):
            table = _read_table(path)
        if table:
            found.parts.append(base.Part(source.split_of(path), *table, path))
        elif len(paths) == 1:
            raise errors.UserError(f"{path} has pixels but no label column.")
        else:
            found.notes.append(f"Ignored {path.name}, which has no label column.")
    return found
