"""Several labels an image: lists of classes in a cell, and rows of marks.

A `separator` of None splits at `|` and asks about other signs. An empty one keeps cells whole.
Where images have several labels, an empty label is an image with no class.
"""

import ast
import collections
import contextlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data.options import Choice, ReadOptions, question

USUAL = "|"
_JOINT = "\x1f"  # Between the classes that a reader has found for one image.
_DOUBTFUL = (";", ",", "+", "space")


def joined(names: Iterable[Any]) -> str:
    return _JOINT.join(sorted(set(map(str, names))))


def _as_list(label: str) -> list[Any] | None:
    """As pandas and JSON write one."""
    if label[:1] + label[-1:] == "[]":
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            items = ast.literal_eval(label)
            if isinstance(items, list) and all(
                isinstance(item, str | int | float) for item in items
            ):
                return items
    return None


def names_in(label: str, separator: str | None) -> set[str]:
    if separator == "" or _JOINT in label:
        return set(label.split(_JOINT))
    if (pieces := _as_list(label)) is None:
        pieces = label.split(None if separator == "space" else separator or USUAL)
    return {str(piece).strip() for piece in pieces} - {""}


def are_several(labels: Iterable[str | None], separator: str | None) -> bool:
    """Whether the user says so, or some label is a list of several."""
    distinct = filter(None, set(labels))
    return bool(separator) or any(len(names_in(x, separator)) != 1 for x in distinct)


def are_marks(lists: Collection[Sequence[Any]]) -> bool:
    """Whether lists have a 0 or 1 for every class, and not the numbers of their own classes."""
    lengths, values = set(map(len, lists)), {value for items in lists for value in items}
    return len(lengths) == 1 and min(lengths) > 1 and values <= {-1, 0, 1}


def parsed(labels: Collection[str], options: ReadOptions, origin: str) -> dict[str, set[str]]:
    """The classes that each distinct label stands for."""
    separator = options.label_separator
    lists = {x: items for x in labels if separator != "" and (items := _as_list(x)) is not None}
    if are_marks(lists.values()):
        rows = without_minus_one(np.array(list(lists.values())), options.minus_one_means, origin)
        marked = {x: set(map(str, np.flatnonzero(row))) for x, row in zip(lists, rows, strict=True)}
        return {x: marked[x] if x in marked else names_in(x, separator) for x in labels}
    if not are_several(labels, separator):
        return {x: names_in(x, separator) if x in lists else {x} for x in labels}
    return {x: names_in(x, separator) - {""} for x in labels}


def doubt(labels: Collection[str], origin: str, may_ask: bool) -> str | None:
    """A note, if some other sign may part classes. A question, if it very likely does."""
    if are_several(labels, None) or any(map(_as_list, labels)):
        return None
    for sign in _DOUBTFUL:
        sets = {label: frozenset(names_in(label, sign)) for label in sorted(labels) if label}
        uses = collections.Counter(name for names in sets.values() for name in names)
        lists = [
            x for x, names in sets.items() if len(names) > 1 and any(uses[n] > 1 for n in names)
        ]
        if not lists:
            continue
        alone = {name for names in sets.values() if len(names) == 1 for name in names}
        is_likely = (
            any(sets[label] <= alone for label in lists)
            or len(set(sets.values())) < len(sets)
            or (len(uses) < len(sets) and len(set(map(len, sets.values()))) > 1)
        )
        problem = f"Labels such as {lists[0]!r} in {origin} may be lists of classes."
        split = Choice({"label_separator": sign}, f"{len(uses):,} classes, several an image")
        if may_ask and (is_likely or sign == ";"):
            whole = Choice({"label_separator": ""}, f"{len(sets):,} classes, one an image")
            raise question(problem, [split, whole])
        if is_likely or sign != "space":
            return f"{problem} Each is read as one class. If they are lists, add {split}."
    return None


def without_minus_one(marks: np.ndarray, meaning: str | None, origin: object) -> np.ndarray:
    """Marks of 1, 0 and −1 as 1 and 0."""
    if meaning is None and (marks < 0).any():
        raise question(
            f"{origin} marks classes with -1, which means absent in some data sets (CelebA) and "
            "uncertain in others (CheXpert).",
            [Choice({"minus_one_means": m}, f"such classes {m}") for m in ("absent", "present")],
        )
    return (marks != 0 if meaning == "present" else marks > 0).astype(np.uint8)


def as_marks(lists: Sequence[Sequence[int]], classes: int, origin: object) -> np.ndarray:
    """From the numbers of each image's classes."""
    marks = np.zeros((len(lists), classes), np.uint8)
    for row, own in zip(marks, lists, strict=True):
        if outside := [number for number in own if number not in range(classes)]:
            raise errors.UserError(
                f"{origin} has the label {outside[0]}, but only {classes} class names."
            )
        row[list(own)] = 1
    return marks


def plainest(labels: list[np.ndarray]) -> list[np.ndarray]:
    """Marks become indices, if every image of every part has just one."""
    if all(marks.ndim == 2 and (marks.sum(1) == 1).all() for marks in labels):
        return [marks.argmax(1).astype(np.int32) for marks in labels]
    return labels
