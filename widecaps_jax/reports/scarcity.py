"""Signs of a mistyped label, and classes with too little to train or test on."""

import collections
import unicodedata
from collections.abc import Iterator

import numpy as np

from widecaps_jax.data import Dataset, Split, splitting
from widecaps_jax.errors import listed


def _counts(dataset: Dataset, split: Split) -> np.ndarray:
    return splitting.counts(split.labels, len(dataset.class_names))


def warnings(dataset: Dataset) -> Iterator[str]:
    names, alike = dataset.class_names, collections.defaultdict(list)
    for name in names:
        alike[unicodedata.normalize("NFKC", name).casefold().strip(" .")].append(name)
    if twins := [" and ".join(map(repr, group)) for group in alike.values() if len(group) > 1]:
        yield f"These count as different classes: {listed(twins, separator='; ')}."
    totals = np.sum([_counts(dataset, split) for split in dataset.splits.values()], 0)
    if single := [repr(names[i]) for i in np.flatnonzero(totals == 1)]:
        yield f"These classes have only one example: {listed(single)}."
    yield from _scarce(dataset, totals)


def _scarce(dataset: Dataset, totals: np.ndarray) -> Iterator[str]:
    names, trained = dataset.class_names, _counts(dataset, dataset.train)
    if dataset.train.groups is not None:
        whole = dataset.pooled()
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
        yield f"These classes have no training example: {listed(untrained)}."
    few = np.flatnonzero((trained > 0) & (trained < (dataset.shots or 0)))
    if short := [f"{names[i]!r} has {trained[i]}" for i in few]:
        yield f"data.shots={dataset.shots} is more than some classes have: {listed(short)}."
