"""Joins what a reader found into splits with one image shape and one list of classes."""

import collections
import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import cache, decode, grouping, hashes, scale, splitting
from widecaps_jax.data.dataset import Split, Stock, places
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers.base import Encoded, Part, Reading
from widecaps_jax.data.source import matcher

_ORDER = ("train", None, "validation", "test")
_NAMED_FAILURES = 20
_CHUNK_VALUES = 2**20
TEST_FRACTION = 0.2  # Of data that comes with no test split. Its seed is fixed.


class Assembled(NamedTuple):
    class_names: list[str]
    splits: dict[str | None, Split]
    scale: scale.Scale
    stock: Stock
    found_groups: str | None


# From the data's origin, its reading and some of its parts: the labels' names, and each part's.
Labeller = Callable[[str, Reading, list[Part], ReadOptions], tuple[list[str], list[np.ndarray]]]


def _encoded(images: np.ndarray | Encoded) -> Encoded:
    if isinstance(images, Encoded):
        return images
    digest = hashlib.sha256(np.ascontiguousarray(images).data).hexdigest()
    return Encoded(
        len(images), functools.partial(iter, images), f"{images.shape}{images.dtype}{digest}"
    )


def _fits(arrays: list[Any], wanted: cache.Wanted) -> bool:
    """Whether the parts are arrays that can be used as they are."""
    if any(isinstance(array, Encoded) for array in arrays):
        return False
    *own, channels = arrays[0].shape[1:]
    sides = decode.sides_for(wanted.size, wanted.rank or len(own)) if wanted.size else own
    shape = (*sides, wanted.channels or channels)
    return all(array.shape[1:] == shape for array in arrays)


def for_testing(split: Split, test_files: tuple[str, ...] = ()) -> np.ndarray:
    """Marks the examples that are held out of data with no test split."""
    if not test_files:
        return splitting.held_out(split.labels, TEST_FRACTION, 0, split.groups)
    held = np.array([bool(matcher(test_files).match(f"/{name}/")) for name in split.names])
    if held.all() or not held.any():
        raise errors.UserError(
            f"data.test_files={','.join(test_files)} must match some of the files and not all, "
            f"such as {errors.listed(split.names, 2)}."
        )
    return held


def _training_rows(
    whole: Split, kinds: np.ndarray, wanted: cache.Wanted, options: ReadOptions
) -> np.ndarray:
    is_divided = kinds[0] != kinds[-1] or wanted.known  # With a known scale, any rows will do.
    return np.flatnonzero(
        kinds == kinds[0] if is_divided else ~for_testing(whole, options.test_files)
    )


def _scale_of(
    arrays: list[np.ndarray], training: np.ndarray, wanted: cache.Wanted
) -> tuple[scale.Scale, Stock]:
    starts = np.cumsum([0, *map(len, arrays)])
    rows = training[:: math.ceil(len(training) / scale.SAMPLE_IMAGES)]
    owners = np.searchsorted(starts, rows, "right") - 1
    sample = (arrays[i][row - starts[i]] for i, row in zip(owners, rows, strict=True))
    decided, seen = scale.decide(sample, wanted.window)
    return wanted.known or decided, Stock.of([arrays[0].shape[1:]], seen)


def _levels(parts: list[Part], to: scale.Scale) -> np.ndarray:
    """One array of the parts' levels. An array that holds them already is not copied."""
    arrays: list[Any] = [part.images for part in parts]
    if len(parts) == 1 and arrays[0].dtype == np.uint8 and to.keeps_bytes:
        return np.require(arrays[0], requirements=["C", "W", "E"])
    joined, done = np.empty((sum(map(len, arrays)), *arrays[0].shape[1:]), to.dtype), 0
    for part, array in zip(parts, arrays, strict=True):
        for chunk in np.array_split(array, min(math.ceil(array.size / _CHUNK_VALUES), len(array))):
            try:
                joined[done : done + len(chunk)] = to.stored(chunk, is_batch=True)
            except ValueError as error:
                raise errors.UserError(f"{part.origin} cannot be read: {error}.") from error
            done += len(chunk)
    return joined


def _with_hashes(split: Split, parts: list[Part], to: scale.Scale) -> Split:
    """Arrays that were stored as the levels need none until they are asked for."""
    arrays: list[Any] = [part.images for part in parts]
    if to.keeps_bytes and all(array.dtype == np.uint8 for array in arrays):
        return split
    stored = np.concatenate(list(map(hashes.of_images, arrays)))
    return dataclasses.replace(split, hashes=np.stack([stored, hashes.of_images(split.images)], 1))


