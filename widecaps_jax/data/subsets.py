"""The images that one run trains, validates and tests on: folds, held-out shares and limits."""

import dataclasses

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import grouping, splitting
from widecaps_jax.data.dataset import Dataset, Split, places

_FEWEST_VALIDATION = 200


def _with(dataset: Dataset, name: str, split: Split | None, origin: str) -> Dataset:
    origins = {**dataset.origins, name: origin}
    return dataclasses.replace(dataset, origins=origins, **{name: split})  # type: ignore[arg-type]


def named(dataset: Dataset) -> Dataset:
    """With a name for each image that no other has."""
    splits = dataset.splits
    if all(split.ids is not None or split.files is not None for split in splits.values()):
        names = np.concatenate([split.names for split in splits.values()]).tolist()
        if len(set(names) - {""}) == len(names):
            return dataset
    splits = {k: dataclasses.replace(s, ids=places(k, len(s))) for k, s in splits.items()}
    return dataclasses.replace(dataset, **splits)  # type: ignore[arg-type]


def fold_of(dataset: Dataset, folds: int, fold: int, seed: int) -> Dataset:
    """All splits pooled: one fold to test on, and the others to train on."""
    whole = Split.pooled(list(dataset.splits.values()))
    units, what = (len(whole), "images") if whole.groups is None else (whole.group_count, "groups")
    place = splitting.folds(whole.labels, folds, seed, whole.groups) if units >= folds else ()
    if len(np.unique(place)) < folds:
        raise errors.UserError(f"{units:,} {what} are too few for {folds} folds. Ask for fewer.")
    train, test = (whole.take(np.flatnonzero(rows)) for rows in (place != fold, place == fold))
    dataset = _with(dataset, "test", test, f"fold {fold} of {folds} (from 0) of all the data")
    return _with(dataclasses.replace(dataset, validation=None), "train", train, "the rest")


def with_validation(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    if dataset.validation is not None or not fraction:
        return dataset
    train, held = dataset.train.divided(fraction, seed)
    if not held and train.groups is not None:
        raise grouping.too_few(train, "a validation split", ", or set data.validation_fraction=0")
    share = "each class" if train.groups is None else "the training images, by class and group"
    dataset = _with(dataset, "validation", held or None, f"{fraction * 100:.3g}% of {share}")
    return _with(dataset, "train", train, "the rest")


def with_shots(dataset: Dataset, shots: int | None, seed: int) -> Dataset:
    if shots is None:
        return dataset
    train = dataset.train.take(splitting.shots(dataset.train.labels, shots, seed))
    origin = f"{dataset.origin('train')}, cut to {'at least ' * dataset.multilabel}{shots} a class"
    return dataclasses.replace(_with(dataset, "train", train, origin), shots=shots)


def limited(dataset: Dataset, name: str, count: int | None, seed: int, by_class: bool) -> Dataset:
    split = dataset.splits.get(name)
    if split is None or count is None or count >= len(split):
        return dataset
    origin = f"{dataset.origin(name)}, cut {'by class' if by_class else 'at random'}"
    origin += f" from {len(split):,}"
    if by_class:
        return _with(dataset, name, split.take(splitting.subset(split.labels, count, seed)), origin)
    return _with(dataset, name, split.limited(count, seed), origin)


def validation_limit(dataset: Dataset) -> int:
    """For a run on few images, which should not spend its time on validation."""
    return max(len(dataset.train), _FEWEST_VALIDATION)
