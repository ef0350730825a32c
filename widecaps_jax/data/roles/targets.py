"""Which column holds what is to be predicted."""

import glob
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import cells, naming
from widecaps_jax.data.listing import TABLE, Encoded, Listing
from widecaps_jax.data.options import NUMBER, Choice, question
from widecaps_jax.data.roles import inputs
from widecaps_jax.data.roles import labels as decoding
from widecaps_jax.data.roles.columns import Columns
from widecaps_jax.data.roles.splits import Folders

# Where a class may stand in a file's name: before the first number, or before the last.
_PATTERNS = (r"^(\D+?)[-_. (]*\d", r"^(.+?)[-_. ]", r"[-_. ]([^\W\d_][^-_. ]*)\.\w+$")
_PARTS = re.compile(r"(?i).*(part|batch|fold|day|patient|subject|sub|case)[-_ ]?\d+")


def _levels(folders: Folders, given: np.ndarray) -> dict[str, np.ndarray]:
    """A column for each level of folders, and one for the whole path if there are several.

    What all training files have on their paths is no level. Other splits may lie deeper.
    """
    is_trained = given == ("train" if "train" in given else "")
    trained = {own for own, is_so in zip(folders, is_trained, strict=True) if is_so and own}
    trained = trained or set(folders)
    common = set.intersection(*map(set, trained))
    kept = {own: [name for name in own if name not in common] for own in set(folders)}
    depth = max(len(kept[own]) for own in trained)
    known = {tuple(kept[own]) for own in trained}
    kept = {
        own: names[:depth] if tuple(names[:depth]) in known else names[len(names) - depth :]
        for own, names in kept.items()
        if len(names) > depth
    } | {own: names for own, names in kept.items() if len(names) <= depth}
    levels = {
        f"folder{i + 1}": {own: [*names[i:], None][0] for own, names in kept.items()}
        for i in range(depth)
    }
    if depth > 1:
        levels["folders"] = {own: "/".join(names) or None for own, names in kept.items()}
    return {title: np.array([x[own] for own in folders], object) for title, x in levels.items()}


def _pairs(first: np.ndarray, second: np.ndarray) -> set[tuple[str, str]]:
    both = zip(cells.names(first), cells.names(second), strict=True)
    return {(a, b) for a, b in both if a and b}


def _follows(column: np.ndarray, other: np.ndarray) -> bool:
    """Whether each value of the other goes with one value of the column."""
    return len(pairs := _pairs(column, other)) == len({b for _, b in pairs})


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return _follows(first, second) and _follows(second, first)


def _could_be(column: np.ndarray, is_number: bool) -> bool:
    values = [value for value in cells.names(column) if value]
    if is_number:
        return bool(values) and all(decoding.numbers_in(x) is not None for x in set(values))
    return 1 < len(set(values)) < len(values)


def _choice(settings: dict[str, Any], column: np.ndarray) -> Choice:
    names = sorted({x.replace(cells.JOINT, "|")[:30] for x in cells.names(column) if x})
    count = sum(map(bool, column))
    return Choice(
        settings, f"{count:,} examples with {len(names):,} values: {errors.listed(names, 4)}"
    )


def _in_names(listing: Listing, is_number: bool) -> Iterator[Choice]:
    """Patterns that would give the files labels."""
    seen: list[np.ndarray] = []
    for pattern in (r"(-?\d+(?:\.\d+)?)", r"([\d.]+)\.\w+$") if is_number else _PATTERNS:
        names = [place.rpartition("/")[2] for place in listing.places]
        column = np.array(naming.by_pattern(names, pattern), object)
        is_new = not any(_agree(column, other) for other in seen)
        if 2 * sum(map(bool, column)) > len(column) and _could_be(column, is_number) and is_new:
            seen.append(column)
            yield _choice({"label_pattern": pattern}, column)


