"""What a user should know about their data before training starts."""

import collections
import hashlib
import unicodedata
from collections.abc import Iterator

import numpy as np

from widecaps_jax.data.dataset import Dataset, Split
from widecaps_jax.errors import listed

_LISTED_CLASSES = 30


def _counts(dataset: Dataset, split: Split) -> np.ndarray:
    return np.bincount(split.labels, minlength=len(dataset.class_names))


def is_unbalanced(dataset: Dataset) -> bool:
    """Whether, in training or test, one class has half as many images again as another."""
    counts = (_counts(dataset, split) for split in (dataset.train, dataset.test))
    return any(c.max() >= 1.5 * c[c > 0].min() for c in counts)


def describe(dataset: Dataset) -> list[str]:
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    counts = np.stack([_counts(dataset, split) for split in dataset.splits.values()], axis=1)
    classes = (
        f"{n} {'/'.join(map(str, c))}" for n, c in zip(dataset.class_names, counts, strict=True)
    )
    return [
        f"Data: {dataset.format}; {sizes} images of {'×'.join(map(str, dataset.image_shape))}.",
        f"{len(counts)} classes ({'/'.join(dataset.splits)}): {listed(classes, _LISTED_CLASSES)}.",
        *dataset.notes,
    ]


def class_warnings(dataset: Dataset) -> Iterator[str]:
    """Signs of a mistyped label."""
    names, alike = dataset.class_names, collections.defaultdict(list)
    for name in names:
        alike[unicodedata.normalize("NFKC", name).casefold().strip(" .")].append(name)
    if twins := [" and ".join(map(repr, group)) for group in alike.values() if len(group) > 1]:
        yield f"These count as different classes: {listed(twins, separator='; ')}."
    totals = sum(_counts(dataset, split) for split in dataset.splits.values())
    if single := [repr(names[i]) for i in np.flatnonzero(totals == 1)]:
        yield f"These classes have only one image: {listed(single)}."


def _digests(split: Split) -> Iterator[bytes]:
    for start in range(0, len(split), 256):
        for image in np.ascontiguousarray(split.images[start : start + 256]):
            yield hashlib.sha1(image, usedforsecurity=False).digest()


def leak_warning(dataset: Dataset) -> str | None:
    in_test = list(_digests(dataset.test))
    shared = set(in_test).intersection(_digests(dataset.train))
    if count := sum(digest in shared for digest in in_test):
        return (
            f"{count:,} test images are identical to training images, which flatters the accuracy."
        )
    return None
