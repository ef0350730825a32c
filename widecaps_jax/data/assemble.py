"""Joins what a reader found into splits with one image shape and one list of classes."""

import collections
import dataclasses
import functools
import hashlib
import math
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import cache, classes, grouping, scale, splitting
from widecaps_jax.data.dataset import Split, Stock, places
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers.base import Encoded, Part, Reading

_ORDER = ("train", None, "validation", "test")
_NAMED_FAILURES = 20
_CHUNK_VALUES = 2**20
TEST_FRACTION = 0.2  # Of data that comes with no test split. Its seed is fixed.


class Assembled(NamedTuple):
    class_names: list[str]
    splits: dict[str | None, Split]
    scale: scale.Scale
    stock: Stock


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
    shape = (*(wanted.size or arrays[0].shape[1:3]), wanted.channels or arrays[0].shape[3])
    return all(array.shape[1:] == shape for array in arrays)


def _for_testing(split: Split) -> np.ndarray:
    return splitting.held_out(split.labels, TEST_FRACTION, 0, split.groups)


def _training_rows(whole: Split, kinds: np.ndarray, wanted: cache.Wanted) -> np.ndarray:
    is_all_one_split = kinds[0] == kinds[-1]
    whole = dataclasses.replace(whole, groups=None) if wanted.known else whole  # Nothing to decide.
    return np.flatnonzero(~_for_testing(whole) if is_all_one_split else kinds == kinds[0])


def _scale_of(
    arrays: list[np.ndarray], training: np.ndarray, wanted: cache.Wanted
) -> tuple[scale.Scale, Stock]:
    starts = np.cumsum([0, *map(len, arrays)])
    rows = training[:: math.ceil(len(training) / scale.SAMPLE_IMAGES)]
    owners = np.searchsorted(starts, rows, "right") - 1
    sample = (arrays[i][row - starts[i]] for i, row in zip(owners, rows, strict=True))
    decided, seen = scale.decide(sample, wanted.window)
    return wanted.known or decided, Stock.of([arrays[0].shape[1:]], seen)


def _as_bytes(parts: list[Part], to: scale.Scale) -> np.ndarray:
    """One array of the parts' levels. An array that holds them already is not copied."""
    arrays: list[Any] = [part.images for part in parts]
    if len(parts) == 1 and arrays[0].dtype == np.uint8 and to.keeps_bytes:
        return np.require(arrays[0], requirements=["C", "W", "E"])
    to = to if to.pixel_type else scale.Scale()
    joined, done = np.empty((sum(map(len, arrays)), *arrays[0].shape[1:]), np.uint8), 0
    for part, array in zip(parts, arrays, strict=True):
        for chunk in np.array_split(array, math.ceil(array.size / _CHUNK_VALUES)):
            try:
                joined[done : done + len(chunk)] = to.as_bytes(chunk)
            except ValueError as error:
                raise errors.UserError(f"{part.origin} cannot be read: {error}.") from error
            done += len(chunk)
    return joined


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
    origin: str, reading: Reading, wanted: cache.Wanted, skip_bad_files: bool, options: ReadOptions
) -> Assembled:
    """Adds to `reading.notes`."""
    parts = sorted((p for p in reading.parts if len(p.labels)), key=lambda p: _ORDER.index(p.split))
    for part in reading.parts:
        if not any(other.split == part.split for other in parts):
            raise errors.UserError(f"The {part.split or 'only'} split is empty: {part.origin}.")
    if not parts:
        raise errors.UserError(" ".join([f"{origin} holds no labelled images.", *reading.notes]))
    names, indexed = classes.indexed(origin, reading, parts, options)
    whole = _described(parts, np.concatenate(indexed).astype(np.int32))
    whole = grouping.grouped(whole, options.group_by)
    kinds = np.repeat([_ORDER.index(part.split) for part in parts], [len(i) for i in indexed])
    training = _training_rows(whole, kinds, wanted)

    arrays: list[Any] = [part.images for part in parts]
    images = None
    if _fits(arrays, wanted):
        decided, stock = _scale_of(arrays, training, wanted)
    else:
        encoded = [_encoded(array) for array in arrays]
        images, failures, decided, stock = cache.decoded(origin, encoded, wanted, training)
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

    bounds, splits = np.searchsorted(kinds, range(len(_ORDER) + 1)), {}
    for name, rows in zip(_ORDER, map(slice, bounds, bounds[1:]), strict=True):
        if rows.stop > rows.start:
            own = [part for part in parts if part.split == name]
            pixels = _as_bytes(own, decided) if images is None else images[rows]
            splits[name] = whole.of_rows(rows, pixels)
    return Assembled(names, splits, decided, stock)


def with_test_split(split: Split) -> tuple[Split, Split]:
    """As `Split.divided`, but images in memory are moved in place, and `split` is spent."""
    if isinstance(split.images, np.memmap):
        return split.divided(TEST_FRACTION, seed=0)
    images, held = split.images, _for_testing(split)
    kept, test = np.flatnonzero(~held), images[held]
    for place, row in enumerate(kept):
        images[place] = images[row]
    images[len(kept) :] = test
    return split.of_rows(kept, images[: len(kept)]), split.of_rows(held, images[len(kept) :])
