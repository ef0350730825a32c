"""Signs that test images are not independent of training images."""

import collections
import hashlib
import math
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import grouping, naming
from widecaps_jax.data.dataset import Dataset, Split
from widecaps_jax.data.readers import columns

_PROBES, _REFERENCES, _CHUNK_VALUES, _THUMBNAIL_SIDE = 1000, 4096, 2**22, 16
_RANK = 32  # From this neighbour on, images only look alike.
# How much nearer than that a near-copy is, and the share of such test images that is worth a word.
# MNIST and Fashion-MNIST stay below half of each share.
_NEARNESS_AND_SHARE = ((0.25, 0.02), (0.35, 0.2))
_FEWEST_UNNAMED = 8  # Fewer values, under a name that says nothing, are kinds and not individuals.
_CODE = re.compile(r"(?=.*\d)(?=.*[^\W\d_])[\w.-]+")
_NAMED_PATTERN = r"(?i)((?:patient|subject|sub|case|study|lesion|slide|scan|video)[-_ ]?\d+)"
_PATTERNS = (r"([^/]*\d[^/]*)/[^/]+$", r"([^/]*\d[^/]*)[-_ ][^\W\d_]*\d+\.\w+$")


def _chunks(split: Split) -> Iterator[np.ndarray]:
    rows = min(_CHUNK_VALUES // math.prod(split.images.shape[1:]) + 1, _REFERENCES)
    for start in range(0, len(split), rows):
        yield np.ascontiguousarray(split.images[start : start + rows])


def _digests(split: Split) -> Iterator[bytes]:
    for images in _chunks(split):
        yield from (hashlib.sha1(image, usedforsecurity=False).digest() for image in images)


def copies(dataset: Dataset) -> int:
    """How many test images are identical to a training image."""
    in_test = list(_digests(dataset.test))
    shared = set(in_test).intersection(_digests(dataset.train))
    return sum(digest in shared for digest in in_test)


def _thumbnails(images: np.ndarray) -> np.ndarray:
    """Flat, and less their own brightness."""
    count, height, width, _ = images.shape
    down, across = (math.ceil(side / _THUMBNAIL_SIDE) for side in (height, width))
    images = images[:, : height - height % down, : width - width % across]
    rows: Any = sum(images[:, i::down].astype(np.float32) for i in range(down))
    small = np.reshape(sum(rows[:, :, i::across] for i in range(across)), (count, -1))
    return (small - small.mean(1, keepdims=True)) / (down * across)


def _squared_distances(probes: np.ndarray, split: Split) -> Iterator[np.ndarray]:
    own = np.square(probes).sum(1, keepdims=True)
    for others in map(_thumbnails, _chunks(split)):
        distances = (-2 * probes) @ others.T
        distances += np.square(others).sum(1)
        distances += own
        yield distances


def nearness(dataset: Dataset) -> tuple[Split, np.ndarray, np.ndarray]:
    """A sample of the test images, the nearest training row of each, and how near that is.

    1 is as far as the images that only look alike, so plain shapes such as a 1 are no copies.
    """
    sample, references = dataset.test.limited(_PROBES, 0), dataset.train.limited(_REFERENCES, 0)
    probes = np.concatenate(list(map(_thumbnails, _chunks(sample))))
    rank = min(_RANK, len(references) // (2 * len(dataset.class_names)))
    usual = np.partition(np.hstack(list(_squared_distances(probes, references))), rank)[:, rank]
    rows, least, start = np.zeros(len(probes), int), np.full(len(probes), np.inf), 0
    for distances in _squared_distances(probes, dataset.train):
        best = distances.argmin(1)
        found = distances[np.arange(len(best)), best]
        rows, least = np.where(found < least, start + best, rows), np.minimum(found, least)
        start += distances.shape[1]
    one_level = probes.shape[1]  # Keeps blank images, and rounding, from deciding.
    return sample, rows, np.sqrt((least + one_level).clip(0) / (usual + one_level).clip(1))


def _shared(dataset: Dataset, cells: Sequence[str | None], is_named: bool) -> int:
    """How many test images have a training image's value, if the values look like groups.

    `cells` are of the training images, and then of the test images.
    """
    values, count = set(cells) - {None}, len(dataset.train)
    labels = np.concatenate([dataset.train.labels, dataset.test.labels]).reshape(len(cells), -1)
    by_label = collections.defaultdict(set)
    for label, cell in zip(map(bytes, labels), cells, strict=True):
        by_label[label].add(cell)
    fewest = 3 if is_named else max(_FEWEST_UNNAMED, 2 * len(dataset.class_names) + 1)
    if len(values) < fewest or all(len(own) == 1 for own in by_label.values()):
        return 0
    trained = set(cells[:count]) - {None}
    shared = sum(cell in trained for cell in cells[count:])
    return shared if is_named or 2 * shared > len(dataset.test) else 0


def _in_columns(dataset: Dataset) -> Iterator[tuple[str, str, int]]:
    train, test = dataset.train.columns, dataset.test.columns
    for title in (title for title in train if title in test and title != dataset.group_by):
        cells = columns.labels(map(str, [*train[title], *test[title]]))
        is_named = columns.names_groups(title)
        if columns.names_kinds(title) and not is_named:
            continue
        is_id = naming.words(title.replace("ID", "_id"))[-1:] == ["id"]
        are_codes = is_id or all(map(_CODE.fullmatch, filter(None, set(cells))))
        if (is_named or are_codes) and (shared := _shared(dataset, cells, is_named)):
            yield f"their {title!r}", title, shared


def _in_paths(dataset: Dataset) -> Iterator[tuple[str, str, int]]:
    if dataset.train.files is None or dataset.test.files is None:
        return
    paths = [*dataset.train.files, *dataset.test.files]
    for pattern in (_NAMED_PATTERN, *_PATTERNS):
        if not all(grouping.by_pattern(paths[:: len(paths) // 100 + 1], pattern)):
            continue
        cells = grouping.by_pattern(paths, pattern)
        if all(cells) and (shared := _shared(dataset, cells, pattern == _NAMED_PATTERN)):
            yield f"a part of their path, such as {cells[-1]!r},", pattern, shared
            return


def _flag(group_by: str) -> str:
    return f"--config.data.group_by={shlex.quote(group_by)}"


def warnings(dataset: Dataset) -> Iterator[str]:
    found = sorted(_in_columns(dataset), key=lambda f: (not columns.names_groups(f[1]), -f[2]))
    found = found[:2] or list(_in_paths(dataset) if dataset.train.groups is None else ())
    for what, group_by, shared in found:
        yield (
            f"{shared:,} of {len(dataset.test):,} test images share {what} with training images. "
            "If that names a patient, a scene or the like, the scores are too high: add "
            f"{_flag(group_by)}."
        )
    flag = _flag(found[0][1] if found else "COLUMN_OR_PATTERN")
    remedy = f"Remove them, or keep related images in one split with {flag}."
    if identical := copies(dataset):
        yield f"{identical_warning(identical)} {remedy}"
    sample, rows, ratios = nearness(dataset)
    for bound, share in _NEARNESS_AND_SHARE:
        near = np.flatnonzero(ratios < bound)
        beyond_copies = len(near) - identical * len(sample) / len(dataset.test)
        if beyond_copies < max(share * len(sample), min(3, len(sample))):
            continue
        names = dataset.train.names
        pairs = (f"{sample.names[i]} and {names[rows[i]]}" for i in near[:2])
        which = "test images" if len(sample) == len(dataset.test) else "sampled test images"
        yield (
            f"{len(near):,} of {len(sample):,} {which} have a near-copy in training, such as "
            f"{errors.listed(pairs, separator='; ')}, so the scores are too high. {remedy}"
        )
        return


def identical_warning(count: int) -> str:
    return f"{count:,} test images are identical to training images, which flatters the accuracy."
