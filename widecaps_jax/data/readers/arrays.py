"""Files of named arrays. Those with a value for each example are the columns of one table."""

import collections
import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import axes, cells, decode, naming
from widecaps_jax.data.binary import signature
from widecaps_jax.data.listing import Encoded, Listing, Part
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import containers, families
from widecaps_jax.data.readers.containers import Entry
from widecaps_jax.data.source import Source

NAME = "NumPy, HDF5 or MATLAB arrays"
_CLASS_NAMES = ("classnames", "labelnames", "labelmap", "listclasses")
_SVHN = re.compile(r"(train|test|extra)_32x32\b.*")


def matches(path: Path, head: bytes) -> bool:
    return containers.kind_of(head) is not None


def title_of(entry: Entry) -> str:
    """What an array is called in every split and shard: `y_fine_train` is `y_fine`."""
    is_nameless = entry.name in ("", "arr_0")
    name = entry.path.name.partition(".")[0] if is_nameless else entry.name.rpartition("/")[2]
    words = [w[0] if re.fullmatch("[xy](train|test|val)", w) else w for w in naming.words(name)]
    kept = [word for word in words if not naming.splits_in(word) and word != "set"]
    if is_nameless and kept[1:] and kept[-1].isdecimal():
        kept.pop()
    return name if kept == words or not kept else "_".join(kept)


def _leading(entries: list[Entry]) -> Entry | None:
    """The largest that is no vector."""
    arrays = (entry for entry in entries if not entry.is_vector)
    return max(arrays, key=lambda entry: math.prod(entry.shape), default=None)


def _count(entries: list[Entry], is_matlab: bool, options: ReadOptions) -> int:
    """The number of examples: the largest array's first or last size, whichever others have too."""
    shape = getattr(_leading(entries), "shape", (0,))
    if options.axes and len(options.axes) == len(shape) and "N" in options.axes.upper():
        return shape[options.axes.upper().index("N")]
    ends = (shape[-1], shape[0]) if is_matlab and len(shape) > 2 else (shape[0], shape[-1])
    vectors = [math.prod(entry.shape) for entry in entries if entry.is_vector]
    return max(
        ends,
        key=lambda n: (vectors.count(n), sum(n in e.shape[:1] + e.shape[-1:] for e in entries)),
    )


def _column(entry: Entry, count: int, is_matlab: bool, options: ReadOptions) -> np.ndarray | None:
    shape = entry.shape
    if entry.is_vector:
        return entry.load().reshape(-1) if math.prod(shape) == count else None
    ends = [-1, 0] if is_matlab and len(shape) > 2 else [0, -1]
    if options.axes and len(options.axes) == len(shape) and "N" in options.axes.upper():
        ends.insert(0, options.axes.upper().index("N"))
    axis = next((axis for axis in ends if shape[axis] == count), None)
    return None if axis is None else np.moveaxis(entry.load(), axis, 0)


def _apart(entries: list[Entry]) -> list[list[Entry]]:
    """Files such as `cat.npy` and `dog.npy` are no columns of one table."""
    roles = (*naming.INPUTS, *naming.MASKS)
    is_table = any(
        entry.is_vector or naming.called_last([title_of(entry)], roles) for entry in entries
    )
    if is_table or len({entry.path for entry in entries}) < 2:
        return [entries]
    return [[entry._replace(name="data")] for entry in entries]


def _sets(source: Source, entries: list[Entry]) -> Iterator[tuple[str, list[Entry]]]:
    """The arrays of one split, in one file or in several that hold one each, and their place."""
    sizes = collections.Counter(entry.path for entry in entries)
    sets = collections.defaultdict(list)
    for entry in entries:
        name = source.names[entry.path]
        split = naming.split_on(entry.name) or naming.split_on(name)
        folder, shard = name.rpartition("/")[0], re.findall(r"(?<![^\W_])\d+(?=\.\w+$)", name)
        home = name if sizes[entry.path] > 1 else (*naming.besides_split(folder), *shard)
        sets[home, split].append(entry)
    for (_, split), together in sets.items():
        for own in _apart(together):
            if leading := _leading(own):
                name = source.names[leading.path]
                yield f"{split}/{name}" if naming.split_on(leading.name) else name, own


def _is_one_example(entries: list[Entry]) -> bool:
    """As in a file of one slice, with its label."""
    scalars = (title_of(entry) for entry in entries if math.prod(entry.shape) == 1)
    return bool(naming.called(scalars, naming.LABELS)) and len(_leading(entries).shape) < 4  # type: ignore[union-attr]


