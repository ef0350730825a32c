"""CIFAR-10 and CIFAR-100, as pickled or as binary batches."""

import io
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import axes, tables
from widecaps_jax.data.binary import open_file
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import base
from widecaps_jax.data.readers.arrays import as_labels
from widecaps_jax.data.source import Source

NAME = "CIFAR batches"
NEEDS_SIBLINGS = True
OPTIONS = ("label_column",)
_PIXELS = 3 * 32 * 32
_KEYS = re.compile(rb"data|labels|filenames|label_names|batch_label|num_cases_per_batch")
_ARRAY_MAKERS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
_BINARY_NAMES = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin(\.gz)?")


class _Array:
    """Stands in for NumPy's array and dtype while unpickling, and only records their bytes."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments, self.state = arguments, ()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def value(self) -> np.ndarray:
        if self.state:
            _, shape, dtype, fortran, content = self.state
        else:  # Protocol 5.
            content, dtype, shape, order = self.arguments
            fortran = order == "F"
        kind = np.dtype(_text(dtype.state[1]).replace("|", "=") + _text(dtype.arguments[0]))
        return np.frombuffer(content, kind).reshape(shape, order="F" if fortran else "C")


class _Unpickler(pickle._Unpickler):  # The C version allocates whatever a damaged length asks for.
    """Builds plain containers and arrays, and runs nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in _ARRAY_MAKERS:
            return _Array
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not allowed")


def _text(value: Any) -> str:
    return value.decode("utf-8") if isinstance(value, bytes) else str(value)


def _is_pickle(head: bytes) -> bool:
    return re.match(rb"\x80[\x02-\x05]", head) is not None and _KEYS.search(head) is not None


def matches(path: Path, head: bytes) -> bool:
    """Binary batches have no header: they are known by their size, or if damaged by their name."""
    if _is_pickle(head):
        return True
    size = path.stat().st_size
    whole = size > 0 and (size % (_PIXELS + 1) == 0 or size % (_PIXELS + 2) == 0)
    binary = whole and head[0] < 100 and any(byte < 9 for byte in head)
    return _BINARY_NAMES.fullmatch(path.name) is not None or (
        binary and path.suffix in (".bin", "")
    )


def _content(path: Path) -> bytes:
    with open_file(path) as file:
        return file.read()


def _unpickled(path: Path) -> dict[str, np.ndarray]:
    content = _content(path)
    try:
        batch = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return {
            _text(key): value.value() if isinstance(value, _Array) else np.array(value)
            for key, value in batch.items()
            if _text(key) != "filenames"
        }
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise errors.UserError(f"{path} is not a whole CIFAR batch: {error!r}") from error


def _binary(path: Path) -> dict[str, np.ndarray]:
    content = np.frombuffer(_content(path), np.uint8)
    for label_bytes, classes in ((1, 10), (2, 100), (1, 256)):
        if len(content) and len(content) % (_PIXELS + label_bytes) == 0:
            records = content.reshape(-1, _PIXELS + label_bytes)
            if records[:, label_bytes - 1].max() < classes:
                keys = ("labels",) if label_bytes == 1 else ("coarse_labels", "fine_labels")
                return {
                    "data": records[:, label_bytes:],
                    **dict(zip(keys, records.T, strict=False)),
                }
    raise errors.UserError(
        f"{path} is not a whole CIFAR batch: {len(content):,} bytes are no whole number of records."
    )


def read(source: Source, paths: list[Path], options: ReadOptions) -> base.Reading:
    pickles = [path for path in paths if _is_pickle(source.heads[path])]
    paths = pickles or paths
    if len(folders := sorted({str(path.parent) for path in paths})) > 1:
        raise errors.UserError(
            f"There are CIFAR batches in {' and '.join(folders)}. Give one folder."
        )
    reading = base.Reading(NAME)
    kind = "coarse" if options.label_column == ("coarse_labels",) else "fine"
    for path in paths:
        batch = _unpickled(path) if pickles else _binary(path)
        names = batch.get(f"{kind}_label_names", batch.get("label_names"))
        labels, data = batch.get(f"{kind}_labels", batch.get("labels")), batch.get("data")
        if options.label_column and data is not None and options.label_column[0] not in batch:
            known = [key for key in batch if key.endswith("labels")]
            raise errors.unknown_name("data.label_column", ",".join(options.label_column), known)
        if names is not None:
            reading.class_names = as_labels(names, path).astype(str).tolist()
        elif labels is None or data is None or data.shape[1:] != (_PIXELS,):
            raise errors.UserError(
                f"{path} is not a CIFAR batch: it needs labels and N × 3072 data."
            )
        else:
            images = axes.arranged(data.reshape(-1, 3, 32, 32), path, "NCHW")
            split = source.split_of(path) or "train"
            reading.parts.append(base.Part(split, images, as_labels(labels, path), path))
    for path in (
        paths[0].parent / name for name in ("batches.meta.txt", f"{kind}_label_names.txt")
    ):
        if path.is_file() and not reading.class_names:
            reading.class_names = [line.strip() for line in tables.read_lines(path) if line.strip()]
            reading.explained.add(source.names.get(path, ""))
    return reading
