"""Gives every column of a listing its role: input, target, group, split, or none.

A role comes from the user's keys; or else from a published convention; or else from the only
reading that is possible; or else from a question. A guess may word a question, but never chooses.
"""

import collections
import dataclasses
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import naming
from widecaps_jax.data.dataset import Split, places
from widecaps_jax.data.listing import Encoded, Listing, length, taken, title_for
from widecaps_jax.data.options import MASK, NONE, ReadOptions
from widecaps_jax.data.roles import groups, inputs, splits, targets
from widecaps_jax.data.roles.columns import Columns

ORDER = ("train", "", "validation", "test")  # An empty name is no split of the data's own.


@dataclasses.dataclass
class Examples:
    """The rows that are in use, split by split.

    Attributes:
        inputs: Arrays of stored values, or examples to decode, end to end; `origins` names them.
        masks: Likewise, with `data.target=mask`.
        rows: All else that is known of them. It has no images.
        given: Each row's split, as an index of `ORDER`.
        unused: The columns that have no role.
        group_by: The column or pattern that names the groups. Empty: the user wants none.
    """

    listing: Listing
    inputs: list[np.ndarray | Encoded]
    origins: list[str]
    masks: list[np.ndarray | Encoded]
    rows: Split
    given: np.ndarray
    names: list[str]
    unused: tuple[str, ...]
    group_by: str | None

    def of_split(self, kind: int) -> "Examples":
        """Only those of the last split. No piece lies in two."""
        first = int(np.searchsorted(self.given, kind))
        skipped = int(np.searchsorted(np.cumsum([0, *map(length, self.inputs)]), first))
        return dataclasses.replace(
            self,
            inputs=self.inputs[skipped:],
            origins=self.origins[skipped:],
            masks=self.masks[skipped:],
            rows=self.rows.of_rows(slice(first, None), None),
            given=self.given[first:],
        )


def _pieces(
    listing: Listing, columns: list[Any], rows: np.ndarray, kinds: np.ndarray
) -> list[tuple[str, Any]]:
    """These rows of a column, which is given for each part, as runs of one part and split each."""
    owners = np.searchsorted(listing.starts, rows, "right") - 1
    cuts = np.flatnonzero((np.diff(owners) != 0) | (np.diff(kinds) != 0)) + 1
    found = []
    for run, owner in zip(np.split(rows, cuts), owners[[0, *cuts]].tolist(), strict=True):
        origin = listing.parts[owner].origin
        if columns[owner] is None:
            raise errors.UserError(f"{origin} lacks columns that the other files have.")
        found.append((origin, taken(columns[owner], run - listing.starts[owner])))
    return found


def _in_use(
    listing: Listing, labelled: np.ndarray, given: np.ndarray, keeps_splits: bool
) -> np.ndarray:
    """Rows that have a label, and a split if others do. Notes the rest."""
    for part in listing.parts:
        if not len(part):
            raise errors.UserError(f"{part.origin} has no examples.")
    is_outside = (given == "") & ("train" in given[labelled] and keeps_splits)
    for what, rows in (
        ("examples without a label", ~labelled),
        ("examples that are part of no split", labelled & is_outside),
    ):
        listing.ignore(what, list(map(listing.where, np.flatnonzero(rows).tolist())))
    if not (kept := labelled & ~is_outside).any():
        raise errors.UserError(" ".join([f"{listing.origin} has no labels.", *listing.notes]))
    return np.flatnonzero(kept)


def assign(listing: Listing, options: ReadOptions) -> Examples:
    """Adds to `listing.notes` where each role comes from, and what has none."""
    columns = Columns(listing, options)
    values = inputs.choose(columns)
    given, folders = splits.choose(columns)
    masks, names = list[Any](), list[str]()
    labels, labelled = np.zeros(len(listing), np.int32), np.ones(len(listing), bool)
    if options.target == MASK:
        masks = targets.masks(columns)
    else:
        options.refuse(("mask_values", "unlabelled"), "data without masks")
    if options.target not in (MASK, NONE):
        names, labels, labelled = targets.labels(columns, given, folders)
    rows = _in_use(listing, labelled, given, not options.pool_splits)
    # One split alone is all the data, unless a model is to be scored on it.
    is_divided = not options.pool_splits and (len({*given[rows]}) > 1 or options.rank)
    kinds = np.array([ORDER.index(name if is_divided else "") for name in given[rows]])
    rows, kinds = rows[np.argsort(kinds, kind="stable")], np.sort(kinds)

    cells = {title: listing.texts(title)[rows] for title in columns.described}
    cells = {title: np.where(own.astype(bool), own, "") for title, own in cells.items()}
    whole = Split(None, labels[rows], None if listing.files is None else listing.files[rows], cells)
    if listing.files is None:
        sizes = collections.Counter(kinds.tolist()).items()
        ids = np.concatenate([places(ORDER[kind], size) for kind, size in sizes])
        whole = dataclasses.replace(whole, ids=ids)
    whole, group_by = groups.assigned(whole, options.group_by, options.target, bool(options.rank))
    columns.take(*filter(None, [title_for(group_by or "", cells)]))
    listing.ignore("columns", columns.free)
    origins, pieces = zip(*_pieces(listing, values, rows, kinds), strict=True)
    masks = [piece for _, piece in _pieces(listing, masks, rows, kinds)] if masks else []
    unread_labels = columns.called(naming.LABELS) if options.target == NONE else []
    unused = tuple(x for x in columns.free if x in cells and x not in unread_labels)
    return Examples(listing, [*pieces], [*origins], masks, whole, kinds, names, unused, group_by)
