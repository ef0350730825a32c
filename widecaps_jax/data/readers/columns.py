"""What the headers and cells of a table mean."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import label_sets, naming
from widecaps_jax.data.options import NUMBER as NUMBERS
from widecaps_jax.data.options import Choice, ReadOptions, question
from widecaps_jax.data.readers import base

# Headers, as `plain` spells them. Of two label columns that agree, the earlier here is read.
LABELS = (
    *("label", "labels", "finelabel", "class", "classname", "category", "target", "classid", "y"),
    *("dx", "diagnosis", "emotion"),
)
INDEXES = ("", "id", "index", "unnamed0")
SPLITS = ("split", "set", "subset", "partition", "usage", "dataset", "phase", "traintest")
_SURE_SPLITS = SPLITS[:5]
_GROUPS = re.compile(
    r"(patient|subject|participant|person|individual|donor|animal|lesion|case|study|series|exam|scan"
    r"|slide|specimen|session|video|scene|group)s?(id|uid|no|nr|number|code|key|name)?|pid"
)
_KINDS = re.compile(
    r"age|sex|gender|site|hospital|cent(er|re)|scanner|view|position|type|date|time|fold|split"
    r"|label|class|category|species|grade|stage|size|width|height|weight|slice|frame|description"
)
_NEVER_A_CLASS = re.compile(r"|n/a|N/A|NaN|#[A-Za-z/0]+[!?]|#N/A|#n/a")
_NO_NUMBER = re.compile(r"nan|NA|-?inf|null|NULL|None|\?|-")
NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|nan", re.I)
_WHOLE_NUMBER = re.compile(r"-?\d+")
_SIGNS = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0, "": 0, "-1": -1}


class NoColumnError(errors.UserError):
    """A table lacks a column that the user named. Another table may have it."""


def plain(header: str) -> str:
    return re.sub(r"[\W_]+", "", header.lower())


def names_kinds(title: str) -> bool:
    """Whether a column is named as a property is, which strangers share: sex, site, age."""
    return plain(title) in (*LABELS, *SPLITS) or any(map(_KINDS.fullmatch, naming.words(title)))


def names_groups(title: str) -> bool:
    """True of `PatientID` and `case`, but not of `Patient Age`."""
    return bool(_GROUPS.fullmatch(plain(title).replace("instance", "")))


def is_called(title: str, name: str | None) -> bool:
    return bool(name) and (title == name or plain(title) == plain(name or "") != "")


def find(header: Sequence[str], width: int, name: str, key: str, table: object) -> int:
    """The column that the user means, by its header or by its number from 1."""
    for names, wanted in ((list(header), name), (list(map(plain, header)), plain(name) or name)):
        if wanted in names:
            return names.index(wanted)
    if name.isdecimal() and 1 <= int(name) <= width:
        return int(name) - 1
    known = errors.listed(header, 20) if header else f"numbered 1 to {width}"
    raise NoColumnError(f"data.{key}: {table} has no column {name!r}. Its columns are {known}.")


def find_labels(
    header: Sequence[str], width: int, names: Sequence[str], table: object
) -> list[int]:
    names = [",".join(names)] if ",".join(names) in header else names
    return [find(header, width, name, "label_column", table) for name in names]


def named_labels(header: Sequence[str]) -> list[int]:
    """The columns that are named as labels are, the likeliest first. Beside x, y is a place."""
    names = list(map(plain, header))
    known = [name for name in LABELS if name in names]
    if "y" in known and any(naming.words(title)[-1:] == ["x"] for title in header):
        known.remove("y")
    return [names.index(name) for name in (["label"] if "label" in known else known)]


def named_rivals(titles: Sequence[str], cells: Mapping[int, Sequence[str]]) -> list[int]:
    """Of these columns, the likeliest that is named as labels are, and those that contradict it."""
    named = [c for c in named_labels(titles) if c in cells]
    filled = [c for c in named if any(cells[c])] or named
    return filled[:1] + [c for c in filled[1:] if not base.same_classes(cells[filled[0]], cells[c])]


def label_columns(
    titles: Sequence[str], cells: Mapping[int, Sequence[str]], options: ReadOptions, table: object
) -> list[int]:
    """Of the columns beside a table's examples: the user's, the one named so, or the only one left.

    None if there is none. Where several could be meant, the user is asked.
    """
    if options.label_column:
        chosen = find_labels(titles, len(titles), options.label_column, table)
        if not set(chosen) <= set(cells):
            raise errors.UserError(f"data.label_column names the examples' own column in {table}.")
        return chosen
    taken = (*INDEXES, *SPLITS, "imageid", plain(options.split_column or ""))
    cells = {c: own for c, own in cells.items() if not is_called(titles[c], options.group_by)}
    left = named_rivals(titles, cells) or [c for c in cells if plain(titles[c]) not in taken]
    if len(left) > 1:
        names = tuple(titles[c] for c in left)
        are_marks = all(signs(cells[c]) for c in left)
        choices = [Choice({"label_column": names}, "a class for each column")] * are_marks
        choices += [Choice({"label_column": name}, "that column") for name in names]
        raise question(f"{table} has several columns that could hold the classes.", choices)
    return left


def _label(cell: str) -> str:
    """A spreadsheet's 3.0 or 3E+00 is the class 3."""
    text = unicodedata.normalize("NFKC", cell).lower().replace("−", "-")
    if re.fullmatch(r"-?\d+(\.0+|,0{1,2}|,0{4,}|(\.\d+)?e[+-]\d\d)", text):
        return f"{float(text.replace(',', '.')):.15g}"
    return text if _WHOLE_NUMBER.fullmatch(text) else cell


