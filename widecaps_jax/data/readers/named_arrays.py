"""Pairs arrays of images with arrays of labels, by their names and shapes."""

import collections
import dataclasses
import functools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import axes as layouts
from widecaps_jax.data import decode, naming
from widecaps_jax.data.binary import signature
from widecaps_jax.data.options import Choice, ReadOptions, question
from widecaps_jax.data.readers import base, columns, containers, families
from widecaps_jax.data.readers.arrays import as_labels
from widecaps_jax.data.readers.containers import Entry
from widecaps_jax.data.readers.pictures import file_names
from widecaps_jax.data.source import Source

NAME = "NumPy, HDF5 or MATLAB arrays"
NEEDS_SIBLINGS = False
OPTIONS = ("label_column", "file_column", "split_column", "label_pattern", "svhn_extra")
_KINDS = {
    "names": re.compile(r"(class|label) ?(names?|map)|list classes"),
    "masks": re.compile(r"masks?\b|\bseg"),
    "labels": re.compile(r"\b(y|y(train|test|val)|labels?|targets?|class(es)?|gnd)\b"),
    "images": re.compile(r"\b(x|x(train|test|val)|images?|imgs?|data|pixels|signals?|volumes?)\b"),
}
_USUAL = ReadOptions()
_SVHN = re.compile(r"(train|test|extra)_32x32\b.*")


class _Pair(NamedTuple):
    """`labels` is an array, or the class of all these images."""

    split: str | None
    images: Entry
    labels: Entry | str
    beside: list[Entry]


def matches(path: Path, head: bytes) -> bool:
    return containers.kind_of(head) is not None


def holds_images(source: Source, paths: list[Path]) -> bool:
    """By the look of the first few files. A mean, or a list of names, is no data set."""
    try:
        entries = [e for path in paths[:10] for e in containers.entries(path, source.heads[path])]
    except errors.UserError:
        return True  # Reading them will say what is wrong.
    return len(entries) > 1 and not all(entry.is_vector for entry in entries)


def _name(entry: Entry) -> str:
    """An array with no name of its own goes by its file's."""
    unnamed = re.fullmatch(r"|arr_0", entry.name) and _kind_in(entry.path.stem)
    return entry.path.stem if unnamed or not entry.name else entry.name.rpartition("/")[2]


def _kind_in(name: str) -> str | None:
    spelt = " ".join(naming.words(name))
    return next((kind for kind, pattern in _KINDS.items() if pattern.search(spelt)), None)


def _key(name: str) -> str:
    """What an array is called in every split: `y_fine_train` is `y_fine`."""
    return "_".join(naming.other_words(name.rpartition("/")[2])) or name


def _labels(entry: Entry, counts: Sequence[int], options: ReadOptions = _USUAL) -> np.ndarray:
    array = entry.load()
    if entry.is_vector:
        array = array.reshape(-1)
    elif array.ndim == 2 and len(array) not in counts:
        array = array.T
    return as_labels(array, f"{entry.path} ({_name(entry)})", options)


def _one(found: list[Entry], key: str, what: str) -> Entry | None:
    """The plainest name wins. Between others, the user must say."""
    plain = [entry for entry in found if "_" not in _key(_name(entry))]
    found = plain if len(plain) == 1 else found
    if len(found) > 1:
        raise question(
            f"{found[0].path} has several arrays that could be the {what}.",
            [Choice({key: _key(_name(e))}, f"the array {_name(e)} {e.shape}") for e in found],
        )
    return found[0] if found else None


def _called(entries: list[Entry], name: str) -> list[Entry]:
    return [entry for entry in entries if _key(_name(entry)) == _key(name)]


def _is_group(entry: Entry, options: ReadOptions) -> bool:
    return columns.is_called(_key(_name(entry)), options.group_by and _key(options.group_by))


def _title(entry: Entry, options: ReadOptions) -> str:
    return str(options.group_by) if _is_group(entry, options) else _key(_name(entry))


def _columns(pair: _Pair, count: int, options: ReadOptions) -> dict[str, list[str]]:
    """The other arrays that have a value for each image."""
    found = {}
    for entry in pair.beside:
        if entry is not pair.labels and entry.is_vector and math.prod(entry.shape) == count:
            try:
                found[_title(entry, options)] = _texts(entry)
            except errors.UserError:
                if _is_group(entry, options):
                    raise
    return found


def _texts(entry: Entry) -> list[str]:
    values = entry.load().ravel()
    values = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
    return values.astype(str).tolist()


def _images_in(entries: list[Entry], options: ReadOptions) -> Entry | None:
    if options.file_column:
        return next(iter(_called(entries, options.file_column)), None)
    large = [entry for entry in entries if len(entry.shape) > 1 and not entry.is_vector]
    named = [entry for entry in large if _kind_in(_name(entry)) == "images"]
    unnamed = [entry for entry in large if not _kind_in(_name(entry))]
    return _one(
        named or [e for e in unnamed if len(e.shape) > 2] or unnamed, "file_column", "images"
    )


