"""Which columns hold the examples themselves."""

import collections
import fnmatch
import glob
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import axes, cells, naming, recordings
from widecaps_jax.data.listing import Column, Encoded, Listing, Part
from widecaps_jax.data.options import MASK, NONE, NUMBER, Choice, question
from widecaps_jax.data.roles.columns import Columns

_FEWEST = 4
_NUMBERS = re.compile(r"\d+(?:[.,]\d+)?")
_COLOURS = (["r#", "g#", "b#"], ["red#", "green#", "blue#"])
_SAY_IMAGE = re.compile("pix|im(a)?g")


def _template(title: str) -> str:
    """The same for `t1` and `t2`, and for `400 nm` and `402.5 nm`."""
    return re.sub(r"[-_ ]+(?=#)", "", _NUMBERS.sub("#", title.lower()))


def _in_order(titles: list[str]) -> list[str]:
    """Numbered columns go by their numbers, in whatever order they were saved."""
    if len(set(map(_template, titles))) > 1 or any(re.search(r"\d[.,]\d|-\d", t) for t in titles):
        return titles
    return sorted(titles, key=naming.natural_key)


def _floats(column: Column, part: Part, title: str) -> np.ndarray:
    """NaN where a cell is empty."""
    import pyarrow.compute

    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return column.astype(np.float32)
    try:
        return pyarrow.compute.cast(column, "float64").to_numpy(False).astype(np.float32)
    except (pyarrow.ArrowException, TypeError):
        texts = list(map(cells.as_text, getattr(column, "to_pylist", column.__iter__)()))
    return _parsed(texts, part, range(len(texts)))


def _parsed(texts: Sequence[str], part: Part, rows: Sequence[int]) -> np.ndarray:
    values = {x: math.nan if cells.is_missing(x) else cells.number(x) for x in set(texts)}
    for text, row in zip(texts, rows, strict=False) if None in values.values() else ():
        if values[text] is None:
            where = f"line {part.lines[row]}" if part.lines else f"row {row}"
            raise errors.UserError(f"{part.origin} {where}: {text[:40]!r} is not a number.")
    return np.array([values[text] for text in texts], np.float32)


@np.errstate(over="ignore")  # What float32 cannot hold is refused later, with its place.
def _stacked(part: Part, channels: list[list[str]]) -> np.ndarray | None:
    """`[rows, values, channels]`. A file of shorter signals may lack the last columns."""
    if channels[0][0] not in part.columns:
        return None
    found = np.full((len(channels), max(map(len, channels)), len(part)), np.nan, np.float32)
    for channel, titles in zip(found, channels, strict=True):
        for values, title in zip(channel, titles, strict=False):
            if title in part.columns:
                values[:] = _floats(part.columns[title], part, title)
    return found.T


@np.errstate(over="ignore")
def unpacked(part: Part, title: str) -> np.ndarray | Encoded | None:
    """A column in which each cell holds a whole example."""
    column = part.columns.get(title)
    if column is None or isinstance(column, np.ndarray | Encoded):
        return column
    rows = []
    for row, cell in enumerate(column.to_pylist()):
        try:
            rows.append(np.array(cells.unpacked(cell) if type(cell) is str else cell or [], "f4"))
        except ValueError:
            rows.append(_parsed(cells.unpacked(str(cell)), part, itertools.repeat(row)))  # type: ignore[arg-type]
    return recordings.padded(rows)