def labels(cells: Iterable[str]) -> list[str | None]:
    """None where a value is missing. Words such as `inf` mean that only among numbers."""
    cells = list(cells)
    names = {cell: _label(cell) for cell in set(cells) if not _NEVER_A_CLASS.fullmatch(cell)}
    numbers = {cell: name for cell, name in names.items() if not _NO_NUMBER.fullmatch(cell)}
    if len(numbers) > 1 and all(map(NUMBER.fullmatch, numbers.values())):
        names = numbers
    return [names.get(cell) for cell in cells]


def classes(cells: Sequence[str], separator: str | None) -> list[str | None]:
    """As `labels`, but lists stay as they are, and so do empty cells, which may be empty lists."""
    return [
        cell if not cell or (separator and separator in cell) else label
        for cell, label in zip(cells, labels(cells), strict=True)
    ]


def signs(cells: Sequence[str]) -> list[int] | None:
    """A column of 1, 0 and −1, or the like. None for any other."""
    values = {cell: _SIGNS.get(_label(cell).lower(), 2) for cell in set(cells)}
    return None if 2 in values.values() else [values[cell] for cell in cells]


def marks(cells: Sequence[str]) -> list[bool] | None:
    """A column of ones and zeros, or the like. None for any other."""
    found = signs(cells)
    return None if found is None or -1 in found else list(map(bool, found))


def marked(
    names: Sequence[str],
    cells: Sequence[Sequence[str]],
    lines: Sequence[int],
    table: object,
    options: ReadOptions,
) -> list[str | None]:
    """The names of each row's marked columns, as one label. Numbers are set side by side."""
    if options.target == NUMBERS:
        rows = zip(*map(labels, cells), strict=True)
        return [None if None in row else " ".join(map(str, row)) for row in rows]
    found = list(map(signs, cells))
    if None in found:
        raise errors.UserError(
            f"{table}: the column {names[found.index(None)]!r} is not 0 or 1, so it cannot stand "
            "for one class among several columns."
        )
    present = label_sets.without_minus_one(np.array(found).T, options.minus_one_means, table)
    sets = [list(itertools.compress(names, row)) for row in present.tolist()]
    for line, own in zip(lines, sets, strict=True):
        if own[1:] and options.label_separator == "":
            raise question(
                f"{table} line {line} marks both {own[0]!r} and {own[1]!r}, but an image is to "
                "have only one class.",
                [Choice({"label_column": own[1]}, "images with and without that mark")],
            )
    return list(map(label_sets.joined, sets))


def is_split_column(name: str, cells: Sequence[str]) -> bool:
    values = set(cells) - {""}
    if not values or plain(name) in LABELS:
        return False
    if plain(name) in _SURE_SPLITS or all(map(naming.is_only_a_split, values)):
        return True
    words = naming.words(name)
    if words[-1:] in (["split"], ["partition"]) and values <= set("012"):
        return True
    is_flag = words[:1] == ["is"] or words == ["test"]
    return bool(is_flag and naming.split_in(name) and marks(cells))


def split_column(
    titles: Sequence[str], cells: Sequence[Sequence[str]], options: ReadOptions, table: object
) -> int | None:
    """Of a table's columns, the one that gives the splits: the user's, or one that looks so.

    Every reader of tables asks this. A column of images or pixels has no cells here.
    """
    if options.split_column == "":
        return None
    if options.split_column:
        found = find(titles, len(titles), options.split_column, "split_column", table)
        if not cells[found]:
            raise errors.UserError(f"data.split_column names the images' column in {table}.")
        return found
    others = (c for c, title in enumerate(titles) if title not in options.label_column)
    return next((c for c in others if is_split_column(titles[c], cells[c])), None)


def splits(
    name: str, cells: Sequence[str], lines: Sequence[int], table: object
) -> list[str | None]:
    """From names of splits; 0, 1 and 2; or yes and no in a column such as `is_valid`.

    In a column such as `train_test_split`, 1 is for training.
    """
    counts = collections.Counter(cells)
    meaning = naming.splits_of(counts)
    own = "train" if "train" in naming.splits_in(name) else naming.split_in(name)
    if own and (marked := marks(cells)):
        return [own if mark else "test" if own == "train" else "train" for mark in marked]
    if set(counts) == set("012") and counts.most_common(1)[0][0] == "0":
        meaning = {"0": "train", "1": "validation", "2": "test"}
    for line, cell in zip(lines, cells, strict=True):
        if meaning[cell] is None:
            raise question(
                f"{table} line {line}: the split {cell!r} is not train, validation or test.",
                [Choice({"split_column": ""}, "a reading that does not use this column")],
            )
    return [meaning[cell] for cell in cells]
