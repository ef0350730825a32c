"""Completes the listings: the tables that join them, and each row's split and image."""

import contextlib
import posixpath
from collections.abc import Sequence
from pathlib import Path

from widecaps_jax import errors
from widecaps_jax.data import naming
from widecaps_jax.data.options import Choice, ReadOptions, glob_for, question
from widecaps_jax.data.readers import columns
from widecaps_jax.data.readers.pictures import listings, table_files
from widecaps_jax.data.readers.pictures.listings import Listing
from widecaps_jax.data.readers.pictures.lookup import Lookup
from widecaps_jax.data.source import Source

_ROWS_ABOVE = 5  # A title, a header, units.


def _join(
    source: Source, listing: Listing, path: Path, lookup: Lookup, options: ReadOptions
) -> None:
    """Adds the columns of a table that has a row for each id in the listing's first column."""
    keys = listing.column(0)
    rows = [
        cells
        for _, cells in table_files.rows(source, path, lookup, options, len(keys) + _ROWS_ABOVE + 1)
    ]
    by_key = {cells[0]: cells[1:] for cells in rows}
    if not len(keys) <= len(rows) <= len(keys) + _ROWS_ABOVE or not by_key.keys() >= set(keys):
        return
    width = max(len(by_key[key]) for key in keys)
    titles = listings.header_in(rows[: len(rows) - len(keys)], width + 1)[1 : width + 1]
    if not titles and width != 1:
        return
    listing.header = [*map(listing.title, range(listing.width)), *(titles or [path.stem])]
    for key, cells in zip(keys, listing.rows, strict=True):
        cells += [*by_key[key], *[""] * width][:width]
    listing.joined.append(source.names[path])


def _title(listing: Listing, column: int) -> str:
    """With no header, a table's name may say that its one further column holds the splits."""
    name = listing.path.stem
    is_of_splits = "partition" in naming.words(name) or {"train", "test"} <= naming.splits_in(name)
    return (
        name
        if is_of_splits and not listing.header and listing.width == 2
        else listing.title(column)
    )


def _place(source: Source, listing: Listing, lookup: Lookup, options: ReadOptions) -> None:
    """Finds each row's split, if a column gives it, and its image."""
    titles = [_title(listing, c) for c in range(listing.width)]
    others = [[] if c == listing.file else listing.column(c) for c in range(listing.width)]
    listing.splits = [None] * len(listing.rows)
    with contextlib.suppress(columns.NoColumnError):  # Another table may have it.
        listing.split = columns.split_column(titles, others, options, listing.path)
    if (found := listing.split) is not None:
        listing.splits = columns.splits(titles[found], others[found], listing.lines, listing.path)
    folder, own_split = listing.name[: listing.name.rfind("/") + 1], source.split_of(listing.path)
    for line, cells, split in zip(listing.lines, listing.rows, listing.splits, strict=True):
        name = cells[listing.file]
        matches = lookup.find(name, folder, split or own_split, cells)
        if len(matches) > 1 and lookup.are_examples(matches):
            raise _which_image(f"{listing.path} line {line}: {name!r}", matches, options)
        listing.images.append(matches[0] if matches else name)  # Decoding names the missing ones.


def _which_image(where: str, matches: Sequence[str], options: ReadOptions) -> errors.UserError:
    shared = len(posixpath.commonpath(matches).split("/")) if posixpath.commonpath(matches) else 0
    globs = [glob_for("/".join(match.split("/")[: shared + 1])) for match in matches]
    if len({posixpath.dirname(match) for match in matches}) == 1:
        globs = ["*" + posixpath.splitext(match)[1] for match in matches]
    choices = [
        Choice(
            {"exclude": (*options.exclude, *dict.fromkeys(g for g in globs if g != glob))}, match
        )
        for glob, match in zip(globs[:4], matches, strict=False)
    ]
    return question(f"{where} could be {matches[0]} or {matches[1]}.", choices)


def find(source: Source, lookup: Lookup, options: ReadOptions) -> list[Listing]:
    found = list(listings.all_in(source, lookup, options))
    others = set(table_files.possible(source)) - {listing.path for listing in found}
    for listing in found:
        if listing.file and len(set(listing.column(0))) == len(listing.rows):
            for path in sorted(path for path in others if path.parent == listing.path.parent):
                _join(source, listing, path, lookup, options)
        _place(source, listing, lookup, options)
    if options.split_column and found and all(listing.split is None for listing in found):
        columns.find(found[0].header, 0, options.split_column, "split_column", found[0].path)
    return found
