"""Tables that name images: where the header is, and which rows and column name them."""

import collections
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from widecaps_jax import errors
from widecaps_jax.data import naming, tables
from widecaps_jax.data.options import Choice, ReadOptions, question
from widecaps_jax.data.readers import columns
from widecaps_jax.data.readers.pictures import table_files
from widecaps_jax.data.readers.pictures.lookup import Lookup, has_suffix
from widecaps_jax.data.source import Source

_SAMPLE_ROWS, _FEWEST_FOLDERS = 200, 4
_FILE_WORDS = {"file", "filename", "filepath", "fname", "path", "image", "img", "name"}


@dataclasses.dataclass
class Listing:
    """A table's rows that name images. `images` and `splits` have an item for each row."""

    name: str
    path: Path
    header: list[str]
    file: int
    lines: list[int]
    rows: list[list[str]]
    remarks: list[int]
    is_indirect: bool = False  # It names their folders, or was not written as a table.
    split: int | None = None
    joined: list[str] = dataclasses.field(default_factory=list)  # Tables that added columns.
    images: list[str] = dataclasses.field(default_factory=list)
    splits: list[str | None] = dataclasses.field(default_factory=list)

    @property
    def width(self) -> int:
        return len(self.rows[0])

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def title(self, index: int) -> str:
        """What `data.label_column` calls a column."""
        name = self.header[index] if index < len(self.header) else ""
        return name if name and self.header.count(name) == 1 else str(index + 1)


def header_in(above: list[list[str]], width: int) -> list[str]:
    """Of the rows above the first image, the one that is neither a title nor a row of units."""

    def score(row: list[str]) -> tuple[bool, int]:
        known = {*columns.LABELS, *columns.SPLITS, *_FILE_WORDS}
        return any(columns.plain(cell) in known for cell in row), len(set(row) - {""})

    best = max((row for row in above if len(row) >= width), key=score, default=[])
    return best if score(best)[0] or score(best)[1] >= min(max(width, 1), 2) else []


def _file_column(
    path: Path, rows: list[tables.Row], lookup: Lookup, given: str | None
) -> int | None:
    named = collections.defaultdict(set)
    for _, cells in rows:
        for column, cell in enumerate(cells):
            if lookup.knows(cell) or (has_suffix(cell) and lookup.find(cell, "", None, ())):
                named[column].add(cell)
    if not named:
        return None
    # Row numbers and classes can look like the names of numbered images, so other names win.
    scores = {c: (not all(map(str.isdecimal, cells)), len(cells)) for c, cells in named.items()}
    best = [column for column in sorted(named) if scores[column] == max(scores.values())]
    first = next(
        i
        for i, (_, cells) in enumerate(rows)
        if any(map(lookup.knows, cells)) or any(map(has_suffix, cells))
    )
    header = header_in([cells for _, cells in rows[:first]], best[0] + 1)
    if given:
        return columns.find(header, len(rows[first][1]), given, "file_column", path)
    sample = rows[first][1]
    meant = {c: lookup.find(sample[c], "", None, ()) for c in best if c < len(sample)}
    others = [
        c for c, found in meant.items() if lookup.are_examples(found) and has_suffix(sample[c])
    ]
    if len({meant[c][0] for c in others}) > 1:
        raise question(
            f"{path} has several columns that name images.",
            [
                Choice({"file_column": header[c] if c < len(header) else str(c + 1)}, sample[c])
                for c in others
            ],
        )
    by_name = [c for c in best if c < len(header) and _FILE_WORDS & set(naming.words(header[c]))]
    return (others or by_name or best)[0]


def _by_image(rows: list[tables.Row], lookup: Lookup) -> list[tables.Row]:
    """A table of folders, such as one a patient, as a table of their images. Else nothing."""
    named = collections.defaultdict(set)
    for _, cells in rows[:_SAMPLE_ROWS]:
        for column in (c for c, cell in enumerate(cells) if lookup.in_folder(cell)):
            named[column].add(cells[column])
    column = max(named, key=lambda c: len(named[c]), default=0)
    if len(named[column]) < max(len(rows[:_SAMPLE_ROWS]) / 2, _FEWEST_FOLDERS):
        return []
    return [
        (line, [*cells[:column], image, *cells[column + 1 :]])
        for line, cells in rows
        if len(cells) > column
        for image in lookup.in_folder(cells[column]) or [cells[column]] * (line <= rows[1][0])
    ]


