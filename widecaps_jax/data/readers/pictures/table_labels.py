"""Each image's label, from all the rows that name it."""

import collections
from collections.abc import Collection

from widecaps_jax import errors
from widecaps_jax.data import label_sets
from widecaps_jax.data.options import Choice, ReadOptions, question
from widecaps_jax.data.readers.pictures import splits
from widecaps_jax.data.readers.pictures.label_columns import Candidate, Cells
from widecaps_jax.data.readers.pictures.listings import Listing

_SLIPS = 0.05  # Fewer images than this with rows that differ are mistakes, and not the layout.


def _by_image(listing: Listing, cells: Cells, unusable: Collection[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = collections.defaultdict(list)
    for image, label in zip(listing.images, cells, strict=True):
        if label is not None and image not in unusable and label not in found[image]:
            if found[image] == [""]:
                del found[image]  # An image takes its place by its first label.
            found[image].append(label)
    return found if any(cells) else {}


def _repeats(
    candidate: Candidate, tables: list[dict[str, list[str]]], separator: str | None
) -> int:
    """How many images have rows with different labels, if that is how the table lists them."""
    repeated = [
        (listing, image, labels)
        for (listing, _), table in zip(candidate.labels, tables, strict=True)
        for image, own in table.items()
        if len(labels := list(filter(None, own))) > 1
    ]
    if not repeated:
        return 0
    is_usual = len(repeated) >= max(2, _SLIPS * sum(map(len, tables)))
    may_list = separator != "" and (candidate.is_sure or candidate.is_alone)
    if may_list and (separator or is_usual):
        return len(repeated)
    listing, image, labels = repeated[0]
    raise question(
        f"{listing.path} labels {image} both {labels[0]!r} and {labels[1]!r}.",
        [Choice({"label_separator": label_sets.USUAL}, "several labels an image")],
    )


def _one_label(own: list[str], are_several: bool, separator: str | None) -> str | None:
    if not are_several:
        return next(filter(None, own), None)
    if len(own) == 1 and own[0].startswith("["):  # It may be a mark for every class.
        return own[0]
    return label_sets.joined(n for x in own for n in label_sets.names_in(x, separator) if n)


def of(
    candidate: Candidate, unusable: Collection[str], split_of: splits.Splits, options: ReadOptions
) -> tuple[dict[str, str], list[str]]:
    """The labels, and notes on them."""
    separator = options.label_separator
    tables = [_by_image(listing, cells, unusable) for listing, cells in candidate.labels]
    repeats = _repeats(candidate, tables, separator)
    cells = (cell for _, cells in candidate.labels for cell in cells)
    are_several = bool(repeats) or label_sets.are_several(cells, separator)
    labels: dict[str, str] = {}
    given_by: dict[str, Listing] = {}
    for (listing, _), table in zip(candidate.labels, tables, strict=True):
        for image, own in table.items():
            if (label := _one_label(own, are_several, separator)) is None:
                continue
            first = given_by.setdefault(image, listing)
            if labels.setdefault(image, label) != label:
                both = (
                    errors.listed(map(repr, sorted(label_sets.names_in(x, ""))), separator="+")
                    for x in (labels[image], label)
                )
                raise splits.which_tables(
                    f"{first.path} and {listing.path} label {image} both {' and '.join(both)}.",
                    [table for table, _ in candidate.labels],
                    options,
                )
    if not are_several:  # Unless training has such a class, -1 marks an image as unlabelled.
        trained = {label for i, label in labels.items() if split_of.get(i) in ("train", None)}
        return {i: x for i, x in labels.items() if x != "-1" or x in trained or not trained}, []
    labelled = {split_of.get(image) for image, label in labels.items() if label}
    notes = [f"{repeats:,} images have several rows, and get all their labels."] * bool(repeats)
    notes += ["An empty cell says that a class is absent."] * any(
        "" in listing.column(column)
        for listing, _ in candidate.labels
        for column in range(listing.width)
        if listing.title(column) in candidate.titles
    )
    return {image: x for image, x in labels.items() if split_of.get(image) in labelled}, notes
