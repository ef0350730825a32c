"""Proposes labels from tables, folders and names, and takes the one that explains the most."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from widecaps_jax import errors
from widecaps_jax.data.options import Choice, ReadOptions
from widecaps_jax.data.readers import base
from widecaps_jax.data.readers.pictures import (
    file_names,
    folders,
    label_columns,
    splits,
    table_labels,
)
from widecaps_jax.data.readers.pictures.listings import Listing

Labels = dict[str, str]  # By image, in the order of the examples.
FOLDERS, TABLE, NAMES = "image folder", "images with a label table", "images with labels in names"
_LARGE_SHARE = 0.25


class Labelling(NamedTuple):
    format: str
    labels: Labels
    notes: list[str]
    tables: Sequence[str] = ()
    titles: Sequence[str] = ()


@dataclasses.dataclass
class Evidence:
    """`images` are those that may be examples, and `unusable` those that a table lists in vain."""

    images: list[str]
    unusable: set[str]
    listings: list[Listing]
    splits: splits.Splits
    tables_give_splits: bool
    options: ReadOptions


def _agree(labels: Labels, others: Labels) -> bool:
    shared = [image for image in labels if image in others]
    return base.same_classes(
        [labels[image] for image in shared], [others[image] for image in shared]
    )


def _completed(labels: Labels, evidence: Evidence) -> tuple[Labels, list[str]]:
    """Folders give the labels of a split that no table labels."""
    covered = {evidence.splits.get(image) for image in labels}
    covered |= {"train"} if None in covered else set()
    rest = [image for image in evidence.images if evidence.splits.get(image) not in covered]
    rest = [image for image in rest if evidence.splits.get(image) or "train" not in covered]
    found = folders.proposals(folders.roots(folders.tree(rest))) if rest else []
    names = {label.lstrip("0"): label for label in labels.values()}
    for proposal in found:
        more = {
            image: names.get(label.lstrip("0"), label) for image, label in proposal.value.items()
        }
        if not set(more.values()).isdisjoint(names.values()) or (
            "train" not in covered and not proposal.is_guess
        ):
            return labels | more, [
                f"{len(more):,} images that no table labels go by their folders."
            ]
    return labels, []


def _table_proposal(
    candidate: label_columns.Candidate, evidence: Evidence
) -> base.Proposal[Labelling]:
    labels, remarks = table_labels.of(
        candidate, evidence.unusable, evidence.splits, evidence.options
    )
    labels, notes = _completed(labels, evidence)
    names = [listing.name for listing, _ in candidate.labels]
    tables = errors.listed(names, 3)
    title = errors.listed(map(repr, candidate.titles), 4)
    source = f"the {'columns' if len(candidate.titles) > 1 else 'column'} {title} of {tables}"
    if not labels:
        notes.append(f"There is no label in {source}.")
    choice = Choice(
        {"label_column": candidate.titles},
        f"{len(labels):,} images in {base.some_classes(labels.values())}",
    )
    return base.Proposal(
        Labelling(
            TABLE, labels, [f"Classes: {source}.", *remarks, *notes], names, candidate.titles
        ),
        choice,
    )


def _by_pattern(pattern: str, labels: Labels) -> Labelling:
    return Labelling(NAMES, labels, [f"Classes: from the files' paths, by the pattern {pattern}"])


def _name_proposals(evidence: Evidence) -> Iterator[base.Proposal[Labelling]]:
    training = [image for image in evidence.images if evidence.splits.get(image) in ("train", None)]
    for pattern, _ in file_names.guesses(training):
        labels = file_names.labels(evidence.images, pattern)
        gives = f"the file names' {base.some_classes(labels.values())}"
        choice = Choice({"label_pattern": pattern}, gives)
        yield base.Proposal(_by_pattern(pattern, labels), choice, is_guess=True)


def proposals(evidence: Evidence, roots: list[folders.Root]) -> list[base.Proposal[Labelling]]:
    options = evidence.options
    if options.label_pattern:
        labels = file_names.labels(evidence.images, options.label_pattern)
        if not labels:
            raise errors.UserError(
                f"data.label_pattern={options.label_pattern} matches no image's name or path, "
                f"such as {errors.listed(evidence.images, 2)}."
            )
        return [base.Proposal(_by_pattern(options.label_pattern, labels), Choice({}, ""))]
    candidates = label_columns.candidates(evidence.listings, options) if evidence.listings else []
    by_folder = [
        base.Proposal(Labelling(FOLDERS, p.value, []), p.choice, is_guess=p.is_guess)
        for p in folders.proposals(roots) if not options.label_column
    ]  # fmt: skip
    in_classes = [proposal for proposal in by_folder if not proposal.is_guess]
    if in_classes or not all(candidate.is_group for candidate in candidates):
        candidates = [candidate for candidate in candidates if not candidate.is_group]
    if len(candidates) == 1 and not in_classes:
        candidates = [candidates[0]._replace(is_alone=True)]
    by_table = _by_tables(candidates, evidence)
    is_sure = any(candidate.is_sure for candidate in candidates)
    by_name = [] if in_classes or is_sure else list(_name_proposals(evidence))
    if is_sure:
        return _weighed(by_table, in_classes, evidence)
    # No column is named as labels are. One that the folders or the names bear out is the one.
    for proposal in (*in_classes, *by_name):
        if any(_agree(proposal.value.labels, table.value.labels) for table in by_table):
            return [dataclasses.replace(proposal, is_guess=False)]
    if by_table and not in_classes:
        if len(candidates) == 1 and not candidates[0].is_group:
            return by_table
        if marks := label_columns.multi_hot_alone(candidates):
            return [_table_proposal(marks, evidence)]
        return [dataclasses.replace(p, is_guess=True) for p in (*by_table, *by_name, *by_folder)]
    return [*by_table, *by_name, *by_folder] if not in_classes else [*by_folder, *by_table]


def _by_tables(
    candidates: Sequence[label_columns.Candidate], evidence: Evidence
) -> list[base.Proposal[Labelling]]:
    """Of several columns, one that gives an image two values is not its class."""
    found = []
    for candidate in candidates:
        try:
            found.append(_table_proposal(candidate, evidence))
        except errors.UserError:
            if candidate.is_sure:
                raise
    return found


def _weighed(
    by_table: list[base.Proposal[Labelling]],
    by_folder: list[base.Proposal[Labelling]],
    evidence: Evidence,
) -> list[base.Proposal[Labelling]]:
    """Folders must explain the table, and the table must explain the images in the folders."""
    for table in by_table:
        labelled = table.value.labels
        lacking = (collections.Counter(i in labelled for i in p.value.labels) for p in by_folder)
        if not evidence.tables_give_splits and any(
            c[False] > _LARGE_SHARE * c.total() for c in lacking
        ):
            table.unexplained = frozenset(["images"])
    if not any(table.unexplained for table in by_table):
        rivals = [
            f
            for f in by_folder
            if any(_contradicts(t.value.labels, f.value.labels) for t in by_table)
        ]
        return [*by_table, *rivals]
    for folder in by_folder:
        if not any(_is_within(t.value.labels, folder.value.labels) for t in by_table):
            folder.unexplained = frozenset(["table"])
    return [*by_table, *by_folder]


def _contradicts(labels: Labels, others: Labels) -> bool:
    """Whether some image is in another of the same classes, as in a table of predictions."""
    shared = set(labels.values()) & set(others.values())
    return any(
        {x, others.get(image)} <= shared and x != others[image] for image, x in labels.items()
    )


def _is_within(labels: Labels, others: Labels) -> bool:
    return _agree(labels, others) or all(others.get(image) == x for image, x in labels.items())