def _labels_in(entries: list[Entry], images: Entry, options: ReadOptions) -> Entry | None:
    if options.label_column:
        return next(iter(_called(entries, ",".join(options.label_column))), None)
    counts = (images.shape[0], images.shape[-1])
    others = [e for e in entries if e is not images and _name(e) != options.split_column]
    others = [entry for entry in others if not _is_group(entry, options)]
    named = [entry for entry in others if _kind_in(_name(entry)) == "labels"]
    fitting = [entry for entry in named if set(entry.shape) & set(counts)] or named
    vectors = [entry for entry in fitting if entry.is_vector]
    unnamed = [e for e in others if e.is_vector and math.prod(e.shape) in counts]
    unnamed = [entry for entry in unnamed if not _kind_in(_name(entry))]
    unnamed = unnamed if len(others) == 1 or _kind_in(_name(images)) or options.file_column else []
    return _one(vectors or fitting or unnamed, "label_column", "labels")


def _pairs(source: Source, entries: list[Entry], options: ReadOptions) -> Iterator[_Pair]:
    """Labels are looked for in the images' file, and then in the files that go with it."""
    groups = collections.defaultdict(list)
    for entry in entries:
        is_extra = entry.path.name.lower().startswith("extra") or "extra" in naming.words(
            entry.name
        )
        split = naming.split_on(entry.name) or source.split_of(entry.path)
        groups[entry.path, "extra" if is_extra else split].append(entry)
    images = {group: _images_in(members, options) for group, members in groups.items()}
    loose = {group: members for group, members in groups.items() if not images[group]}
    for (path, split), found in images.items():
        if found is None:
            continue
        beside = groups[path, split]
        labels: Entry | str | None
        if options.label_pattern:
            name = source.names[path]
            labels = file_names.labels([name], options.label_pattern).get(name)
        elif (labels := _labels_in(beside, found, options)) is None:
            others = [other for other, own in loose if own == split]
            near = families.going_with(source, path, others) or others
            beside = [entry for other in near for entry in loose[other, split]]
            labels = _labels_in(beside, found, options)
            apart = (
                entry for other in others if other not in near for entry in loose[other, split]
            )
            beside += [entry for entry in apart if _is_group(entry, options)]
        if labels is not None:
            yield _Pair(split, found, labels, beside)


def _is_one_image(pair: _Pair) -> bool:
    is_scalar = isinstance(pair.labels, Entry) and math.prod(pair.labels.shape) == 1
    return is_scalar and pair.images.shape[0] > 1


def _one_image(entry: Entry, options: ReadOptions) -> np.ndarray:
    return layouts.of_one(entry.load(), entry.path, options.axes, options.rank)


def _single_images(source: Source, pairs: list[_Pair], options: ReadOptions) -> Iterator[base.Part]:
    """Files of one image each."""
    for split in dict.fromkeys(pair.split for pair in pairs):
        own = [pair for pair in pairs if pair.split == split]
        paths = [pair.images.path for pair in own]
        items = [
            decode.Deferred(str(p.images.path), functools.partial(_one_image, p.images, options))
            for p in own
        ]
        labels = [
            _labels(pair.labels, [1], options) for pair in own if isinstance(pair.labels, Entry)
        ]
        version = signature(paths) + own[0].images.name
        encoded = base.Encoded(len(own), functools.partial(iter, items), version)
        names = [source.names[path] for path in paths]
        cells: dict[str, list[str]] = {}
        for row, pair in enumerate(own):
            for e in pair.beside:
                if e.is_vector and (_is_group(e, options) or columns.names_groups(_name(e))):
                    cells.setdefault(_title(e, options), [""] * len(own))[row] = " ".join(_texts(e))
        yield base.Part(split, encoded, np.concatenate(labels), source.path, names, cells)


