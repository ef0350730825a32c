"""Each format that the files have proposes a reading, and one is chosen."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

from widecaps_jax import errors
from widecaps_jax.data import image_files, naming
from widecaps_jax.data.options import Choice, ReadOptions
from widecaps_jax.data.readers import (
    base,
    cifar,
    emnist,
    families,
    idx,
    named_arrays,
    norb,
    parquet,
    pictures,
    pixel_csv,
    tfds,
)
from widecaps_jax.data.readers.pictures import listings, table_files
from widecaps_jax.data.source import Source

Formats = dict[ModuleType, list[Path]]
Proposal = base.Proposal[Callable[[], base.Reading]]
_FORMATS: tuple[ModuleType, ...] = (tfds, idx, norb, parquet, named_arrays, cifar, pixel_csv)
_GENERAL = (named_arrays, pixel_csv)  # Their files hold all sorts of things besides images.
_GLOBS = ("include", "exclude")


def files_by_format(source: Source, formats: tuple[ModuleType, ...] = _FORMATS) -> Formats:
    found: Formats = {reader: [] for reader in formats}
    notes = table_files.notes_on_one_image(source)
    for path in sorted(source.heads.keys() - notes, key=lambda p: naming.natural_key(str(p))):
        if reader := next((r for r in formats if r.matches(path, source.heads[path])), None):
            found[reader].append(path)
    return {reader: paths for reader, paths in found.items() if paths}


def has_many_images(source: Source) -> bool:
    """A few pictures beside a data set only illustrate it."""
    spread = len({name.rpartition("/")[0] for name in source.images}) > 1
    return len(source.images) > (10 if spread else 100)


def _read_format(
    source: Source, reader: ModuleType, paths: list[Path], options: ReadOptions
) -> base.Reading:
    options.refuse_others([*reader.OPTIONS, *_GLOBS], f"{source.path} ({reader.NAME})")
    copies = [source.names[path] for path in families.copies(source, paths) if reader is not tfds]
    repeated = naming.repeated_splits(source.names[path] for path in paths)
    unread = {*copies, *repeated}
    paths = [path for path in paths if source.names[path] not in unread]
    if reader in (parquet, pixel_csv):  # Each file is whole by itself, so any may be joined.
        families.refuse_several(source, paths, options, partners={path: path for path in paths})
    elif reader is tfds or (
        reader.NEEDS_SIBLINGS and all(g[1:] for g in families.grouped(source, paths))
    ):
        families.refuse_several(source, paths, options, is_folder=reader is tfds)
    reading = reader.read(source, paths, options)
    reading.explained.update(source.names[path] for path in paths)
    reading.ignore("copies of other files", copies)
    reading.ignore("files whose images are in other files too", repeated)
    emnist.mend(source, reading)
    return reading


def _lie_together(path: Path, other: Path) -> bool:
    return path.parent in other.parents or other.parent in path.parents


def _packed(source: Source, formats: Formats, options: ReadOptions) -> Iterator[Proposal]:
    """A data set's own format, such as IDX, wins over what lies with it: that is its copy."""
    for is_likelier in (
        lambda reader, _: options.given <= {*reader.OPTIONS, *_GLOBS},
        lambda reader, paths: reader not in _GENERAL or reader.holds_images(source, paths),
    ):
        if len(formats) > 1:
            formats = {r: paths for r, paths in formats.items() if is_likelier(r, paths)} or formats
    originals = [paths[0] for reader, paths in formats.items() if reader.NEEDS_SIBLINGS]
    for reader, paths in formats.items():
        if reader.NEEDS_SIBLINGS or not any(_lie_together(paths[0], path) for path in originals):
            names = [source.names[path] for path in paths]
            choice = Choice(
                {"include": families.globs_for(source, names, is_folder=reader is tfds)},
                f"{reader.NAME}: {errors.listed(names, 2)}",
            )
            yield Proposal(functools.partial(_read_format, source, reader, paths, options), choice)


def _nothing(source: Source) -> errors.UserError:
    if volumes := [name for name in source.files if name.endswith(image_files.OTHER_VOLUMES)]:
        return errors.UserError(
            f"{source.path} holds volumes: {errors.listed(volumes, 2)}. {image_files.AS_NIFTI}."
        )
    for path in table_files.possible(source):
        if path.suffix.lower() in table_files.SUFFIXES and (cause := table_files.why_empty(path)):
            return base.NoDataError(cause)
    among = " in the files that data.include and data.exclude leave" if source.left_out else ""
    return base.NoDataError(
        f"{source.path} holds no data in a known format{among}: an image folder, images with a "
        f"label table, {', '.join(reader.NAME for reader in _FORMATS)}."
    )


def _chosen(source: Source, proposals: list[Proposal]) -> base.Reading:
    return base.choose(proposals, f"{source.path} holds different data sets.")()


def _beside_images(source: Source, formats: Formats, options: ReadOptions) -> base.Reading:
    """Labelled images outweigh arrays and tables, which may be anything, but no other format."""
    packed, is_general = list(_packed(source, formats, options)), set(formats) <= set(_GENERAL)
    if not has_many_images(source) and not (is_general and listings.any_in(source, options)):
        try:
            return _chosen(source, packed)
        except base.NoDataError:
            return pictures.read(source, options)
    try:
        reading = pictures.read(source, options)
    except errors.UserError as error:
        if not is_general:
            return _chosen(source, packed)
        are_data = any(reader.holds_images(source, paths) for reader, paths in formats.items())
        if not isinstance(error, base.NoDataError) or not are_data:
            raise
        if isinstance(error, base.UnsureError):
            raise base.UnsureError(
                error.problem, [*error.choices, *(p.choice for p in packed)]
            ) from None
        try:
            return _chosen(source, packed)
        except base.NoDataError:
            raise error from None
    for proposal in packed:
        proposal.unexplained = frozenset(["images", "files"] if is_general else ["images"])
    names = [source.names[path] for paths in formats.values() for path in paths]
    exclude = (*options.exclude, *families.globs_for(source, names))
    own = Choice({"exclude": exclude}, f"the {len(source.images):,} image files")
    return _chosen(source, [*packed, Proposal(lambda: reading, own, frozenset(["files"]))])


def read(source: Source, options: ReadOptions) -> base.Reading:
    if formats := files_by_format(source):
        if source.images:
            return _beside_images(source, formats, options)
        return _chosen(source, list(_packed(source, formats, options)))
    if not source.images and not listings.any_in(source, options):
        raise _nothing(source)
    return pictures.read(source, options)
