"""The first format that any file has is read."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from widecaps_jax import errors
from widecaps_jax.data import archives, cache, decode, loading, naming, tables
from widecaps_jax.data.binary import open_file
from widecaps_jax.data.dataset import Dataset
from widecaps_jax.data.format1 import arrays, images, names
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import base, cifar, containers, formats, idx, norb, parquet, tfds
from widecaps_jax.data.scale import Scale
from widecaps_jax.data.source import Source

_SCALE = Scale(pixel_type=None)
_WHOLE_CELLS = ReadOptions(label_separator="")


class _Source(Source):
    def __init__(self, path: Path, deep: bool = True) -> None:
        super().__init__(path, deep)
        self.images = list(filter(self._was_an_image, self.images))

    def _was_an_image(self, name: str) -> bool:
        if name.lower().endswith(names.SUFFIXES):
            return True
        with open_file(self.root / name) as file:
            return bool(names.MAGIC.match(file.read(512)))

    def split_of(self, path: Path) -> str | None:
        return next(filter(None, map(names.split_in, self.names[path].split("/")[::-1])), None)


def _is_table(path: Path, head: bytes) -> bool:
    with contextlib.suppress(errors.UserError):
        return tables.may_be_text(head) and arrays.is_table(path)
    return False


def _holds(kind: str, path: Path, head: bytes) -> bool:
    return containers.kind_of(head) == kind


_Read = Callable[[Source, list[Path], ReadOptions], base.Reading]
_FORMATS: dict[_Read, Callable[[Path, bytes], bool]] = {
    (lambda source, paths, _: tfds.read(source, paths, ReadOptions())): tfds.matches,
    idx.read: idx.matches,
    norb.read: norb.matches,
    functools.partial(parquet.read, keep_minus_one=False): parquet.matches,
    arrays.matlab: functools.partial(_holds, containers.MATLAB),
    arrays.npz: functools.partial(_holds, containers.NPZ),
    cifar.read: cifar.matches,
    arrays.pixel_tables: _is_table,
}
_YIELD_TO_IMAGES = (arrays.matlab, arrays.npz, arrays.pixel_tables)


def _paths(source: Source, read: _Read) -> list[Path]:
    paths = (path for path, head in source.heads.items() if _FORMATS[read](path, head))
    return sorted(paths, key=lambda path: naming.natural_key(str(path)))


def _read(path: Path, options: ReadOptions) -> base.Reading:
    source = _Source(path)
    found = [read for read in _FORMATS if _paths(source, read)]
    if found and not (formats.has_many_images(source) and set(found) <= set(_YIELD_TO_IMAGES)):
        if path.is_file() and found[0] in (idx.read, norb.read, cifar.read, next(iter(_FORMATS))):
            source = _Source(source.root, deep=False)
        return found[0](source, _paths(source, found[0]), options)
    texts = [file for file, head in source.heads.items() if tables.may_be_text(head)]
    around = _Source(source.root) if texts and path.is_file() else source
    if around.images:
        return images.read(around, texts)
    [packed] = source.archives.values()
    return _read(archives.unpacked(packed), options)


def read(path: str, options: ReadOptions) -> base.Reading:
    if path.startswith("tfds:") or not Path(path).exists():
        return loading.read(path, ReadOptions())
    try:
        return _read(Path(path), dataclasses.replace(options, split_column="", label_separator=""))
    except (ValueError, LookupError) as error:
        raise errors.UserError(f"{path} cannot be read as it once was: {error}") from error


def load_dataset(
    path: str, image_size: decode.Size, skip_bad_files: bool, options: ReadOptions
) -> Dataset | None:
    """None if these rules give no data set."""
    wanted = cache.Wanted(decode.checked_size(image_size), known=_SCALE)
    with contextlib.suppress(errors.UserError):
        return loading.dataset_of(path, read(path, options), wanted, skip_bad_files, _WHOLE_CELLS)
    return None
