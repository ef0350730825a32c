"""Parquet tables, such as those of Hugging Face's data sets."""

import contextlib
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from widecaps_jax import errors
from widecaps_jax.data import decode
from widecaps_jax.data.binary import signature
from widecaps_jax.data.listing import Encoded, Listing, Part
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import families
from widecaps_jax.data.source import Source

NAME = "Parquet"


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


def _of_files(schema: Any) -> list[str]:
    return [field.name for field in schema if "binary" in str(field.type)]


def holds_examples(source: Source, paths: list[Path]) -> bool:
    with _table(paths[0]) as table:
        return bool(_of_files(table.schema_arrow))


def plain_columns(path: Path) -> dict[str, Any]:
    """Those that hold no files, as Arrow arrays."""
    with _table(path) as table:
        schema = table.schema_arrow
        content = table.read([name for name in schema.names if name not in _of_files(schema)])
    return dict(zip(content.column_names, content.columns, strict=True))


def _class_names(schema: Any, title: str) -> list[str] | None:
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][title]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return feature["names"]
    except (LookupError, TypeError, ValueError, AttributeError):
        return None


def _items(path: Path, title: str) -> Iterator[decode.Item]:
    with _table(path) as table:
        batches = table.iter_batches(256, columns=[title])
        for row, cell in enumerate(c for batch in batches for c in batch.column(0).to_pylist()):
            cell = cell if isinstance(cell, dict) else {"bytes": cell}
            if not (content := cell.get("bytes")) and cell.get("path"):
                yield str(path.parent / cell["path"])
            else:
                yield decode.Stored(f"{path} row {row}", content if type(content) is bytes else b"")


def read(source: Source, paths: list[Path], options: ReadOptions) -> Listing:
    families.refuse_several(source, paths, options)
    listing = Listing(NAME)
    for path in paths:
        with _table(path) as table:
            schema, count = table.schema_arrow, table.metadata.num_rows
        columns = dict.fromkeys(schema.names) | plain_columns(path)
        for title in _of_files(schema):
            items = functools.partial(_items, path, title)
            columns[title] = Encoded(count, items, f"{signature([path])} {title}")
        for title in columns:
            names = _class_names(schema, title)
            if names and listing.class_names.setdefault(title, names) != names:
                raise errors.UserError(f"{path} has other class names than the files before it.")
        listing.parts += [Part(str(path), source.names[path], columns)] if columns else []
    return listing
