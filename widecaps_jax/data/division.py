"""Which examples a run trains, validates and tests on: drawn once, and then read from its table."""

import dataclasses
from collections.abc import Callable

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import hashes, splitting, subsets
from widecaps_jax.data.dataset import Dataset, Split
from widecaps_jax.data.roles import groups
from widecaps_jax.data.subsets import Plan
from widecaps_jax.data.table import Table, Use

_FEW = 0.1


def are_few(is_seen: np.ndarray) -> bool:
    """A benchmark's splits hold a few duplicates, and figures compare only on the whole of them."""
    return bool(is_seen.mean() <= _FEW)


def _uses(inherited: Table, examples: Split) -> np.ndarray:
    """A group stays whole, so all of it counts as the most used of its examples."""
    uses = inherited.uses(examples)
    if examples.groups is None:
        return uses
    _, group = np.unique(examples.groups, return_inverse=True)
    most = np.zeros(len(examples), int)
    np.maximum.at(most, group, uses)
    return most[group]


def originals(examples: Split) -> np.ndarray:
    """For each example, the first row that it must share a split with.

    That is one of its group, or one of which it is a plain or turned copy. Blank slices would tie
    all patients together, so copies join groups only where most groups stay apart.
    """
    _, first, copy = np.unique(hashes.of_turns(examples.images), True, True)
    if examples.groups is None:
        return first[copy]
    from scipy import sparse

    _, firsts, group = np.unique(examples.groups, True, True)
    size = len(firsts)
    links = sparse.coo_array((np.ones(len(group)), (group, group[first[copy]])), (size, size))
    joined = sparse.csgraph.connected_components(links, directed=False)[1][group]
    if 4 * np.bincount(joined).max() > max(len(joined), 8 * np.bincount(group).max()):
        return firsts[group]
    _, first, joined = np.unique(joined, True, True)
    return first[joined]


Originals = Callable[[Split], np.ndarray]


def with_copies_together(
    dataset: Dataset, name: str = "test", seed: int = 0, origins_of: Originals = originals
) -> Dataset:
    """Draws a split of ours again if it parted copies of an example."""
    held, train = dataset.splits.get(name), dataset.train
    if held is None or dataset.is_given(name):
        return dataset
    whole = Split.pooled([train, held])
    distinct, which = np.unique(origins_of(whole), return_inverse=True)
    if not np.isin(which[len(train) :], which[: len(train)]).any():
        return dataset
    share = len(held) / len(whole)
    if whole.groups is None:
        again = splitting.held_out(whole.labels[distinct], share, seed)[which]
    else:
        again = splitting.held_out(whole.labels, share, seed, which)
    origin = f"{dataset.origin(name)}, with identical and turned {dataset.noun} kept together"
    return subsets.holding_out(dataset, name, whole, again, origin) if again.any() else dataset


def _fold(
    dataset: Dataset, data: Plan, seed: int, inherited: Table, origins_of: Originals
) -> Dataset:
    """Examples that have shaped the first weights are in no fold, and every fold trains on them."""
    whole, count = dataset.pooled(), data.folds or 1
    rows = np.flatnonzero(_uses(inherited, whole) < Use.validation)
    unseen, place = whole.of_rows(rows, None), np.full(len(whole), -1)
    units = len(rows) if unseen.groups is None else unseen.group_count
    if units >= count:
        origins = origins_of(whole.take(rows))
        if unseen.groups is None:
            place[rows] = splitting.folds(unseen.labels, count, seed, None)[origins]
        else:
            place[rows] = splitting.group_folds(unseen.labels, count, seed, unseen.groups[origins])
    others = f"{len(whole) - len(rows):,} images that the model of train.init_from has seen"
    if len(np.unique(place[rows])) < count:
        what, remedy = dataset.noun if whole.groups is None else "groups", "Ask for fewer."
        if len(rows) < len(whole):
            remedy = f"The other {others} cannot be tested on. Start from a model of other data."
        raise errors.UserError(f"{units:,} {what} are too few for {count} folds. {remedy}")
    origin = f"fold {data.fold} of {count} (from 0) of all the data"
    origin += f" but the {others}" if len(rows) < len(whole) else ""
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
    if not is_seen.any() or (dataset.is_published("validation") and are_few(is_seen)):
        return dataset
    origin = f"{dataset.origin('validation')}, less {is_seen.sum():,} that are trained on"
    rest = None if is_seen.all() else split.take(np.flatnonzero(~is_seen))
    return subsets.replaced(dataset, "validation", rest, origin)


def drawn(
    dataset: Dataset,
    data: Plan,
    seed: int,
    inherited: Table | None = None,
    origins_of: Originals = originals,
) -> Dataset:
    """For a new run. `inherited` has the examples of the runs that it is fine-tuned from."""
    inherited = Table.empty() if data.score_seen or inherited is None else inherited
    fraction = data.validation_fraction
    draws = bool(data.folds or (fraction and dataset.validation is None))
    groups.refuse_leaks(dataset, draws, pools=bool(data.folds))
    if data.folds:
        fraction = fraction or subsets.validation_share(dataset)
        dataset = _fold(dataset, data, seed, inherited, origins_of)
    else:
        dataset = with_copies_together(dataset, "test", 0, origins_of)
        dataset = _as_before(dataset, "test", inherited)
    dataset = subsets.with_validation(dataset, fraction, seed)
    dataset = with_copies_together(dataset, "validation", seed, origins_of)
    dataset = _as_before(dataset, "validation", inherited)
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
        rows = np.array([*map(row_of.get, table.name[table.split == name])])
        return _chosen(dataset, whole, rows)

    return dataclasses.replace(
        dataset,
        train=split("train"),
        validation=split("validation") if "validation" in table.split else None,
        test=split("test") if "test" in table.split else dataset.test,
        origins=table.origins,
        shots=shots,
    )
