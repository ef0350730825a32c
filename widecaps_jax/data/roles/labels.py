"""From the cells of the target's columns to classes, sets of classes, or numbers.

A `separator` of None parts classes at `|`, and asks about other signs. An empty one keeps cells
whole. Where examples have several labels, an empty cell is an example with no class.
"""

import collections
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import cells, limits
from widecaps_jax.data.listing import Listing
from widecaps_jax.data.options import CLASS, NUMBER, Choice, ReadOptions, question

USUAL = "|"
_DOUBTFUL = (";", ",", "+", "space")
Labels = tuple[list[str], np.ndarray, np.ndarray]  # The names, each row's, and whether it has any.
Sets = dict[str | None, set[str] | None]  # What each distinct cell stands for. None is no label.


def class_order(name: str) -> tuple[bool, float, str]:
    """Numbers sort as numbers, before other names, which sort as text."""
    number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", name)
    return (not number, float(name) if number else 0, name)


def told_apart(names: list[str]) -> list[str]:
    """Classes that share a name, as ImageNet's two cranes do, get their numbers after it."""
    while len(times := collections.Counter(names)) < len(names):
        names = [f"{name} ({i})" if times[name] > 1 else name for i, name in enumerate(names)]
    return names


def plainest(labels: list[np.ndarray]) -> list[np.ndarray]:
    """Rows of 0 and 1 become indices, if every example of every part has just one class."""
    if all(rows.ndim == 2 and (rows.sum(1) == 1).all() for rows in labels):
        return [rows.argmax(1).astype(np.int32) for rows in labels]
    return labels


def names_for(count: int, titles: list[str]) -> list[str]:
    if len(titles) == count:
        return titles
    return [f"{titles[0] if titles else 'y'}{i if count > 1 else ''}" for i in range(count)]


def numbers_in(cell: str) -> list[float] | None:
    values = [cells.number(str(item)) for item in cells.as_list(cell) or [cell]]
    return None if None in values else values  # type: ignore[return-value]


def _refuse_thousands(texts: Collection[str], origin: str) -> None:
    if (marked := [x for x in texts if "," in x and x[0] != "["]) and all(
        re.fullmatch(r"[-+−]?[1-9]\d{0,2},\d{3}", x) for x in marked
    ):
        raise errors.UserError(
            f"In the label {marked[0]!r} in {origin}, the comma may be a decimal point or may mark "
            "thousands. Save the numbers with a point, and no mark of thousands."
        )


def numbers(found: Mapping[str, np.ndarray], listing: Listing) -> Labels:
    blocks = []
    for column in found.values():
        values = {x: numbers_in(x) for x in set(column) if x and not cells.is_missing(x)}
        _refuse_thousands(values, listing.origin)
        width = len(next(filter(None, values.values()), [0]))
        for row, cell in enumerate(column):
            if cell in values and len(values[cell] or ()) != width:
                raise errors.UserError(
                    f"With data.target=number, the label {cell.replace(cells.JOINT, ' and ')!r} in "
                    f"{listing.where(row)} must be a number. Set data.label_column."
                )
        blocks.append(np.array([values.get(cell, [np.nan] * width) for cell in column], float))
    whole = np.hstack(blocks)
    is_titled = listing.defined.get("has_header", True) and not listing.defined.get("are_arrays")
    titles = [title for title in found if is_titled and title in listing.titles]
    return names_for(whole.shape[1], titles), whole, np.isfinite(whole).all(1)


def _names_in(label: str, separator: str | None) -> set[str]:
    if separator == "" or cells.JOINT in label:
        return set(label.split(cells.JOINT)) - {""}
    if (pieces := cells.as_list(label)) is None:
        pieces = label.split(None if separator == "space" else separator or USUAL)
    return {cells.as_text(piece).strip() for piece in pieces} - {""}


