"""One file per format, and the choice between them by content."""

from pathlib import Path
from types import ModuleType

from widecaps_jax import errors
from widecaps_jax.data import archives, tables
from widecaps_jax.data.readers import (
    base,
    cifar,
    folder,
    idx,
    label_table,
    matlab,
    norb,
    npz,
    parquet,
    pixel_csv,
    tfds,
)
from widecaps_jax.data.source import Source, natural_key

# Where one folder holds a data set in several formats, the first of these is read.
_FORMATS: tuple[ModuleType, ...] = (tfds, idx, norb, parquet, matlab, npz, cifar, pixel_csv)


def _files_by_format(source: Source) -> dict[ModuleType, list[Path]]:
    found: dict[ModuleType, list[Path]] = {reader: [] for reader in _FORMATS}
    for path in sorted(source.heads, key=lambda path: natural_key(str(path))):
        if reader := next((r for r in _FORMATS if r.matches(path, source.heads[path])), None):
            found[reader].append(path)
    return {reader: paths for reader, paths in found.items() if paths}


def _refuse_two_data_sets(formats: dict[ModuleType, list[Path]]) -> None:
    (first, (path, *_)), *others = formats.items()
    for reader, (other, *_) in others:
        if path.parent not in other.parents and other.parent not in path.parents:
            raise errors.UserError(
                f"There is {first.NAME} in {path.parent} and {reader.NAME} in {other.parent}. "
                "Give one of those folders."
            )


def _text_files(source: Source) -> list[Path]:
    return [path for path, head in source.heads.items() if tables.encoding_of(head)]


def _read_source(source: Source, options: base.ReadOptions) -> tuple[str, base.Found] | None:
    formats = _files_by_format(source)
    # A few pictures beside a data set illustrate it; a stray table beside many does not count.
    spread = len({name.rpartition("/")[0] for name in source.images}) > 1
    many_images = len(source.images) > (10 if spread else 100)
    if formats and not (many_images and set(formats) <= {pixel_csv, matlab, npz}):
        _refuse_two_data_sets(formats)
        reader, paths = next(iter(formats.items()))
        if reader.NEEDS_SIBLINGS and source.path.is_file():
            source = Source(source.root, deep=False)
            paths = _files_by_format(source)[reader]
        found = reader.read(source, paths, options)
        found.used += paths
        found.ignore("image files", source.images)
        return reader.NAME, found
    texts = _text_files(source)
    around = Source(source.root) if texts and source.path.is_file() else source
    if around.images and (table := label_table.read(around, texts)):
        return label_table.NAME, table
    return (folder.NAME, folder.read(source)) if source.images else None


def read(path: Path, options: base.ReadOptions, nesting: int = 0) -> tuple[str, base.Found]:
    """The format's name and the data, from a file, an archive, or a folder above either."""
    source = Source(path)
    if result := _read_source(source, options):
        found, used = result[1], set(result[1].used)
        others = [str(p.relative_to(source.root)) for p in source.heads if p not in used]
        found.ignore("other files", others + source.system_files)
        return result
    packed = [file for file, head in source.heads.items() if archives.matches(head)]
    if len(packed) > 1:
        raise errors.UserError(f"{path} holds several archives: {errors.listed(packed)}. Give one.")
    if packed and nesting < 3:
        return read(archives.unpacked(packed[0]), options, nesting + 1)
    raise errors.UserError(
        f"{path} holds no data in a known format: an image folder, images with a label table, "
        f"{', '.join(reader.NAME for reader in _FORMATS)}."
    )