def _loaded(entry: Entry, options: ReadOptions) -> np.ndarray:
    return axes.of_one(entry.load(), entry.path, options.axes, options.rank)


def _one_example(place: str, entries: list[Entry], options: ReadOptions) -> Part:
    columns: dict[str, object] = {}
    for entry in entries:
        if entry.is_vector:
            values = " ".join(map(cells.as_text, entry.load().ravel()[:100].tolist()))
            columns[title_of(entry)] = np.array([values], object)
        else:
            item = decode.Deferred(str(entry.path), functools.partial(_loaded, entry, options))
            columns[title_of(entry)] = Encoded.of([item], signature([entry.path]) + entry.name)
    return Part(str(entries[0].path), place, columns, files=[place])


def _entries(source: Source, paths: list[Path]) -> list[Entry]:
    return [entry for path in paths for entry in containers.entries(path, source.heads[path])]


def holds_examples(source: Source, paths: list[Path]) -> bool:
    """By the first few files: whether a vector goes with an array. A mean is no data set."""
    try:
        sets = [own for _, own in _sets(source, _entries(source, paths[:10]))]
    except errors.UserError:
        return True  # Reading them will say what is wrong.
    return any(naming.called_last(map(title_of, own), naming.INPUTS) and own[1:] for own in sets)


def _many_examples(
    place: str, entries: list[Entry], listing: Listing, options: ReadOptions
) -> Part:
    is_matlab, leading = listing.format == containers.MATLAB, _leading(entries)
    count, columns = _count(entries, is_matlab, options), {}
    for entry in entries:
        title = title_of(entry)
        if (column := _column(entry, count, is_matlab, options)) is not None:
            columns[title] = column
        elif naming.called_last([title], naming.LABELS) and entry.is_vector:
            raise errors.UserError(
                f"{entry.path} has {count:,} examples but {math.prod(entry.shape):,} labels."
            )
    assert leading
    if _SVHN.fullmatch(leading.path.name) and "y" in columns:
        if columns["y"].all():  # 10 is the digit 0.
            columns["y"] = columns["y"] % 10
        listing.is_benchmark = True
    if leading.name.startswith("affNISTdata/"):
        listing.defined, listing.is_benchmark = {"target": "label_int", "rank": 2}, True
    return Part(str(leading.path), place, columns)


def read(source: Source, paths: list[Path], options: ReadOptions) -> Listing:
    entries = _entries(source, paths)
    names = [e for e in entries if naming.plain(title_of(e)) in _CLASS_NAMES and e.is_vector]
    sets = list(_sets(source, [entry for entry in entries if entry not in names]))
    if not sets:
        held = errors.listed((f"{title_of(entry)} {entry.shape}" for entry in entries), 10)
        raise errors.UserError(f"{source.path} has no array of examples. It has {held or 'none'}.")
    listing = Listing(str(containers.kind_of(source.heads[sets[0][1][0].path])))
    is_extra = [Path(place).name.startswith("extra_") for place, _ in sets]
    if not options.svhn_extra:
        unused = [place for (place, _), extra in zip(sets, is_extra, strict=True) if extra]
        listing.ignore("extra images, which data.svhn_extra=True would train on", unused)
    for (place, own), extra in zip(sets, is_extra, strict=True):
        if _is_one_example(own) and len(sets) > 1:
            listing.parts.append(_one_example(place, own, options))
        elif options.svhn_extra or not extra:
            listing.parts.append(_many_examples("train" if extra else place, own, listing, options))
    if listing.files is None:
        families.refuse_several(source, [Path(part.origin) for part in listing.parts], options)
    listing.defined |= {"options": ["svhn_extra"] if any(is_extra) else [], "are_arrays": True}
    used = {entry.path for _, own in sets for entry in own} | {entry.path for entry in names}
    listing.ignore("files with no examples", [source.names[x] for x in paths if x not in used])
    for entry in names:
        values = entry.load().ravel()
        if values.dtype.kind in "US" or entry.name == "class_names":
            listing.class_names |= dict.fromkeys(listing.titles, tuple(map(cells.as_text, values)))
    others = (title_of(entry) for _, own in sets for entry in own)
    listing.ignore(
        "arrays that have no value for each example",
        [title for title in dict.fromkeys(others) if title not in listing.titles],
    )
    return listing
