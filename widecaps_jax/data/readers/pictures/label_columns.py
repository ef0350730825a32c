"""Which columns of the tables could hold the classes."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from widecaps_jax.data import naming
from widecaps_jax.data.options import NUMBER, ReadOptions
from widecaps_jax.data.readers import columns
from widecaps_jax.data.readers.pictures.listings import Listing

_MEASURES = re.compile(
    r"(roi|b?box|bounding(box)?|center|centre)?([xywh]|left|top|right|bottom)(min|max|\d|center)?"
    r"|(image|img|original)?(width|height|size)"
)
_GROUPS = {"patient", "subject", "lesion", "case", "study", "slide", "group", "fold", "session"}
_TRAITS = {"sex", "gender", "site", "fold", "view"}
Cells = list[str | None]


class Candidate(NamedTuple):
    """The columns' titles, and the label of each row of each table that has them.

    It is sure if its name says so, or the user, or if the table holds nothing else. It is alone
    if neither another column nor the folders could give the classes.
    """

    titles: tuple[str, ...]
    labels: list[tuple[Listing, Cells]]
    is_sure: bool
    is_group: bool = False
    is_alone: bool = False
    is_multi_hot: bool = False


def _read(listing: Listing, chosen: Sequence[int], options: ReadOptions) -> Cells:
    if len(chosen) == 1:
        return columns.classes(listing.column(chosen[0]), options.label_separator)
    titles, cells = [listing.title(c) for c in chosen], [listing.column(c) for c in chosen]
    return columns.marked(titles, cells, listing.lines, listing.path, options)


def _candidate(
    alike: Sequence[Listing], chosen: Sequence[int], is_sure: bool, options: ReadOptions
) -> Candidate:
    titles = tuple(map(alike[0].title, chosen))
    is_group = bool(_GROUPS.intersection(naming.words(titles[0].replace("ID", "_id"))))
    is_sure = is_sure and not alike[0].is_indirect
    return Candidate(
        titles, [(t, _read(t, chosen, options)) for t in alike], is_sure, is_group and not is_sure
    )


def _box(cells: dict[int, list[str]]) -> list[int]:
    """The last four columns, if they are a box's corners."""
    last = sorted(cells)[-4:]
    if len(last) < 4 or not all(cell.isdecimal() for c in last for cell in cells[c]):
        return []
    rows = list(zip(*(map(int, cells[c]) for c in last), strict=True))
    is_box = sum(x0 < x1 and y0 < y1 for x0, y0, x1, y1 in rows) > 0.9 * len(rows)
    return last if is_box else []


def _one_hot(cells: dict[int, list[str]]) -> tuple[list[int], bool]:
    """The longest run of columns with a single 1 in nearly every row, and whether all have one."""
    marks = {c: marked for c, column in cells.items() if (marked := columns.marks(column))}
    order, best, is_whole = list(marks), list[int](), False
    for start in range(len(order) - 1):
        counts = [0] * len(marks[order[start]])
        for end, column in enumerate(order[start:], start + 1):
            counts = [count + mark for count, mark in zip(counts, marks[column], strict=True)]
            if max(counts) > 1:
                break
            if sum(counts) >= 0.8 * len(counts) and end - start > max(len(best), 1):
                best, is_whole = order[start:end], all(counts)
    return best, is_whole


def _multi_hot(cells: dict[int, list[str]], header: Sequence[str]) -> list[int]:
    """The columns of marks, if some row has several. A patient's sex is not a class."""
    signs = {c: own for c, column in cells.items() if (own := columns.signs(column))}
    signs = {c: own for c, own in signs.items() if not _TRAITS & set(naming.words(header[c]))}
    return list(signs) if any(row.count(1) > 1 for row in zip(*signs.values(), strict=True)) else []


def _may_be_classes(cells: list[str]) -> bool:
    labels = list(filter(None, columns.labels(cells)))
    distinct = set(labels)
    are_fractions = all(re.fullmatch(r"-?[\d.,]+", x) for x in distinct) and any(
        "." in x for x in distinct
    )
    is_measure = are_fractions and len(distinct) > 10
    return len(distinct) > 1 and not is_measure and (len(labels) < 4 or len(distinct) < len(labels))


def _are_numbers(cells: list[str]) -> bool:
    distinct = set(filter(None, columns.labels(cells)))
    return len(distinct) > 1 and all(map(columns.NUMBER.fullmatch, distinct))


