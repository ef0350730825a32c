"""Which examples a run trains, validates and tests on: drawn once, and then read from its table."""

import dataclasses

import numpy as np
from ml_collections import ConfigDict

from widecaps_jax import errors
from widecaps_jax.data import Dataset, Split, grouping, hashes, splitting, subsets
from widecaps_jax.runs import seen
from widecaps_jax.runs.example_table import Table, Use


def _uses(inherited: Table, examples: Split) -> np.ndarray:
    """A group stays whole, so all of it counts as the most used of its examples."""
    uses = inherited.uses(examples)
    if examples.groups is None:
        return uses
    _, group = np.unique(examples.groups, return_inverse=True)
    most = np.zeros(len(examples), int)
    np.maximum.at(most, group, uses)
    return most[group]


def _originals(examples: Split) -> np.ndarray:
    """For each example, the row of the first that is identical to it, or a turned copy of it."""
    is_ragged = examples.images.dtype == object
    content = examples.content_hashes()[:, 1] if is_ragged else hashes.of_turns(examples.images)
    _, first, which = np.unique(content, return_index=True, return_inverse=True)
    return first[which]


def _with_copies_together(dataset: Dataset, name: str, seed: int) -> Dataset:
    """Draws a split of ours again if it parted copies of an image. Groups would not stay whole."""
    held, train = dataset.splits.get(name), dataset.train
    if held is None or dataset.is_given(name) or held.groups is not None:
        return dataset
    whole = Split.pooled([train, held])
    distinct, which = np.unique(_originals(whole), return_inverse=True)
    if not np.isin(which[len(train) :], which[: len(train)]).any():
        return dataset
    again = splitting.held_out(whole.labels[distinct], len(held) / len(whole), seed)[which]
    origin = f"{dataset.origin(name)}, with identical and turned images kept together"
    return subsets.holding_out(dataset, name, whole, again, origin) if again.any() else dataset


def _fold(dataset: Dataset, data: ConfigDict, seed: int, inherited: Table) -> Dataset:
    """Examples that have shaped the first weights are in no fold, and every fold trains on them."""
    whole, count = dataset.pooled(), data.folds
    rows = np.flatnonzero(_uses(inherited, whole) < Use.validation)
    unseen, place = whole.of_rows(rows, None), np.full(len(whole), -1)
    units, what = (len(rows), "images") if whole.groups is None else (unseen.group_count, "groups")
    if units >= count and unseen.groups is not None:
        place[rows] = splitting.group_folds(unseen.labels, count, seed, unseen.groups)
    elif units >= count:
        place[rows] = splitting.folds(unseen.labels, count, seed, None)[
            _originals(whole.take(rows))
        ]
    others = f"{len(whole) - len(rows):,} images that the model of train.init_from has seen"
    if len(np.unique(place[rows])) < count:
        remedy = "Ask for fewer."
        if len(rows) < len(whole):
            remedy = f"The other {others} cannot be tested on. Start from a model of other data."
        raise errors.UserError(f"{units:,} {what} are too few for {count} folds. {remedy}")
    origin = f"fold {data.fold} of {count} (from 0) of all the data"
    origin += f" but the {others}" * (len(rows) < len(whole))
    dataset = dataclasses.replace(dataset, validation=None)
    return subsets.holding_out(dataset, "test", whole, place == data.fold, origin)


def _as_before(dataset: Dataset, name: str, inherited: Table) -> Dataset:
    """Where a split of ours took examples that the first weights had more of, each known example
    goes back to the side that it was on.
    """
    held, use = dataset.splits.get(name), Use[name]
    if held is None or dataset.is_given(name) or not len(inherited):
        return dataset
    whole = Split.pooled([dataset.train, held])
    uses, is_held = _uses(inherited, whole), np.arange(len(whole)) >= len(dataset.train)
    used, again = int((is_held & (uses > use)).sum()), np.where(uses < use, is_held, uses == use)
    if not used or not again.any():
        return dataset
    origin = (
        f"{dataset.origin(name)}, but as train.init_from divided the images that it knew, which "
        f"keeps out {used:,} that it has seen"
    )
    return subsets.holding_out(dataset, name, whole, again, origin)


def _with_unseen_validation(dataset: Dataset, inherited: Table) -> Dataset:
    if (split := dataset.validation) is None:
        return dataset
    is_seen = hashes.shared(split.content_hashes(), dataset.train.content_hashes())
    is_seen |= inherited.uses(split) == Use.train
    if not is_seen.any() or (dataset.is_given("validation") and seen.are_few(is_seen)):
        return dataset
    origin = f"{dataset.origin('validation')}, less {is_seen.sum():,} that are trained on"
    rest = None if is_seen.all() else split.take(np.flatnonzero(~is_seen))
    return subsets.replaced(dataset, "validation", rest, origin)


def drawn(dataset: Dataset, data: ConfigDict, seed: int, inherited: Table) -> Dataset:
    """For a new run. `inherited` has the examples of the runs that it is fine-tuned from."""
    inherited, fraction = Table.empty() if data.score_seen else inherited, data.validation_fraction
    if data.folds:
        fraction = fraction or subsets.validation_share(dataset)
        dataset = _fold(dataset, data, seed, inherited)
    else:
        dataset = _as_before(_with_copies_together(dataset, "test", seed=0), "test", inherited)
    grouping.refuse_shared(dataset)
    dataset = subsets.with_validation(dataset, fraction, seed)
    dataset = _as_before(
        _with_copies_together(dataset, "validation", seed), "validation", inherited
    )
    dataset = dataset if data.score_seen else _with_unseen_validation(dataset, inherited)
    return subsets.cut(dataset, data, seed)


def _chosen(dataset: Dataset, whole: Split, rows: np.ndarray) -> Split:
    """From one of the splits if it can be, and uncopied if they are all of it."""
    start = 0
    for split in dataset.splits.values():
        if start <= rows.min() and rows.max() < start + len(split):
            is_all = np.array_equal(rows - start, np.arange(len(split)))
            return split if is_all else split.take(rows - start)
        start += len(split)
    return whole.take(rows)


def as_listed(dataset: Dataset, table: Table, shots: int | None) -> Dataset:
    """For a run that has begun. `table` has the names that `dataset` has."""
    whole = dataset.pooled()
    row_of = {name: row for row, name in enumerate(whole.names)}

    def split(name: str) -> Split:
        return _chosen(
            dataset, whole, np.array([*map(row_of.get, table.name[table.split == name])])
        )

    return dataclasses.replace(
        dataset,
        train=split("train"),
        validation=split("validation") if "validation" in table.split else None,
        test=split("test") if "test" in table.split else dataset.test,
        origins=table.origins,
        shots=shots,
    )
