"""Parquet tables in the layout of Hugging Face's image data sets."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import decode, label_sets
from widecaps_jax.data.binary import signature
from widecaps_jax.data.options import NUMBER, Choice, ReadOptions, question
from widecaps_jax.data.readers import base, columns
from widecaps_jax.data.readers.arrays import as_labels
from widecaps_jax.data.source import Source

NAME = "Parquet"
NEEDS_SIBLINGS = False
OPTIONS = ("label_column", "file_column", "split_column")
_IMAGE_COLUMNS = ("img", "image")


def matches(path: Path, head: bytes) -> bool:
    return head.startswith(b"PAR1")


@contextlib.contextmanager
def _table(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as table:
            yield table
    except (pyarrow.ArrowException, OSError) as error:
        raise errors.UserError(f"{path} is not a whole Parquet file: {error}") from error


def _image_column(path: Path, possible: list[str]) -> str:
    names = {name.lower(): name for name in possible}
    if found := [names[name] for name in _IMAGE_COLUMNS if name in names]:
        return found[0]
    if len(possible) == 1:
        return possible[0]
    problem = f"{path} has no column named {' or '.join(_IMAGE_COLUMNS)}."
    if not possible:
        raise base.NoDataError(problem)
    raise question(problem, [Choice({"file_column": name}, "that column") for name in possible])


def _class_names(schema: Any, column: str, of_lists: bool) -> list[str] | None:
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        if of_lists:
            feature = feature[0] if isinstance(feature, list) else feature["feature"]
        return feature["names"]
    except (LookupError, TypeError, ValueError):
        return None


def _labels(
    values: list[Any], names: list[str] | None, path: Path, options: ReadOptions
) -> np.ndarray:
    """A list holds an image's classes, by number or name, or else a mark for every class."""
    if values and isinstance(values[0], list) and options.target != NUMBER:
        if not all(isinstance(item, str | int | float) for items in values for item in items):
            raise errors.UserError(f"{path} has lists of labels that are not numbers or names.")
        if names:
            return label_sets.as_marks(values, len(names), path)
        if not label_sets.are_marks(values):
            return np.array([label_sets.joined(items) or "[]" for items in values])
    return as_labels(np.array(values), path, options)


def _items(path: Path, column: str, wanted: np.ndarray) -> Iterator[decode.Item]:
    with _table(path) as table:
        batches = table.iter_batches(256, columns=[column])
        for row, cell in enumerate(c for batch in batches for c in batch.column(0).to_pylist()):
            cell = cell if isinstance(cell, dict) else {"bytes": cell}
            if wanted[row] and not cell.get("bytes") and cell.get("path"):
                yield str(path.parent / cell["path"])
            elif wanted[row]:
                content = cell.get("bytes")
                yield decode.Stored(
                    f"{path} row {row}", content if isinstance(content, bytes) else b""
                )


def _read_file(
    path: Path,
    split: str | None,
    options: ReadOptions,
    reading: base.Reading,
    keep_unmarked: bool,
) -> None:
    with _table(path) as table:
        schema = table.schema_arrow
        header, types = schema.names, list(map(str, schema.types))
        stored = [name for name, kind in zip(header, types, strict=True) if "binary" in kind]
        if options.file_column:
            stored = [header[columns.find(header, 0, options.file_column, "file_column", path)]]
        image = _image_column(path, stored)
        cells = table.read([name for name in header if name not in (*stored, image)]).to_pydict()
    texts = {name: ["" if c is None else str(c) for c in column] for name, column in cells.items()}
    header, lines = list(cells), range(1, table.metadata.num_rows + 1)
    found = columns.label_columns(header, dict(enumerate(texts.values())), options, path)
    if not found:
        raise base.NoDataError(f"{path} has no column of labels.")
    label, *more = chosen = [header[c] for c in found]
    values = cells[label]
    if more:
        values = columns.marked(chosen, [texts[c] for c in chosen], lines, path, options)
        values = values if keep_unmarked and any(values) else [v or None for v in values]
    of_lists = options.label_separator != "" and any(isinstance(v, list) for v in values)
    names = None if more else _class_names(schema, label, of_lists)
    if names and reading.class_names and names != reading.class_names:
        raise errors.UserError(f"{path} has other class names than the files before it.")
    reading.class_names = names or reading.class_names
    # Where labels index names, or are all the same, -1 means that there is none.
    minus_is_class = not names and any(value not in (None, -1) for value in values)
    labelled = np.array([v is not None and (minus_is_class or v != -1) for v in values], bool)
    if not labelled.all():
        reading.notes.append(f"Ignored {(~labelled).sum():,} unlabelled images in {path.name}.")
    splits: list[str | None] = [split] * len(values)
    column = columns.split_column(header, list(texts.values()), options, path)
    if column is not None and (options.split_column or not split):
        splits = columns.splits(header[column], texts[header[column]], lines, path)
    reading.titles = [label, *more]
    for own in dict.fromkeys(splits or [split]):
        wanted = labelled & (np.array(splits, object) == own)
        if (rows := np.flatnonzero(wanted)).size or not values:
            labels = _labels([values[row] for row in rows], names, path, options)
            version = f"{signature([path])} {image} {hashlib.sha256(wanted.data).hexdigest()}"
            encoded = base.Encoded(
                len(rows), functools.partial(_items, path, image, wanted), version
            )
            others = {name: [texts[name][row] for row in rows] for name in header}
            reading.parts.append(base.Part(own, encoded, labels, path, None, others))
    if (
        note := f"Images: the column {image!r}. Classes: {', '.join(map(repr, [label, *more]))}."
    ) not in reading.notes:
        reading.notes.insert(0, note)


def read(source: Source, paths: list[Path], options: ReadOptions) -> base.Reading:
    def attempt(keep_unmarked: bool) -> base.Reading:
        reading = base.Reading(NAME)
        for path in paths:
            split = source.split_of(path)
            _read_file(path, split, options, reading, keep_unmarked)
        return reading

    if len(options.label_column) < 2 or options.target == NUMBER:
        return attempt(keep_unmarked=False)
    reading = attempt(keep_unmarked=True)
    labels = (str(label) for part in reading.parts for label in part.labels)
    is_right = label_sets.are_several(labels, options.label_separator)
    return reading if is_right else attempt(keep_unmarked=False)