def _once_a_line(alike: list[Listing], column: int) -> list[str]:
    """A line that names a folder is a row for each of its images."""
    lines = (dict(zip(t.lines, t.column(column), strict=True)) for t in alike)
    return [cell for cells in lines for cell in cells.values()]


def _of_alike(alike: list[Listing], options: ReadOptions) -> Iterator[Candidate]:
    """For tables with the same columns."""
    first = alike[0]
    others = [c for c in range(first.width) if c not in (first.file, first.split)]
    others = [c for c in others if not columns.is_called(first.title(c), options.group_by)]
    cells = {c: [cell for listing in alike for cell in listing.column(c)] for c in others}
    if named := columns.named_rivals(first.header, cells):
        yield from (_candidate(alike, [c], True, options) for c in named)
        return
    names = {c: columns.plain(first.header[c]) if c < len(first.header) else "?" for c in others}
    cells = {c: cells[c] for c in others if any(cells[c]) and names[c] not in columns.INDEXES}
    for column in (
        [c for c in cells if _MEASURES.fullmatch(names[c])] if first.header else _box(cells)
    ):
        del cells[column]
    if options.target == NUMBER:
        for column in filter(lambda c: _are_numbers(cells[c]), cells):
            yield _candidate(alike, [column], False, options)
        return
    hot, is_whole = _one_hot(cells) if first.header else ([], False)
    plain = [
        c for c in cells if not (is_whole and c in hot) and _may_be_classes(_once_a_line(alike, c))
    ]
    if hot:
        yield _candidate(alike, hot, not plain, options)
    if first.header and options.label_separator != "" and (many := _multi_hot(cells, first.header)):
        is_clear = not is_whole and all(columns.marks(cells[c]) for c in many)
        # Beside other columns it is only offered, so what -1 means can be asked later.
        lenient = dataclasses.replace(options, minus_one_means="absent") if plain else options
        yield _candidate(alike, many, False, lenient)._replace(
            is_group=False, is_multi_hot=is_clear
        )
    for column in plain:
        yield _candidate(alike, [column], not first.header and len(plain) == 1, options)


def _asked_for(listings: Sequence[Listing], options: ReadOptions) -> Candidate:
    names, found, lacking = options.label_column, [], []
    numbered = [t for t in listings if not t.header and t.width > 1 + (t.split is not None)]
    for listing in numbered if numbered and names[0].isdecimal() else listings:
        try:
            chosen = columns.find_labels(listing.header, listing.width, names, listing.path)
            found.append((listing, _read(listing, chosen, options)))
        except columns.NoColumnError as error:
            lacking.append(error)
    if not found:
        raise lacking[0]
    return Candidate(names, found, True)


def multi_hot_alone(found: Sequence[Candidate]) -> Candidate | None:
    """Columns of marks, if no other column could hold the classes."""
    titles = {title for candidate in found for title in candidate.titles}
    return next((c for c in found if c.is_multi_hot and set(c.titles) == titles), None)


def _rows(candidate: Candidate) -> int:
    return sum(len(cells) for _, cells in candidate.labels)


def _beside(candidate: Candidate, unsure: Sequence[Candidate]) -> Candidate:
    """Where another table could hold the classes, one with no header or few rows is not sure to."""
    has_header = bool(candidate.labels[0][0].header)
    is_outweighed = any(not has_header or _rows(other) > 4 * _rows(candidate) for other in unsure)
    return candidate._replace(is_sure=candidate.is_sure and not is_outweighed)


def candidates(listings: Sequence[Listing], options: ReadOptions) -> list[Candidate]:
    """Where some are sure, only those. Tables that are each sure of one are read together."""
    if options.label_column:
        return [_asked_for(listings, options)]
    alike = collections.defaultdict(list)
    for listing in listings:
        alike[(*listing.header, listing.width, listing.file, listing.split)].append(listing)
    found = [list(_of_alike(group, options)) for group in alike.values()]
    unsure = [candidate for group in found for candidate in group if not candidate.is_sure]
    found = [[_beside(candidate, unsure) for candidate in group] for group in found]
    sure = [own for group in found if (own := [c for c in group if c.is_sure])]
    if sure and all(len(own) == 1 for own in sure):
        return [Candidate(sure[0][0].titles, [pair for [own] in sure for pair in own.labels], True)]
    merged: dict[tuple[str, ...], Candidate] = {}
    for candidate in (candidate for own in sure or found for candidate in own):
        merged.setdefault(candidate.titles, candidate._replace(labels=[])).labels.extend(
            candidate.labels
        )
    return sorted(merged.values(), key=lambda c: (-_rows(c), "label" not in c.titles[0].lower()))