def _described(parts: list[Part], labels: np.ndarray) -> Split:
    """All that is known of each example but its pixels."""

    def joined(cells: list[Any]) -> np.ndarray:
        filled = (
            [""] * len(p.labels) if c is None else c for p, c in zip(parts, cells, strict=True)
        )
        return np.concatenate([np.array(column, object) for column in filled])

    names = dict.fromkeys(name for part in parts for name in part.columns)
    columns = {name: joined([part.columns.get(name) for part in parts]) for name in names}
    files = [part.files for part in parts]
    whole = Split(None, labels, joined(files) if any(files) else None, columns)
    if all(files):
        return whole
    sizes: collections.Counter[str | None] = collections.Counter()
    for part in parts:
        sizes[part.split] += len(part.labels)
    return dataclasses.replace(whole, ids=np.concatenate([places(*size) for size in sizes.items()]))


def assemble(
    origin: str,
    reading: Reading,
    wanted: cache.Wanted,
    skip_bad_files: bool,
    options: ReadOptions,
    labeller: Labeller,
) -> Assembled:
    """Adds to `reading.notes`."""
    parts = sorted((p for p in reading.parts if len(p.labels)), key=lambda p: _ORDER.index(p.split))
    for part in reading.parts:
        if not any(other.split == part.split for other in parts):
            raise errors.UserError(f"The {part.split or 'only'} split is empty: {part.origin}.")
    if not parts:
        raise errors.UserError(" ".join([f"{origin} holds no labelled images.", *reading.notes]))
    names, indexed = labeller(origin, reading, parts, options)
    labels = np.concatenate(indexed)
    whole = _described(parts, labels if labels.dtype.kind == "f" else labels.astype(np.int32))
    whole, found_groups = grouping.grouped(whole, options.group_by)
    kinds = np.repeat([_ORDER.index(part.split) for part in parts], [len(i) for i in indexed])
    training = _training_rows(whole, kinds, wanted, options)

    arrays: list[Any] = [part.images for part in parts]
    images = None
    if _fits(arrays, wanted):
        decided, stock = _scale_of(arrays, training, wanted)
    else:
        encoded = [_encoded(array) for array in arrays]
        images, failures, decided, stock, content = cache.decoded(origin, encoded, wanted, training)
        named = errors.listed(failures.values(), _NAMED_FAILURES, "; ")
        if failures and not len(images):
            raise errors.UserError(f"None of the {len(failures):,} images can be read: {named}.")
        if failures and not skip_bad_files:
            raise errors.UserError(
                f"{len(failures):,} of the images cannot be read: {named}. "
                "Mend or remove them, or add --config.data.skip_bad_files=True."
            )
        if failures:
            reading.notes.append(f"Skipped {len(failures):,} unreadable images: {named}.")
            kept = np.delete(np.arange(len(whole)), list(failures))
            whole, kinds = whole.of_rows(kept, None), kinds[kept]
        whole = dataclasses.replace(whole, hashes=content)

    bounds, splits = np.searchsorted(kinds, range(len(_ORDER) + 1)), {}
    for name, rows in zip(_ORDER, map(slice, bounds, bounds[1:]), strict=True):
        if rows.stop > rows.start:
            own = [part for part in parts if part.split == name]
            levels = _levels(own, decided) if images is None else images[rows]
            split = whole.of_rows(rows, decided.marked(levels))
            splits[name] = _with_hashes(split, own, decided) if images is None else split
    return Assembled(names, splits, decided, stock, found_groups)


def with_test_split(
    split: Split, test_files: tuple[str, ...], in_place: bool
) -> tuple[Split, Split]:
    """The rest, and the test split. If images in memory are moved `in_place`, `split` is spent."""
    images, held = split.images, for_testing(split, test_files)
    if not (in_place and images.flags.writeable):
        return split.take(np.flatnonzero(~held)), split.take(np.flatnonzero(held))
    kept, test = np.flatnonzero(~held), images[held]
    for place, row in enumerate(kept):
        images[place] = images[row]
    images[len(kept) :] = test
    return split.of_rows(kept, images[: len(kept)]), split.of_rows(held, images[len(kept) :])