def _parts(pair: _Pair, is_matlab: bool, options: ReadOptions) -> list[base.Part]:
    array, path = pair.images.load(), pair.images.path
    axes = (-1, 0) if is_matlab else (0, -1)  # Where each language's users put the examples.
    if options.axes and len(options.axes) == array.ndim and "N" in options.axes.upper():
        axes = (options.axes.upper().index("N"),) * 2
    if isinstance(pair.labels, str):
        labels = np.full(array.shape[axes[0]], pair.labels)
    else:
        labels = _labels(pair.labels, [array.shape[axis] for axis in axes], options)
    usual = axes[0] if array.ndim > 2 or not is_matlab else 0
    axis = next((axis for axis in axes if array.shape[axis] == len(labels)), usual)
    array = array if axes[0] == axes[1] else np.moveaxis(array, axis, 0)
    images = layouts.arranged(array, f"{path} ({_name(pair.images)})", options.axes, options.rank)
    if _SVHN.fullmatch(path.name) and labels.dtype.kind == "i" and labels.all():
        labels = np.where(labels == 10, 0, labels)  # SVHN's 10 is the digit 0.
    part = base.Part(pair.split, images, labels, path, None, _columns(pair, len(labels), options))
    named = _called(pair.beside, options.split_column or "split")
    if options.split_column and not named:
        raise errors.UserError(f"data.split_column: {path} has no array {options.split_column!r}.")
    if not named or options.split_column == "" or (pair.split and not options.split_column):
        return [part]
    cells = _labels(named[0], [len(labels)]).astype(str).tolist()
    if len(cells) != len(labels):
        raise errors.UserError(f"{path} has {len(labels):,} images but {len(cells):,} splits.")
    return base.by_split(part, columns.splits(_name(named[0]), cells, range(len(cells)), path))


def _no_pairs(source: Source, entries: list[Entry], options: ReadOptions) -> errors.UserError:
    for key, name in (("label", ",".join(options.label_column)), ("file", options.file_column)):
        if name and not _called(entries, name):
            return errors.unknown_name(
                f"array in data.{key}_column", name, set(map(_name, entries))
            )
    held = errors.listed((f"{_name(entry)} {entry.shape}" for entry in entries), 10)
    problem = (
        f"{source.path} needs pairs of arrays such as x_train and y_train, or train_images and "
        f"train_labels. It has {held or 'none'}."
    )
    is_flat = len({entry.path.parent for entry in entries}) == 1
    if (
        len(entries) > 1
        and is_flat
        and all(not entry.name and len(entry.shape) > 1 for entry in entries)
    ):
        choice = Choice({"label_pattern": r"(.+)\.npy"}, "a class for each file")
        return base.UnsureError(problem, [choice])
    return base.NoDataError(problem)


def read(source: Source, paths: list[Path], options: ReadOptions) -> base.Reading:
    entries = [entry for path in paths for entry in containers.entries(path, source.heads[path])]
    pairs = list(_pairs(source, entries, options))
    extra = [source.names[pair.images.path] for pair in pairs if pair.split == "extra"]
    if options.svhn_extra and not extra:
        options.refuse_others(
            options.given - {"svhn_extra"}, f"{source.path}, with no extra images"
        )
    pairs = [pair for pair in pairs if options.svhn_extra or pair.split != "extra"]
    if not pairs:
        raise _no_pairs(source, entries, options)
    if not options.label_pattern and not all(map(_is_one_image, pairs)):
        partners = {p.images.path: p.labels.path for p in pairs if isinstance(p.labels, Entry)}
        families.refuse_several(source, list(partners), options, partners)
    pairs = [pair._replace(split="train") if pair.split == "extra" else pair for pair in pairs]
    reading = base.Reading(str(containers.kind_of(source.heads[pairs[0].images.path])))
    reading.parts += _single_images(source, list(filter(_is_one_image, pairs)), options)
    for pair in pairs:
        if not _is_one_image(pair):
            reading.parts += _parts(pair, reading.format == containers.MATLAB, options)
    used = [e for pair in pairs for e in (pair.images, pair.labels) if isinstance(e, Entry)]
    used += [entry for pair in pairs for entry in pair.beside if _is_group(entry, options)]
    reading.notes.append(f"Arrays: {errors.listed(dict.fromkeys(map(_name, used)), 6)}.")
    for entry in entries:
        if _kind_in(_name(entry)) == "names" and entry.is_vector:
            names = _labels(entry, [])
            if names.dtype.kind == "U" or entry.name == "class_names":
                reading.class_names = names.astype(str).tolist()
                used.append(entry)
    if reading.class_names and all(part.labels.dtype.kind == "i" for part in reading.parts):
        labels = np.concatenate([part.labels for part in reading.parts])
        if labels.all() and labels.max(initial=0) == len(reading.class_names):  # They count from 1.
            reading.parts = [dataclasses.replace(p, labels=p.labels - 1) for p in reading.parts]
    if not options.svhn_extra:
        reading.ignore("extra images, which data.svhn_extra=True would train on", extra)
    read_files, read_names = {entry.path for entry in used}, set(map(_name, used))
    others = (_name(entry) for entry in entries if entry.path in read_files)
    reading.ignore(
        "other arrays", [name for name in dict.fromkeys(others) if name not in read_names]
    )
    unpaired = [source.names[path] for path in paths if path not in read_files]
    reading.ignore(
        "files with no labelled images", [name for name in unpaired if name not in extra]
    )
    return reading
