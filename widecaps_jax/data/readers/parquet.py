"""Parquet tables in the layout of Hugging Face's image data sets."""

import contextlib
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import decode
from widecaps_jax.data.readers import base
from widecaps_jax.data.readers.arrays import as_labels
from widecaps_jax.data.source import Source, signature

NAME = "Parquet"
NEEDS_SIBLINGS = False
_IMAGE_COLUMNS = ("img", "image")
_LABEL_COLUMNS = ("label", "fine_label", "labels", "class")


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


def _column(path: Path, schema: Any, candidates: tuple[str, ...]) -> str:
    names = {name.lower(): name for name in schema.names}
    if found := [names[name] for name in candidates if name in names]:
        return found[0]
    raise errors.UserError(
        f"{path} needs a column named {' or '.join(candidates)}. It has {', '.join(schema.names)}."
    )


def _class_names(schema: Any, column: str) -> list[str] | None:
    try:
        return json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]
    except (KeyError, TypeError, ValueError):
        return None


def _items(path: Path, column: str, labelled: np.ndarray) -> Iterator[decode.Item]:
    with _table(path) as table:
        batches = table.iter_batches(256, columns=[column])
        for row, cell in enumerate(c for batch in batches for c in batch.column(0).to_pylist()):
            cell = cell if isinstance(cell, dict) else {"bytes": cell}
            if labelled[row] and not cell.get("bytes") and cell.get("path"):
                yield str(path.parent / cell["path"])
            elif labelled[row]:
                content = cell.get("bytes")
                yield decode.Stored(
                    f"{path} row {row}", content if isinstance(content, bytes) else b""
                )


def read(source: Source, paths: list[Path], options: base.ReadOptions) -> base.Found:
    found = base.Found([])
    for path in paths:
        with _table(path) as table:
            schema = table.schema_arrow
            images, label = (_column(path, schema, c) for c in (_IMAGE_COLUMNS, _LABEL_COLUMNS))
            cells = table.read([label]).column(0).to_pylist()
        names = _class_names(schema, label)
        if names and found.class_names and names != found.class_names:
            raise errors.UserError(f"{path} and {paths[0]} have different class names.")
        found.class_names = names or found.class_names
        labelled = np.array([cell not in (None, -1) for cell in cells], bool)
        if not labelled.all():
            found.notes.append(f"Ignored {(~labelled).sum():,} unlabelled images in {path.name}.")
        if labelled.any() or not cells:
            labels = as_labels(np.array([c for c in cells if c not in (None, -1)]), path)
            items = functools.partial(_items, path, images, labelled)
            encoded = base.Encoded(len(labels), items, signature([path]))
            found.parts.append(base.Part(source.split_of(path), encoded, labels, path))
    return found
