"""Readers only list: from a path to one table, which accounts for every file.

A reader of files that hold many examples is a module with `NAME`, `matches(path, first bytes)` and
`read(source, matching paths, options) -> Listing`. `folders` lists files that hold one each.
"""

from pathlib import Path
from types import ModuleType

from widecaps_jax import errors, files
from widecaps_jax.data import image_files, naming
from widecaps_jax.data.listing import Listing
from widecaps_jax.data.options import Choice, ReadOptions, question
from widecaps_jax.data.readers import (
    arrays,
    cifar,
    containers,
    emnist,
    families,
    folders,
    idx,
    norb,
    parquet,
    series,
    text_rows,
    tfds,
)
from widecaps_jax.data.source import Source, is_table

TFDS = "tfds:"
_READERS: tuple[ModuleType, ...] = (tfds, idx, norb, series, parquet, arrays, cifar, text_rows)
_GENERAL = (arrays, text_rows)  # Their files hold all sorts of things besides examples.
_IN_SEVERAL_FILES = (tfds, idx, norb, cifar)
_NESTED_ARCHIVES = 3
Found = dict[ModuleType, list[Path]]


def _by_reader(source: Source, but: set[str]) -> Found:
    found: Found = {}
    for path in sorted(source.heads, key=lambda path: naming.natural_key(str(path))):
        readers = (r for r in _READERS if r.matches(path, source.heads[path]))
        if source.names[path] not in but and (reader := next(readers, None)):
            found.setdefault(reader, []).append(path)
    prepared = {path.parent for path in found.get(tfds, ())}  # TFDS may store its rows as Parquet.
    found = {r: [p for p in x if r is tfds or p.parent not in prepared] for r, x in found.items()}
    return {reader: paths for reader, paths in found.items() if paths}


def _around(path: Path, options: ReadOptions) -> Source:
    """A named file stands for those that go with it: its format's others, or the files it lists."""
    source = Source(path)
    if path not in source.heads:
        return source
    head, reader = source.heads[path], next(iter(_by_reader(source, set())), None)
    if reader in _IN_SEVERAL_FILES or containers.kind_of(head) == containers.NPY:
        source = Source(path.parent, deep=False)
        paths = _by_reader(source, set())[reader]  # type: ignore[index]
        source.leave_out(set(source.images) | set(source.archives))
        source.leave_out({source.names[p] for p in families.others(source, paths, path)})
    elif is_table(path.name) and not (reader and reader.holds_examples(source, [path])):
        return folders.listed_by(path, head, options) or source
    return source


def _unpack(source: Source, options: ReadOptions) -> None:
    """Beside loose data, only archives whose names give a split that it lacks."""
    for _ in range(_NESTED_ARCHIVES):
        source.select(options.include, options.exclude)
        if not source.archives:
            return
        places = {name.rpartition("/")[0] for name in source.images}
        loose = [source.names[p] for paths in _by_reader(source, set()).values() for p in paths]
        loose += places if len(places) > 1 or len(source.images) > 10 else ()
        held = {None, *map(naming.split_on, loose)} if loose else set()
        source.unpack([name for name in source.archives if naming.split_on(name) not in held])
    source.select(options.include, options.exclude)


def _nothing(source: Source) -> errors.UserError:
    if volumes := [name for name in source.files if name.endswith(image_files.OTHER_VOLUMES)]:
        return errors.UserError(
            f"{source.path} holds volumes: {errors.listed(volumes, 2)}. {image_files.AS_NIFTI}."
        )
    among = " in the files that data.include and data.exclude leave" if source.left_out else ""
    return errors.UserError(
        f"{source.path} holds no data in a known format{among}: files of images, volumes or "
        f"recordings, {', '.join(reader.NAME for reader in _READERS)}. It has "
        f"{errors.listed(source.files) or 'no files'}."
    )


def _one_kind(source: Source, loose: folders.Loose, found: Found, options: ReadOptions) -> Found:
    """The one format to read, or none for the loose files. Between data sets, the user says."""
    if len(found) + bool(loose.names) < 2:
        return found
    has_own_format = any(reader in _IN_SEVERAL_FILES for reader in found)
    rivals = {
        reader: paths
        for reader, paths in found.items()
        if reader not in _GENERAL or (not has_own_format and reader.holds_examples(source, paths))
    }
    names = {reader: [source.names[path] for path in paths] for reader, paths in rivals.items()}
    names |= {folders: loose.names} if loose.are_organised else {}
    names = {r: own for r, own in names.items() if not source.included.isdisjoint(own)} or names
    if len(names) < 2:
        return {r: found[r] for r in names or ([] if loose.names else found) if r in found}
    packed = [name for reader in rivals for name in names.get(reader, ())]
    choices = [
        Choice(
            {"exclude": (*options.exclude, *families.globs_for(source, packed))}
            if reader is folders
            else {"include": families.globs_for(source, own, is_folder=reader is tfds)},
            f"{reader.NAME}: {errors.listed(own, 2)}",
        )
        for reader, own in names.items()
    ]
    raise question(f"{source.path} holds different data sets.", choices)


def _packed(source: Source, reader: ModuleType, paths: list[Path], options: ReadOptions) -> Listing:
    copies = [] if reader is tfds else families.copies(source, [source.names[p] for p in paths])
    repeated = naming.repeated_splits(source.names[path] for path in paths)
    paths = [path for path in paths if source.names[path] not in {*copies, *repeated}]
    listing = reader.read(source, paths, options)
    listing.used.update(source.names[path] for path in paths)
    listing.ignore("copies of other files", copies)
    listing.ignore("files whose examples are in other files too", repeated)
    emnist.describe(source, listing)
    return listing


def _in_files(path: Path, options: ReadOptions) -> Listing:
    if not path.exists():
        raise errors.UserError(f"The data path {path} does not exist. Check data.path.")
    _unpack(source := _around(path, options), options)
    loose = folders.Loose(source, options)
    if found := _one_kind(source, loose, _by_reader(source, loose.claimed), options):
        listing = _packed(source, *next(iter(found.items())), options)
    elif loose.names:
        listing = loose.listing()
    else:
        raise _nothing(source)
    files.note_inputs([path, *map(source.locate, listing.used)])
    listing.ignore("as data.include and data.exclude say", source.left_out)
    listing.ignore("archives, which were not unpacked", source.archives)
    listing.ignore("other files", [name for name in source.files if name not in listing.used])
    listing.ignore("hidden and system files", source.system_files)
    return listing


def read(path: str, options: ReadOptions) -> Listing:
    """The data in a file, an archive, or a folder above either; or `tfds:NAME`."""
    if path.startswith(TFDS):
        listing = tfds.read_named(path.removeprefix(TFDS), options)
    else:
        listing = _in_files(Path(path), options)
    applied = listing.defined.get("options", ())
    options.refuse({"svhn_extra", "norb_viewpoints"} - {*applied}, f"{path} ({listing.format})")
    listing.origin = path
    return listing