def _sample(listing: Listing, title: str) -> np.ndarray | None:
    """A column's numbers. None if it has text, but for a stray word."""
    part = next(part for part in listing.parts if title in part.columns)
    column = part.columns[title][:: len(part) // 64 + 1]
    texts = map(cells.as_text, column.tolist() if hasattr(column, "tolist") else column.to_pylist())
    values = [cells.number(text) for text in texts if not cells.is_missing(text)]
    numbers = np.array([value for value in values if value is not None])
    return None if 2 * len(numbers) < len(values) else numbers


def _are_whole(values: np.ndarray | None) -> bool:
    return values is not None and len(values) > 0 and bool((values % 1 == 0).all())


def _unnamed_label(columns: Columns, titles: list[str]) -> list[str]:
    """Where no title says so: a column of words, or the first or the last."""
    listing, options = columns.listing, columns.options
    if len(titles) == options.size or options.label_pattern or options.target == MASK:
        return []
    if options.target == NONE and not options.rank:
        return []
    if words := [title for title in titles if _sample(listing, title) is None]:
        return words
    ends = [titles[0], titles[-1]]
    samples: Any = {title: _sample(listing, title) for title in ends}
    possible = kinds = [title for title in ends if np.ptp(samples[title])]
    if options.target != NUMBER:
        possible = [title for title in possible if _are_whole(samples[title])]
        kinds = [t for t in possible if 2 * len({*samples[t]}) <= len(samples[t]) + 1]
    if len(kinds or possible) == 1:
        return kinds or possible
    raise question(
        f"{listing.origin} does not say which of its columns holds the labels.",
        [Choice({"label_column": title}, "that column") for title in ends],
    )


def _refuse_strays(listing: Listing, titles: list[str]) -> None:
    """An id, or the number of a recording, would be taken for a sample."""
    middle = (_sample(listing, title) for title in titles[1 : -1 : len(titles) // 20 + 1])
    are_whole = np.mean(list(map(_are_whole, middle)) or [False]) > 0.5

    def is_stray(title: str) -> bool:
        values: Any = _sample(listing, title)
        counts = len(values) > 8 and (np.diff(values) > 0).all()
        return _are_whole(values) and np.ptp(values) > 0 and (counts or not are_whole)

    inner = list(itertools.dropwhile(is_stray, titles))
    inner = list(itertools.dropwhile(is_stray, inner[::-1]))[::-1]
    if inner and (strays := sorted(set(titles) - set(inner))):
        raise question(
            f"The columns {errors.listed(strays)} of {listing.origin} may be ids: they hold whole "
            "numbers.",
            [
                Choice({"input_columns": f"{own[0]}:{own[-1]}"}, f"{len(own):,} values {how} them")
                for own, how in ((inner, "without"), (titles, "with"))
            ],
        )


def _selected(columns: Columns, titles: list[str], spec: str) -> list[str]:
    """Those of a range such as `3:62` or `t0:t59`, or of a glob."""
    listing = columns.listing
    if len(ends := re.split(r":|\.\.|(?<=\d)-(?=\d+$)", spec)) == 2 and spec not in listing.titles:
        first, last = (listing.titles.index(listing.find(end, "input_columns")) for end in ends)
        found = list(filter(set(titles).__contains__, listing.titles[first : last + 1]))
    else:
        found = _in_order([title for title in titles if fnmatch.fnmatchcase(title, spec)])
    if not found:
        raise errors.UserError(
            f"data.input_columns: {spec} matches no column of {listing.origin}. Its columns are "
            f"{errors.listed(listing.titles, 20)}."
        )
    return found


def _glob(titles: list[str]) -> str:
    return _NUMBERS.sub("[0-9]*", glob.escape(titles[0]))


def _channels(columns: Columns) -> list[list[str]]:
    """For each channel, the columns that hold a value each."""
    listing, options = columns.listing, columns.options
    labels = [*columns.labels] or [listing.defined.get("target", "")]
    if listing.defined.get("has_header", True):
        labels += columns.called(naming.LABELS)
    others = {*labels, *columns.spoken_for, *columns.whole}
    titles = [title for title in columns.free if title not in others]
    if options.input_columns:
        found = [_selected(columns, titles, spec) for spec in options.input_columns]
        return [[title for own in found for title in own]] if max(map(len, found)) == 1 else found
    alike = collections.defaultdict(list)
    for title in titles if listing.defined.get("has_header", True) else ():
        alike[_template(title)].append(title)
    runs = {template: _in_order(own) for template, own in alike.items() if len(own) >= _FEWEST}
    if len(runs) == 1:
        return list(runs.values())
    if colours := next((own for own in _COLOURS if {*own} == runs.keys()), None):
        return [runs[colour] for colour in colours]
    if runs:
        choices = [Choice({"input_columns": _glob(x)}, f"{x[0]} to {x[-1]}") for x in runs.values()]
        together = Choice({"input_columns": tuple(map(_glob, runs.values()))}, "a channel each")
        is_even = len(set(map(len, runs.values()))) == 1
        problem = f"{listing.origin} has {len(runs)} runs of numbered columns."
        raise question(problem, [together, *choices] if is_even else choices)
    if listing.defined.get("has_header", True):
        titles = [title for title in titles if _sample(listing, title) is not None]
    if titles and not any(labels) and len(titles) == len({*columns.free} - others):
        label = _unnamed_label(columns, titles)
        titles = [title for title in titles if title not in label]
    if len(titles) < 2:
        raise errors.UserError(
            f"{listing.origin} has no columns of values, only {errors.listed(listing.titles, 20)}."
        )
    if not listing.is_benchmark and len(titles) != options.size:
        _refuse_strays(listing, titles)
    return [titles]


def _whole_column(columns: Columns) -> str | None:
    """The one in which each cell holds an example, if the examples are stored so."""
    listing, options = columns.listing, columns.options
    if listing.defined.get("input") in listing.keys:
        return listing.defined["input"]
    if options.file_column:
        if (title := listing.find(options.file_column, "file_column")) not in columns.whole:
            raise errors.UserError(f"data.file_column: the column {title!r} holds no examples.")
        return title
    if listing.defined.get("input") in columns.whole:
        return listing.defined["input"]
    targets = columns.labels or columns.called(naming.MASKS, columns.whole)
    possible = [title for title in columns.whole if title not in targets]
    if options.input_columns:
        return None
    possible = columns.called(naming.INPUTS, possible) or possible
    if len(possible) > 1:
        raise question(
            f"{listing.origin} has several columns that could hold the examples.",
            [Choice({"file_column": title}, "that one") for title in possible],
        )
    return possible[0] if possible else None


def _folded(values: np.ndarray, channels: list[list[str]], is_open: bool) -> tuple[Any, str | None]:
    """`[rows, values, channels]` in the shape that the titles give, and its axes if they say."""
    titles, (count, size, depth) = channels[0], values.shape
    is_grid = _template(titles[0]).count("#") == 2
    height = len({_NUMBERS.findall(title)[0] for title in titles}) if is_grid else 1
    if is_open and height > 1 and size % height == 0 and len({*map(_template, titles)}) == 1:
        return values.reshape(count, height, -1, depth), "NHWC"
    if is_open and depth == 3 and [_template(own[0]) for own in channels] in _COLOURS:
        return values.reshape(count, -1), "NHWC"
    return (values, "NLC") if depth > 1 else (values[..., 0], None)


def _as_bytes(values: np.ndarray) -> np.ndarray:
    """Text has no type. Bytes take a quarter of the memory."""
    with np.errstate(invalid="ignore"):
        return narrow if ((narrow := values.astype(np.uint8)) == values).all() else values


def choose(columns: Columns) -> list[np.ndarray | Encoded | None]:
    """For each part: its stored values as `[rows, *space, channels]`, or examples to decode."""
    listing, options = columns.listing, columns.options
    order = options.axes and "N" + options.axes.upper().replace("N", "")
    order, rank = listing.defined.get("axes", order), options.rank or listing.defined.get("rank")
    found: list[Any] = []
    if (title := _whole_column(columns)) is not None:
        if listing.format != "recordings":
            options.refuse(["input_columns"], f"{listing.origin}, whose examples are whole")
        titles, found = [title], [unpacked(part, title) for part in listing.parts]
    else:
        channels = _channels(columns)
        titles = [title for own in channels for title in own]
        is_open = not order
        for part in listing.parts:
            if (values := _stacked(part, channels)) is not None:
                values, by_titles = _folded(values, channels, is_open)
                order = by_titles or order
            found.append(values)
    columns.take(*titles, as_input=True)
    if titles[0] not in listing.keys:
        said = (
            f"the column {titles[0]!r}" if len(titles) == 1 else f"{titles[0]!r} to {titles[-1]!r}"
        )
        listing.notes.insert(0, f"Inputs: {said}.")
    says_image = _SAY_IMAGE.search(titles[0].lower()) or listing.defined.get("is_transposed")
    for i, (part, values) in enumerate(zip(listing.parts, found, strict=True)):
        if isinstance(values, np.ndarray) and len(values):
            is_typeless = not isinstance(part.columns.get(titles[0]), np.ndarray)
            values = _as_bytes(values) if is_typeless else values
            known = rank or (2 if says_image and values.ndim < 4 else None)
            order = order or axes.of(values, part.origin, known, is_text=is_typeless)
            values = axes.arranged(values, part.origin, order)
            _refuse_gaps(values, part)
            found[i] = values.swapaxes(1, 2) if listing.defined.get("is_transposed") else values
    return found


def _refuse_gaps(values: np.ndarray, part: Part) -> None:
    """Only a signal may be padded, and only at its ends."""
    if values.dtype.kind != "f" or not part.lines:
        return
    for row in np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(1)).tolist():
        own = recordings.trimmed(values[row]) if values.ndim == 3 else values[row]
        if not len(own) or not np.isfinite(own).all():
            raise errors.UserError(
                f"{part.origin} line {part.lines[row]} has a value that is missing or not finite "
                "in float32."
            )