def _refuse_lists(labels: Collection[str], origin: str) -> None:
    """Asks, if some other sign than the usual may part classes."""
    for sign in _DOUBTFUL:
        sets = {label: frozenset(_names_in(label, sign)) for label in sorted(labels)}
        uses = collections.Counter(name for names in sets.values() for name in names)
        lists = [x for x, own in sets.items() if len(own) > 1 and any(uses[n] > 1 for n in own)]
        alone = {name for names in sets.values() if len(names) == 1 for name in names}
        is_likely = sign != "space" or len(set(sets.values())) < len(sets)
        is_likely |= len(uses) < len(sets) and len(set(map(len, sets.values()))) > 1
        if lists and (is_likely or any(sets[label] <= alone for label in lists)):
            raise question(
                f"Labels such as {lists[0]!r} in {origin} may be lists of classes.",
                [
                    Choice({"label_separator": sign}, f"{len(uses):,} classes, several an example"),
                    Choice({"label_separator": ""}, f"{len(sets):,} classes, one an example"),
                ],
            )


def _refuse_measures(labels: Collection[str], count: int, origin: str, are_cells: bool) -> None:
    """Fractions are not classes, nor are ages: many numbers with few examples each."""
    if not labels or None in (found := list(map(cells.number, labels))):
        return
    values = np.array(found)
    are_sparse = are_cells and len(values) >= 20 and values.min() > 1 and count < 20 * len(values)
    if are_sparse or (values != values.round()).any():
        raise question(
            f"The labels in {origin} are {len(labels):,} different numbers, from {values.min():g} "
            f"to {values.max():g}.",
            [
                Choice({"target": NUMBER}, "a model that predicts the number"),
                Choice({"target": CLASS}, "a class for each"),
            ],
        )


def _present(signs: np.ndarray, options: ReadOptions, origin: str) -> np.ndarray:
    """Of 1, 0 and −1."""
    if options.minus_one_means is None and (signs < 0).any():
        raise question(
            f"{origin} marks classes with -1, which means absent in some data sets (CelebA) and "
            "uncertain in others (CheXpert).",
            [Choice({"minus_one_means": m}, f"such classes {m}") for m in ("absent", "present")],
        )
    return signs != 0 if options.minus_one_means == "present" else signs > 0


def _of_columns(
    found: Mapping[str, np.ndarray], listing: Listing, options: ReadOptions
) -> np.ndarray:
    """A column for each class, as one column of the names that are marked."""
    signs = {title: cells.signs(column) for title, column in found.items()}
    if others := [title for title, own in signs.items() if own is None]:
        raise errors.UserError(
            f"{listing.origin}: the column {others[0]!r} is not 0 or 1, so it cannot stand for one "
            "class among several columns."
        )
    present = _present(np.stack(list(signs.values()), 1), options, listing.origin)  # type: ignore[arg-type]
    titles = np.array(list(found))
    is_listed = np.any([[cell is not None for cell in x] for x in found.values()], 0)
    if options.label_separator == "" and (rows := np.flatnonzero(present.sum(1) > 1)).size:
        first, second = titles[present[rows[0]]][:2].tolist()
        raise errors.UserError(
            f"{listing.where(rows[0])} marks both {first!r} and {second!r}, but with an empty "
            "data.label_separator an example has only one class."
        )
    joined = [cells.JOINT + cells.JOINT.join(titles[row]) if row.any() else "" for row in present]
    return np.where(is_listed, np.array(joined, object), None)  # type: ignore[call-overload]


def _sets(
    column: np.ndarray, names: list[str], listing: Listing, options: ReadOptions
) -> tuple[Sets, list[str]]:
    """With `names`, cells hold their indices. Lists of 0 and 1 give as many names."""
    separator, distinct = options.label_separator, list(set(column))
    lists = {x: own for x in distinct if x and (own := cells.as_list(x)) is not None}
    lists = lists if separator != "" or listing.defined.get("are_arrays") else {}
    widths, values = set(map(len, lists.values())), {x for own in lists.values() for x in own}
    if len(widths) == 1 and (width := min(widths)) > 1 and len(names) in (0, width):
        if values <= {-1, 0, 1}:
            rows = _present(np.array(list(lists.values())), options, listing.origin)
            sets = {x: {*map(str, np.flatnonzero(row))} for x, row in zip(lists, rows, strict=True)}
            others = {x: {x} if x else None for x in distinct}
            return others | sets, names or list(map(str, range(width)))  # type: ignore[operator]
        if listing.defined.get("are_arrays"):
            raise errors.UserError(
                f"{listing.origin} gives an example several labels, so each must be 0 or 1 for its "
                "class. To predict numbers, add --config.data.target=number."
            )
    spelt = dict(zip(distinct, cells.names(distinct), strict=True))
    spelt |= {x: x for x in distinct if x == "" or (x and separator and separator in x)}
    found = {x: None if own is None else _names_in(own, separator) for x, own in spelt.items()}
    return found, names


