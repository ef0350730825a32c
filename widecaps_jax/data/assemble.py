"""From examples whose roles are known to a data set: decoded, scaled, and in their splits."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import cache, decode, hashes, image_files, recordings, scale, splitting
from widecaps_jax.data.cache import Decoded
from widecaps_jax.data.dataset import Dataset, Scan, Split, Stock, ragged
from widecaps_jax.data.listing import Encoded, items_of, length
from widecaps_jax.data.options import CLASS, Choice, ReadOptions, question
from widecaps_jax.data.roles import ORDER, Examples
from widecaps_jax.data.source import matcher

_NAMED_FAILURES = 20
_CHUNK_VALUES = 2**20
TEST_FRACTION = 0.2  # Of data that comes with no test split. Its seed is fixed.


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


def training_rows(
    whole: Split, given: np.ndarray, wanted: cache.Wanted, options: ReadOptions
) -> np.ndarray:
    """Those that decide the scale. If it is known, any will do."""
    is_divided = given[0] != given[-1] or wanted.known
    return np.flatnonzero(
        given == given[0] if is_divided else ~for_testing(whole, options.test_files)
    )


def _encoded(images: np.ndarray | Encoded) -> Encoded:
    if isinstance(images, Encoded):
        return images
    digest = hashlib.sha256(np.ascontiguousarray(images).data).hexdigest()
    return Encoded(
        len(images), functools.partial(iter, images), f"{images.shape}{images.dtype}{digest}"
    )


def _fits(arrays: Sequence[Any], wanted: cache.Wanted) -> bool:
    """Whether the pieces are arrays that can be used as they are."""
    if any(isinstance(array, Encoded) for array in arrays):
        return False
    *own, channels = arrays[0].shape[1:]
    sides = decode.sides_for(wanted.size, wanted.rank or len(own)) if wanted.size else own
    shape = (*sides, wanted.channels or channels)
    return all(array.shape[1:] == shape for array in arrays)


def _of_arrays(
    arrays: Sequence[np.ndarray], origins: Sequence[str], training: np.ndarray, wanted: cache.Wanted
) -> Decoded:
    """An array that is scaled already is not copied, and needs no hashes yet."""
    starts = np.cumsum([0, *map(len, arrays)])
    rows = training[:: math.ceil(len(training) / scale.SAMPLE_IMAGES)]
    owners = np.searchsorted(starts, rows, "right") - 1
    to, seen = wanted.decided(
        arrays[i][row - starts[i]] for i, row in zip(owners, rows, strict=True)
    )
    stock = Stock.of([arrays[0].shape[1:]], seen)
    if to.keeps_bytes and all(array.dtype == np.uint8 for array in arrays):
        whole = np.concatenate(arrays) if arrays[1:] else arrays[0]
        return Decoded(np.require(whole, requirements=["C", "W", "E"]), {}, to, stock, None)
    scaled, done = np.empty((starts[-1], *arrays[0].shape[1:]), to.dtype), 0
    for origin, array in zip(origins, arrays, strict=True):
        for chunk in np.array_split(array, min(math.ceil(array.size / _CHUNK_VALUES), len(array))):
            try:
                scaled[done : done + len(chunk)] = to.stored(chunk, is_batch=True)
            except ValueError as error:
                raise errors.UserError(f"{origin} cannot be read: {error}.") from error
            done += len(chunk)
    stored = np.concatenate(list(map(hashes.of_images, arrays)))
    return Decoded(scaled, {}, to, stock, np.stack([stored, hashes.of_images(scaled)], 1))


def _are_loose_signals(examples: Examples, wanted: cache.Wanted) -> bool:
    """Whether they are signals in files of their own, or signals of different lengths."""
    first = examples.inputs[0]
    if not isinstance(first, Encoded):
        if first.ndim != 3:
            return False
        arrays: list[Any] = examples.inputs
        is_padded = (x.dtype.kind == "f" and np.isnan(x[:, [0, -1]]).any() for x in arrays)
        return len({x.shape[1:] for x in arrays}) > 1 or any(is_padded)
    if rank := wanted.rank or examples.listing.defined.get("rank"):
        return rank == 1
    try:
        with decode.our_limits():
            picture = decode.open_image(next(iter(first.items())), wanted.axes)
            return len(decode.shape_of(picture)) == 2
    except decode.BadImageError:
        return False


def _of_signals(examples: Examples, training: np.ndarray, wanted: cache.Wanted) -> Decoded:
    signals, failures, names = list[np.ndarray](), {}, examples.rows.names
    for row, item in enumerate(items_of(examples.inputs)):
        try:
            signal = recordings.trimmed(
                image_files.values_of(decode.open_image(item, wanted.axes, 1))
            )
            channels = wanted.channels or (signals or [signal])[0].shape[-1]
            if signal.ndim != 2 or signal.shape[1] != channels:
                raise decode.BadImageError(
                    f"{names[row]}: it is no signal of {channels} channel(s)"
                )
            if not len(signal) or not np.isfinite(signal).all():
                raise decode.BadImageError(f"{names[row]}: it is empty, or has gaps of NaN")
            signals.append(signal)
        except decode.BadImageError as error:
            failures[row] = str(error)
    _refuse(failures, len(signals), is_allowed=True)
    kept = np.delete(np.arange(len(names)), list(failures))
    rate = recordings.common_rate(signals, names[kept], wanted.rate)
    sample = np.flatnonzero(np.isin(kept, training))[:: len(training) // scale.SAMPLE_IMAGES + 1]
    to, seen = wanted.decided(signals[row] for row in sample)
    scaled, stock = list(map(to.stored, signals)), Stock.of([x.shape for x in signals], seen)
    if wanted.size:
        scaled = [decode.fit(x, (*decode.sides_for(wanted.size, 1), x.shape[1])) for x in scaled]
    content = [hashes.of_bytes(map(np.ascontiguousarray, each)) for each in (signals, scaled)]
    is_even = len(set(map(len, scaled))) == 1
    images = np.stack(scaled) if is_even else ragged(list(map(Scan, scaled)))
    return Decoded(images, failures, to, stock, np.stack(content, 1), rate)


def _refuse(failures: dict[int, str], readable: int, is_allowed: bool) -> str:
    named = errors.listed(failures.values(), _NAMED_FAILURES, "; ")
    if failures and not readable:
        raise errors.UserError(f"None of the {len(failures):,} examples can be read: {named}.")
    if failures and not is_allowed:
        raise question(
            f"{len(failures):,} of the examples cannot be read: {named}. Mend or remove them.",
            [Choice({"skip_bad_files": True}, "a reading without them")],
        )
    return named


def in_splits(examples: Examples, whole: Split, given: np.ndarray, **fields: Any) -> Dataset:
    """With the data's own splits. `whole` has the rows' images, and `given` indexes `ORDER`."""
    bounds, listing = np.searchsorted(given, range(len(ORDER) + 1)), examples.listing
    splits = {
        name or "train": whole.of_rows(rows, whole.images[rows])
        for name, rows in zip(ORDER, map(slice, bounds, bounds[1:]), strict=True)
        if rows.stop > rows.start
    }
    return Dataset(
        **{"class_names": examples.names, "train": None} | splits | fields,  # type: ignore[arg-type]
        format=listing.format,
        notes=tuple(listing.notes),
        group_by=examples.group_by,
        unused=examples.unused,
        is_benchmark=listing.is_benchmark,
    )


def assembled(examples: Examples, wanted: cache.Wanted, options: ReadOptions) -> Dataset:
    whole, given, listing = examples.rows, examples.given, examples.listing
    training = training_rows(whole, given, wanted, options)
    if _are_loose_signals(examples, wanted):
        found = _of_signals(examples, training, wanted)
    elif _fits(examples.inputs, wanted):
        found = _of_arrays(examples.inputs, examples.origins, training, wanted)  # type: ignore[arg-type]
    else:
        encoded = list(map(_encoded, examples.inputs))
        found = cache.decoded(listing.origin, encoded, wanted, training)
    if named := _refuse(found.failures, length(found.images), options.skip_bad_files):
        listing.notes.append(f"Skipped {len(found.failures):,} unreadable examples: {named}.")
        kept = np.delete(np.arange(len(whole)), list(found.failures))
        whole, given = whole.of_rows(kept, None), given[kept]
    whole = dataclasses.replace(whole, images=found.scale.marked(found.images), hashes=found.hashes)
    fields = {"scale": found.scale, "stock": found.stock, "rate": found.rate}
    return in_splits(examples, whole, given, **fields, target=options.target or CLASS)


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
