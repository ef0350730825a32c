"""Signs that test images are not independent of training images."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import hashes
from widecaps_jax.data.dataset import Dataset, Split

_PROBES, _REFERENCES, _CHUNK_VALUES, _THUMBNAIL_VALUES = 1000, 4096, 2**22, 256
# The neighbour from which images only look alike, how much nearer than it a near-copy is, and the
# share of such test images that is worth a word. The last rule finds groups of more than 32 images.
# MNIST and Fashion-MNIST stay below half of each share.
_RANK_NEARNESS_AND_SHARE = ((32, 0.25, 0.02), (32, 0.35, 0.2), (_REFERENCES, 0.15, 0.2))


def _chunks(split: Split) -> Iterator[np.ndarray]:
    rows = min(_CHUNK_VALUES // math.prod(split.images.shape[1:]) + 1, _REFERENCES)
    for start in range(0, len(split), rows):
        yield np.ascontiguousarray(split.images[start : start + rows])


def copies(dataset: Dataset) -> int:
    """How many test images are identical to a training image."""
    return int(hashes.shared(dataset.test.content_hashes(), dataset.train.content_hashes()).sum())


def _thumbnails(images: np.ndarray) -> np.ndarray:
    """Flat, and less their own brightness."""
    small: Any = images
    longest = round(_THUMBNAIL_VALUES ** (1 / (images.ndim - 2)))
    for axis, side in enumerate(images.shape[1:-1], start=1):
        step = math.ceil(side / longest)
        rows = np.moveaxis(small, axis, 0)[: side - side % step]
        small = sum(rows[i::step] / np.float32(step) for i in range(step))
        small = np.moveaxis(small, 0, axis)
    small = small.reshape(len(images), -1)
    return small - small.mean(1, keepdims=True)


def _squared_distances(probes: np.ndarray, split: Split) -> Iterator[np.ndarray]:
    own = np.square(probes).sum(1, keepdims=True)
    for others in map(_thumbnails, _chunks(split)):
        distances = (-2 * probes) @ others.T
        distances += np.square(others).sum(1)
        distances += own
        yield distances


def nearness(dataset: Dataset, ranks: Sequence[int]) -> tuple[Split, np.ndarray, np.ndarray]:
    """A sample of the test images, the nearest training row of each, and how near that is.

    That is `[ranks, sample]`, where 1 is as far as the neighbour of that rank, or of half a class.
    So plain shapes, such as a handwritten 1, are no copies.
    """
    sample, references = dataset.test.limited(_PROBES, 0), dataset.train.limited(_REFERENCES, 0)
    probes = np.concatenate(list(map(_thumbnails, _chunks(sample))))
    places = np.minimum(ranks, len(references) // (2 * len(dataset.class_names) or 2))
    usual = np.sort(np.hstack(list(_squared_distances(probes, references))))[:, places].T
    rows, least, start = np.zeros(len(probes), int), np.full(len(probes), np.inf), 0
    for distances in _squared_distances(probes, dataset.train):
        best = distances.argmin(1)
        found = distances[np.arange(len(best)), best]
        rows, least = np.where(found < least, start + best, rows), np.minimum(found, least)
        start += distances.shape[1]
    one_level = probes.shape[1]  # Keeps blank images, and rounding, from deciding.
    return sample, rows, np.sqrt((least + one_level).clip(0) / (usual + one_level).clip(1))


def warnings(dataset: Dataset) -> Iterator[str]:
    """Not of signals: smooth ones have few degrees of freedom, so strangers lie near each other."""
    if dataset.test is None or dataset.train.images.dtype == object or dataset.noun == "signals":
        return
    identical = copies(dataset)
    remedy = "Remove them, or keep related ones in one split with --config.data.group_by."
    sample, rows, ratios = nearness(dataset, [rank for rank, _, _ in _RANK_NEARNESS_AND_SHARE])
    for own, (_, bound, share) in zip(ratios, _RANK_NEARNESS_AND_SHARE, strict=True):
        near = np.flatnonzero(own < bound)
        beyond_copies = len(near) - identical * len(sample) / len(dataset.test)
        if beyond_copies < max(share * len(sample), min(3, len(sample))):
            continue
        names = dataset.train.names
        pairs = (f"{sample.names[i]} and {names[rows[i]]}" for i in near[:2])
        which = f"{'' if len(sample) == len(dataset.test) else 'sampled '}test {dataset.noun}"
        yield (
            f"{len(near):,} of {len(sample):,} {which} have a near-copy in training, such as "
            f"{errors.listed(pairs, separator='; ')}, so the scores are too high. {remedy}"
        )
        return
