"""What a user should know about their data before training starts."""

import collections
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from widecaps_jax import text
from widecaps_jax.data import leaks, splitting
from widecaps_jax.data.dataset import Dataset, Split
from widecaps_jax.errors import listed

_LISTED_CLASSES = 30


def _counts(dataset: Dataset, split: Split) -> np.ndarray:
    return splitting.counts(split.labels, len(dataset.class_names))


def _times(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def _pixels(dataset: Dataset) -> list[str]:
    if not (stock := dataset.stock) or not dataset.scale.pixel_type:
        return []
    sizes = " to ".join(map(_times, dict.fromkeys([stock.smallest, stock.largest])))
    stored = (
        f"Stored, in a sample: {sizes}, with values from {stock.values[0]:g} to {stock.values[1]:g}"
    )
    low, high = dataset.scale.window
    return [f"{stored} ({dataset.scale.pixel_type}). Window: {low:g} is black, and {high:g} white."]


def summary(dataset: Dataset) -> dict[str, Any]:
    """What `describe` says, as JSON."""
    return {
        "format": dataset.format,
        "classes": dataset.class_names,
        "counts": {name: len(split) for name, split in dataset.splits.items()},
        "class_counts": {
            name: _counts(dataset, split).tolist() for name, split in dataset.splits.items()
        },
        "image_shape": dataset.image_shape,
        "stored": dataset.stock and dataset.stock._asdict(),
        **dataset.scale._asdict(),
        "multilabel": dataset.multilabel,
        "split_method": dataset.split_method,
        "notes": dataset.notes,
    }


def _several(dataset: Dataset) -> list[str]:
    if not dataset.multilabel:
        return []
    each = np.concatenate([split.labels.sum(1) for split in dataset.splits.values()])
    return [
        f"Several labels an image: {(each == 0).sum():,} images have no class, "
        f"{(each == 1).sum():,} have one, and {(each > 1).sum():,} have more."
    ]


def describe(dataset: Dataset) -> list[str]:
    """Lines for a terminal: the format and sizes, the classes, splits, pixels and notes."""
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    counts = np.stack([_counts(dataset, split) for split in dataset.splits.values()], axis=1)
    classes = (
        f"{n} {'/'.join(map(str, c))}" for n, c in zip(dataset.class_names, counts, strict=True)
    )
    lines = [
        f"Data: {dataset.format}; {sizes} images of {_times(dataset.image_shape)}.",
        f"{len(counts)} classes ({'/'.join(dataset.splits)}): {listed(classes, _LISTED_CLASSES)}.",
        *_several(dataset),
        dataset.split_method,
        *_pixels(dataset),
        *dataset.notes,
    ]
    return list(map(text.one_line, lines))


def class_warnings(dataset: Dataset) -> Iterator[str]:
    """Signs of a mistyped label, and classes with too little to train or test on."""
    names, alike = dataset.class_names, collections.defaultdict(list)
    for name in names:
        alike[unicodedata.normalize("NFKC", name).casefold().strip(" .")].append(name)
    if twins := [" and ".join(map(repr, group)) for group in alike.values() if len(group) > 1]:
        yield f"These count as different classes: {listed(twins, separator='; ')}."
    totals = np.sum([_counts(dataset, split) for split in dataset.splits.values()], 0)
    if single := [repr(names[i]) for i in np.flatnonzero(totals == 1)]:
        yield f"These classes have only one image: {listed(single)}."
    yield from _scarce(dataset, totals)


def _scarce(dataset: Dataset, totals: np.ndarray) -> Iterator[str]:
    names, trained = dataset.class_names, _counts(dataset, dataset.train)
    if dataset.train.groups is not None:
        whole = Split.pooled(list(dataset.splits.values()))
        groups = np.asarray(whole.groups)
        alone = [
            repr(names[i])
            for i in np.flatnonzero(totals > 1).tolist()
            if len(set(groups[splitting.having(whole.labels, i)])) == 1
        ]
        if alone:
            yield (
                "These classes lie in one group each, so they cannot be both trained and tested "
                f"on: {listed(alone)}."
            )
    if untrained := [repr(names[i]) for i in np.flatnonzero((trained == 0) & (totals > 0))]:
        yield f"These classes have no training image: {listed(untrained)}."
    few = np.flatnonzero((trained > 0) & (trained < (dataset.shots or 0)))
    if short := [f"{names[i]!r} has {trained[i]}" for i in few]:
        yield f"data.shots={dataset.shots} is more than some classes have: {listed(short)}."


def leak_warnings(dataset: Dataset) -> list[str]:
    """Groups, copies and near-copies that span training and test. Reads all of their images."""
    return list(map(text.one_line, leaks.warnings(dataset)))
