"""Which images belong together, as one patient's do, and must stay in one split."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Sequence

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data.dataset import Dataset, Split
from widecaps_jax.data.readers import columns


def by_pattern(paths: Sequence[str], pattern: str) -> list[str | None]:
    """Its first group in each path; or in each file's own name, if more of those match."""
    search = re.compile(pattern).search
    readings = (
        [(match := search(text)) and (match[1] or None) for text in texts]
        for texts in (paths, (path.rpartition("/")[2] for path in paths))
    )
    whole = next(readings)
    return min(whole, next(readings), key=lambda r: r.count(None)) if None in whole else whole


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
        return by_pattern(list(split.files), group_by)
    known = f"Its columns are {errors.listed(header, 20)}." if header else "It has no columns."
    other = (
        "Its images are not files, so no pattern applies."
        if split.files is None
        else f"A pattern for paths such as {split.files[0]} needs parentheses around the group."
    )
    raise columns.NoColumnError(
        f"data.group_by: the data has no column {group_by!r}. {known} {other}"
    )


def grouped(split: Split, group_by: str | None) -> Split:
    if not group_by:
        return split
    cells = _cells(split, group_by)
    if lacking := [name for name, cell in zip(split.names, cells, strict=True) if cell is None]:
        raise errors.UserError(
            f"data.group_by={group_by} gives no group to {len(lacking):,} of {len(cells):,} "
            f"images: {errors.listed(lacking)}. Give each one a group, of its own if need be, or "
            "leave them out."
        )
    return dataclasses.replace(split, groups=np.array(cells, object))


def regrouped(dataset: Dataset, group_by: str | None) -> Dataset:
    """For data that was read without `group_by`. Groups that came with it need no column."""
    if not group_by or group_by == dataset.group_by:
        return dataset
    try:
        splits = {name: grouped(split, group_by) for name, split in dataset.splits.items()}
    except columns.NoColumnError:
        if dataset.train.groups is None or dataset.group_by:
            raise
        return dataset
    return dataclasses.replace(dataset, group_by=group_by, **splits)  # type: ignore[arg-type]


def refuse_shared(dataset: Dataset) -> None:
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