def _binary_columns(cells_of: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns of 0 and 1."""
    found = {title: cells.signs(column) for title, column in cells_of.items()}
    return {title: x for title, x in found.items() if x is not None and any(cells_of[title])}


def _candidates(columns: Columns) -> dict[str, np.ndarray]:
    """The cells of the free columns that hold a value, or a short row of them, for each example."""

    def is_flat(title: str) -> bool:
        column = columns.listing.first(title)
        return not isinstance(column, Encoded) and math.prod(getattr(column, "shape", ())[2:]) == 1

    titles = [title for title in columns.free if title not in columns.spoken_for]
    return {title: columns.listing.texts(title) for title in filter(is_flat, titles)}


def _named(columns: Columns, texts: dict[str, np.ndarray]) -> list[str]:
    """The likeliest of those that are named as labels are, and any that contradict it."""
    named = [title for title in columns.called(naming.LABELS, [*texts]) if any(texts[title])]
    if TABLE in columns.listing.titles or "x" in map(naming.plain, texts):  # y may be a place.
        named = [title for title in named if naming.plain(title) != "y"]
    # Columns of one name are apart only because their tables differ.
    return named[:1] + [
        title
        for title in named[1:]
        if naming.plain(title) == naming.plain(named[0])
        or not _agree(texts[named[0]], texts[title])
    ]


def _are_class_folders(folder: np.ndarray, others: list[np.ndarray]) -> bool:
    """Unless they are numbered as parts are, or a table has other classes and not these."""
    names = set(folder) - {None}
    if all(map(_PARTS.fullmatch, names)):
        return False
    has_them = (
        _agree(folder, column) if _pairs(folder, column) else {*column} - {None} <= names
        for column in others
    )
    return not others or any(has_them)


def _is_one_hot(binary: dict[str, np.ndarray], texts: dict[str, np.ndarray]) -> bool:
    listed = np.any([list(map(bool, texts[title])) for title in binary], 0)
    return len(binary) > 1 and bool((np.sum([*binary.values()], 0)[listed] == 1).all())


def _unasked(columns: Columns, levels: dict[str, np.ndarray]) -> list[str]:
    """The titles of the target, by convention or as the only ones possible. Else it asks."""
    listing, is_number = columns.listing, columns.options.target == NUMBER
    if listing.defined.get("target") in columns.free:
        return [listing.defined["target"]]
    texts = _candidates(columns)
    named = _named(columns, texts)
    levels = {title: x for title, x in levels.items() if not is_number or _could_be(x, True)}
    innermost = [] if is_number else list(levels.values())[-1:]
    if len(named) == 1 and all(_follows(texts[named[0]], folder) for folder in innermost):
        return named
    possible = named or [title for title in texts if _could_be(texts[title], is_number)]
    binary = {} if named or is_number else _binary_columns(texts)
    if len(levels) == 1 and not named:
        if _are_class_folders(levels["folder1"], [texts[title] for title in possible]):
            return list(levels)
    elif not levels and _is_one_hot(binary, texts) and set(possible) <= binary.keys():
        return list(binary)
    elif not levels and len(possible) == 1:
        return possible
    choices = (
        [Choice({"label_column": tuple(binary)}, "a class for each")] if len(binary) > 1 else []
    )
    sources = {title: texts[title] for title in possible} | levels
    choices += [_choice({"label_column": title}, column) for title, column in sources.items()]
    choices += _in_names(listing, is_number) if listing.files is not None else ()
    if len(levels) > 1 and len(tops := set(levels["folder1"]) - {None}) < 5:
        choices += [Choice({"include": glob.escape(x)}, "that folder alone") for x in sorted(tops)]
    if choices:
        raise question(f"{listing.origin} does not say what its labels are.", choices)
    return list(texts) if len(texts) == 1 else []


def _completed(column: np.ndarray, others: Sequence[np.ndarray], given: np.ndarray) -> np.ndarray:
    """A split that has no label here takes them from elsewhere, if they are the same classes."""

    def key(name: str | None) -> Any:
        return int(name) if name and name.isdecimal() else name

    known = {key(name): name for name in cells.names(column) if name}
    for rows in (given == split for split in set(given) if not any(column[given == split])):
        found = []
        for other in others:
            spelt = {key(b): a for a, b in _pairs(column, other)} if _agree(column, other) else {}
            own = [(spelt or known).get(key(name)) for name in cells.names(other[rows])]
            found += [own] if all(own) and own not in found else []
        if len(found) == 1:
            column = column.copy()
            column[rows] = found[0]
    return column


def _with_other_splits(
    title: str, columns: Columns, levels: dict[str, np.ndarray], given: np.ndarray
) -> tuple[str, np.ndarray]:
    """A column of classes of files, which a table may give for one split and folders for another.

    Where both give the same classes, the folders' names are kept, unless they are numbers.
    """
    listing = columns.listing
    free = {t: listing.texts(t) for t in columns.free if t in columns.described}
    if title in levels:
        are_numbers = _could_be(levels[title], True)
        others = naming.called(free, naming.LABELS) if are_numbers else list(free)
        return title, _completed(levels[title], [free[other] for other in others], given)
    column, folder = listing.texts(title), levels.get("folder1", given)
    has_folder = len(levels) == 1 and not columns.labels and not _could_be(folder, True)
    if has_folder and _pairs(column, folder) and _agree(column, folder):
        return "folder1", _completed(folder, [column], given)
    alike = [x for other, x in free.items() if naming.plain(other) == naming.plain(title)]
    return title, _completed(column, alike or list(levels.values()), given)


def _cells(columns: Columns, given: np.ndarray, folders: Folders) -> dict[str, np.ndarray]:
    """The target's columns, by title."""
    listing, options = columns.listing, columns.options
    if pattern := options.label_pattern:
        if not any(found := naming.by_pattern(list(listing.places), pattern)):
            raise errors.UserError(
                f"data.label_pattern={pattern} matches no file's name, such as {listing.places[0]}."
            )
        listing.notes.append(f"Labels: the pattern {pattern}.")
        return {"folders": np.array(found, object)}
    levels = _levels(folders, given)
    titles = columns.labels or _unasked(columns, levels)
    if not titles and options.rank and len(last := {own[-1:] for own in folders} - {()}) == 1:
        titles = ["folder1"]  # A model may be scored on one class alone.
        levels = {"folder1": np.full(len(listing), min(last)[0], object)}
    if not titles or titles[0] not in (*listing.titles, *levels):
        raise errors.UserError(
            f"{listing.origin} has no labels: neither a folder for each class, nor a column of "
            f"them. For masks, use --config=segment. {' '.join(listing.notes)}"
        )
    if titles[0] in listing.titles and titles[0] not in columns.described + columns.free:
        raise errors.UserError(f"data.label_column: the column {titles[0]!r} holds the examples.")
    columns.take(*titles)
    chosen = {t: listing.texts(t) if t in listing.titles else levels[t] for t in titles}
    if len(titles) == 1 and options.target != NUMBER and listing.files is not None:
        chosen = dict([_with_other_splits(titles[0], columns, levels, given)])
    said = errors.listed(map(repr, chosen), 20) if chosen.keys() - levels else "the folders"
    listing.notes.append(f"Labels: {said}.")
    return chosen


def labels(
    columns: Columns, given: np.ndarray, folders: Folders
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The names of the classes or numbers, each row's labels, and whether it has any."""
    found = _cells(columns, given, folders)
    if columns.options.target == NUMBER:
        return decoding.numbers(found, columns.listing)
    return decoding.classes(found, columns.listing, given, columns.options)


def masks(columns: Columns) -> list[Any]:
    """For each part, its masks."""
    listing = columns.listing
    possible = [title for title in columns.free if title in columns.whole]
    if listing.defined.get("target") in possible:
        possible = [listing.defined["target"]]
    else:
        possible = columns.labels or columns.called(naming.MASKS, possible) or possible
    if len(possible) > 1:
        choices = [Choice({"label_column": title}, "that one") for title in possible]
        raise question(f"{listing.origin} has several columns that could hold the masks.", choices)
    if not possible or possible[0] not in columns.whole:
        raise errors.UserError(f"{listing.origin} holds no masks: {errors.listed(listing.titles)}.")
    columns.take(*possible)
    return [inputs.unpacked(part, possible[0]) for part in listing.parts]