def _is_about_something_else(listing: Listing, lookup: Lookup, images: int) -> bool:
    """A list of classes, or of epochs, has numbers that numbered images have too."""
    names = listing.column(listing.file)
    if not all(map(str.isdecimal, names)):
        return False
    title = set(naming.words(listing.title(listing.file)))
    if columns.named_labels(listing.header) or title & {*_FILE_WORDS, "id"}:
        return False
    is_ambiguous = (
        len(lookup.find(names[0], "", naming.split_on(listing.name), listing.rows[0])) > 1
    )
    return 5 * len(set(names)) < images or is_ambiguous


def _listing(source: Source, path: Path, lookup: Lookup, options: ReadOptions) -> Listing | None:
    """None if the file does not list these images."""
    rows = table_files.rows(source, path, lookup, options, _SAMPLE_ROWS)
    cells = [cell for _, row in rows for cell in row]
    names_images = any(map(has_suffix, cells)) or any(map(lookup.knows, cells))
    if not names_images and not any(map(lookup.in_folder, cells)):
        return None
    rows = table_files.rows(source, path, lookup, options) if len(rows) == _SAMPLE_ROWS else rows
    if any(map(has_suffix, cells)) and "".join(rows[0][1]).isdecimal():  # A count, and no id.
        rows = rows[len(list(filter(None, rows[0][1]))) == 1 :]
    by_image = [] if any(map(has_suffix, cells)) else _by_image(rows, lookup)
    of_folders = bool(by_image) and len(by_image) > len(rows)
    rows = by_image if of_folders else rows
    # A download may hold only some of the images, and not the first.
    sample = rows[:_SAMPLE_ROWS] + rows[_SAMPLE_ROWS :: len(rows) // _SAMPLE_ROWS + 1]
    if (file := _file_column(path, sample, lookup, options.file_column)) is None:
        return None

    def name_in(cells: list[str]) -> str:
        return cells[file] if file < len(cells) else ""

    named = {name for _, c in sample if lookup.knows(name := name_in(c)) or has_suffix(name)}
    if not named or 4 * len(named) < len({name_in(cells) for _, cells in sample}) - 8:
        return None
    first = next(i for i, (_, cells) in enumerate(rows) if name_in(cells) in named)
    header = header_in([cells for _, cells in rows[:first]], file + 1)
    is_short = file == 0 and all(len(cells) == len(header) + 1 for _, cells in rows[first:])
    if header and is_short and not {*_FILE_WORDS, "id"} & set(naming.words(header[0])):
        header.insert(0, "")  # As R writes it, with no title over the rows' names.
    with_suffix, with_digit = all(map(has_suffix, named)), all(re.search(r"\d", n) for n in named)
    listing = Listing(source.names[path], path, header, file, [], [], [])
    listing.is_indirect = of_folders or not tables.may_be_text(source.heads[path])
    is_below_header = not header
    for i, (line, cells) in enumerate(rows):
        if cells == header or not (is_below_header or i >= first):
            is_below_header |= cells == header
            continue
        name = name_in(cells)
        is_like_others = not with_suffix and (not with_digit or re.search(r"\d", name))
        is_missing = (
            is_like_others and (header or i >= first) and name and sum(map(bool, cells)) > 1
        )
        if not (has_suffix(name) or lookup.knows(name) or is_missing):
            listing.remarks.append(line)
        elif header and any(cells[len(header) :]):
            raise errors.UserError(
                f"{path} line {line} has more cells than the header. Quote its text."
            )
        else:
            listing.lines.append(line)
            listing.rows.append(cells)
    width = max(len(header), *map(len, listing.rows))
    for cells in listing.rows:
        cells += [""] * (width - len(cells))
    return None if _is_about_something_else(listing, lookup, len(source.images)) else listing


def all_in(source: Source, lookup: Lookup, options: ReadOptions) -> Iterator[Listing]:
    lacking, any_found = None, False
    for path in [*table_files.possible(source), *table_files.in_matlab(source)]:
        try:
            if listing := _listing(source, path, lookup, options):
                any_found = True
                yield listing
        except columns.NoColumnError as error:
            lacking = error
    if lacking and not any_found:
        raise lacking


def any_in(source: Source, options: ReadOptions) -> bool:
    return any(all_in(source, Lookup(source, set(source.images)), options))
