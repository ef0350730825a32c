"""Which images belong together, as one patient's do, and must stay in one split."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Sequence

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import kinship
from widecaps_jax.data.dataset import Dataset, Split
from widecaps_jax.data.readers import columns


def _cells(split: Split, group_by: str) -> list[str | None]:
    header = list(split.columns)
    if group_by in header or not ("(" in group_by or group_by.isdecimal()):
        with contextlib.suppress(columns.NoColumnError):
            title = header[columns.find(header, 0, group_by, "group_by", "")]
            return columns.labels(map(str, split.columns[title]))
    try:
        is_pattern = re.compile(group_by).groups > 0
    except re.error as error:
        raise errors.UserError(
            f"data.group_by={group_by} is no column, and no regular expression: {error}."
        ) from None
    if is_pattern and split.files is not None:
        return kinship.by_pattern(list(split.files), group_by)
    known = f"Its columns are {errors.listed(header, 20)}." if header else "It has no columns."
    other = (
        "Its images are not files, so no pattern applies."
        if split.files is None
        else f"A pattern for paths such as {split.files[0]} needs parentheses around the group."
    )
    raise columns.NoColumnError(
        f"data.group_by: the data has no column {group_by!r}. {known} {other}"
    )


def _with_groups(split: Split, cells: Sequence[str | None]) -> Split:
    """`P007` and `p007` are one. An example with no cell is a group by itself."""
    spellings: dict[str, str] = {}
    groups = [
        spellings.setdefault(cell.casefold(), cell) if cell else f"{name} alone"
        for cell, name in zip(cells, split.names, strict=True)
    ]
    return dataclasses.replace(split, groups=np.array(groups, object))


def grouped(split: Split, group_by: str | None) -> tuple[Split, str | None]:
    """With its groups; and without `group_by`, where the data shows them, if it does."""
    if group_by is None and (found := kinship.find(split)):
        return _with_groups(split, found.cells), found.source
    if not group_by:
        return split, None
    cells = _cells(split, group_by)
    if lacking := [name for name, cell in zip(split.names, cells, strict=True) if cell is None]:
        raise errors.UserError(
            f"data.group_by={group_by} gives no group to {len(lacking):,} of {len(cells):,} "
            f"images: {errors.listed(lacking)}. Give each one a group, of its own if need be, or "
            "leave them out."
        )
    return _with_groups(split, cells), None


def _with_all(dataset: Dataset, groups: np.ndarray | None) -> Dataset:
    """`groups` are those of all splits, end to end."""
    ends = np.cumsum([0, *map(len, dataset.splits.values())])
    splits = {
        name: dataclasses.replace(split, groups=None if groups is None else groups[start:end])
        for (name, split), start, end in zip(dataset.splits.items(), ends, ends[1:], strict=False)
    }
    return dataclasses.replace(dataset, **splits)  # type: ignore[arg-type]


def regrouped(dataset: Dataset, group_by: str | None) -> Dataset:
    """For data that was not read with this `group_by`. Groups that came with it need no column."""
    if group_by == "" and dataset.found_groups:
        return dataclasses.replace(_with_all(dataset, None), found_groups=None)
    has_groups = dataset.train.groups is not None
    is_settled = (
        has_groups or dataset.stock if group_by is None else group_by in ("", dataset.group_by)
    )
    if is_settled:
        return dataset
    try:
        whole, found = grouped(dataset.pooled(), group_by)
    except columns.NoColumnError:
        if not has_groups or dataset.group_by or dataset.found_groups:
            raise
        return dataset
    return dataclasses.replace(
        _with_all(dataset, whole.groups), group_by=group_by, found_groups=found
    )


def refuse_shared(dataset: Dataset) -> None:
    """Groups that were only found leave the data's own splits as they are, and are counted."""
    if dataset.found_groups:
        return
    groups = {name: set(s.groups) for name, s in dataset.splits.items() if s.groups is not None}
    for first, second in itertools.combinations(groups, 2):
        if shared := sorted(groups[first] & groups[second]):
            raise errors.UserError(
                f"The data's {first} and {second} splits share {len(shared):,} of its groups "
                f"({errors.listed(shared)}), which flatters every score. Add "
                "--config.data.folds=5 to pool the splits and divide them again by group, or "
                "leave those groups out of one split. In Python, load_dataset needs group_by too."
            )


def too_few(split: Split, purpose: str, remedy: str) -> errors.UserError:
    names = sorted(set(() if split.groups is None else split.groups))
    return errors.UserError(
        f"{len(names):,} group{'s' * (len(names) != 1)} ({errors.listed(names)}) cannot give "
        f"{purpose} and leave every class something to train on. Group more finely{remedy}."
    )