def _indexed(sets: Sets, names: list[str], listing: Listing) -> tuple[Sets, list[str]]:
    """For cells that hold indices of the names, from 0 or from 1. −1 is no label."""
    used = {name for own in sets.values() for name in own or ()}
    if not all(re.fullmatch(r"-?\d+", name) for name in used):
        return sets, []
    first = int(
        listing.defined.get("are_arrays", 0) and "0" not in used and str(len(names)) in used
    )
    known = {str(i): name for i, name in enumerate(names, start=first)}
    if outside := sorted(used - known.keys() - {"-1"}):
        raise errors.UserError(
            f"{listing.origin} has the label {outside[0]}, but only {len(names)} class names."
        )
    return {
        x: None if own is None or "-1" in own else {known[i] for i in own}
        for x, own in sets.items()
    }, names


def _refuse_repeated_rows(column: np.ndarray, listing: Listing) -> None:
    if rows := [row for row, cell in enumerate(column) if cell and cells.JOINT in cell[1:]]:
        raise question(
            f"Several rows give {listing.where(rows[0])} different labels. If that is a mistake, "
            "mend the table.",
            [Choice({"label_separator": USUAL}, "several labels an example")],
        )


def classes(
    found: Mapping[str, np.ndarray], listing: Listing, given: np.ndarray, options: ReadOptions
) -> Labels:
    """Indices, or else 0 and 1 for every class."""
    (title, column), *more = found.items()
    are_cells, separator = title in listing.titles, options.label_separator
    if more:
        column = _of_columns(found, listing, options)
    elif not separator and len(listing.parts) == 1:
        _refuse_repeated_rows(column, listing)
    names = told_apart([*map(cells.clean, [] if more else listing.class_names.get(title, ()))])
    if are_cells:
        sets, names = _sets(column, names, listing, options)
    else:
        sets = {x: _names_in(x, separator) if x else None for x in set(column)}
    sets, names = _indexed(sets, names, listing) if names else (sets, names)
    spellings = listing.defined.get("spellings", {})
    sets = {x: own and {cells.clean(spellings.get(n, n)) for n in own} for x, own in sets.items()}
    are_several = bool(separator) or any(
        len(own) > 1 or (not own and x != "") for x, own in sets.items() if own is not None
    )
    labelled = np.array([sets[x] is not None if are_several else bool(sets[x]) for x in column])
    for rows in (given == split for split in set(given)):
        own = set().union(*(sets[x] or () for x in set(column[rows])))
        is_secret = own == {"-1"} and "-1" not in column[~rows] and not rows.all()
        labelled[rows] &= bool(own) and not is_secret
    if not names:
        names = sorted(
            set().union(*(sets[x] or () for x in set(column[labelled]))), key=class_order
        )
        if options.target is None and not are_several:
            _refuse_measures(names, labelled.sum(), listing.origin, are_cells)
        if are_cells and separator is None and not (are_several or more or listing.is_benchmark):
            _refuse_lists([] if any(x[:1] == "[" for x in sets if x) else names, listing.origin)
    return names, _encoded(column, sets, names, listing.origin, labelled), labelled


def _encoded(
    column: np.ndarray, sets: Any, names: Sequence[str], origin: str, labelled: np.ndarray
) -> np.ndarray:
    if len(names) > limits.CLASSES:
        raise errors.UserError(
            f"{origin} has {len(names):,} classes; the limit is {limits.CLASSES:,}. "
            "Is the label column the right one?"
        )
    index = {name: i for i, name in enumerate(names)}
    lists = {x: [index[name] for name in sets[x]] for x in set(column[labelled])}
    if all(len(own) == 1 for own in lists.values()):
        return np.array([lists.get(x, [0])[0] for x in column], np.int32)
    rows = np.zeros((len(column), len(names)), np.int32)
    for row, cell in zip(rows, column, strict=True):
        row[lists.get(cell, [])] = 1
    return rows
