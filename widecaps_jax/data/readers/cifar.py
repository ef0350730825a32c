"""CIFAR-10 and CIFAR-100, as pickled or as binary batches."""

import io
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import cells, naming, tables
from widecaps_jax.data.binary import open_file
from widecaps_jax.data.listing import Listing, Part
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import families
from widecaps_jax.data.source import Source

NAME = "CIFAR batches"
_PIXELS = 3 * 32 * 32
_KEYS = re.compile(rb"data|labels|filenames|label_names|batch_label|num_cases_per_batch")
_ARRAY_MAKERS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
_NAME_FILES = {
    "labels": "batches.meta.txt",
    "fine_labels": "fine_label_names.txt",
    "coarse_labels": "coarse_label_names.txt",
}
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


def read(source: Source, paths: list[Path], options: ReadOptions) -> Listing:
    pickles = [path for path in paths if _is_pickle(source.heads[path])]
    paths = pickles or paths
    if len(folders := sorted({str(path.parent) for path in paths})) > 1:
        families.refuse_several(source, paths, options, can_join=False)
        raise errors.UserError(
            f"There are CIFAR batches in {' and '.join(folders)}. Give one folder."
        )
    listing = Listing(NAME, [], {"input": "data", "axes": "NCHW"}, is_benchmark=True)
    for path in paths:
        batch = _unpickled(path) if pickles else _binary(path)
        names = {key: x for key, x in batch.items() if key.endswith("label_names")}
        labels = {key: x for key, x in batch.items() if key.endswith("labels") and x.ndim == 1}
        for key, own in names.items():
            listing.class_names[key.replace("_names", "s")] = [*map(cells.as_text, own.ravel())]
        if names:
            continue
        if not labels or np.shape(batch.get("data", ()))[1:] != (_PIXELS,):
            raise errors.UserError(
                f"{path} is not a CIFAR batch: it needs labels and N × 3072 data."
            )
        columns = {"data": batch["data"].reshape(-1, 3, 32, 32), **labels}
        listing.parts.append(Part(str(path), naming.split_in(path.name) or "train", columns))
    for title, name in _NAME_FILES.items():
        if (path := paths[0].parent / name).is_file() and title not in listing.class_names:
            listing.class_names[title] = [x.strip() for x in tables.read_lines(path) if x.strip()]
            listing.used.add(source.names.get(path, ""))
    listing.defined["target"] = "fine_labels" if "fine_labels" in listing.titles else "labels"
    return listing
