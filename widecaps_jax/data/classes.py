"""From the labels that a reader found to one list of classes."""

import collections
import re
import unicodedata
from typing import Any

import numpy as np

from widecaps_jax import errors, text
from widecaps_jax.data import label_sets, limits
from widecaps_jax.data.options import NUMBER, Choice, ReadOptions, question
from widecaps_jax.data.readers import columns
from widecaps_jax.data.readers.base import Part, Reading

Indexed = tuple[list[str], list[np.ndarray]]


def class_order(name: str) -> tuple[bool, float, str]:
    """Numbers sort as numbers, before other names, which sort as text."""
    number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", name)
    return (not number, float(name) if number else 0, name)


def clean_name(label: Any) -> str:
    """The same name however a system encodes its accents, and always printable."""
    return unicodedata.normalize("NFC", text.printable(str(label)))


def told_apart(names: list[str]) -> list[str]:
    """Classes that share a name, as ImageNet's two cranes do, get their numbers after it."""
    while len(times := collections.Counter(names)) < len(names):
        names = [f"{name} ({i})" if times[name] > 1 else name for i, name in enumerate(names)]
    return names


def _check_count(origin: str, names: list[str]) -> None:
    if len(names) > limits.CLASSES:
        raise errors.UserError(
            f"{origin} has {len(names):,} classes; the limit is {limits.CLASSES:,}. "
            "Is the label column the right one?"
        )


def _of_numbers(names: list[str], parts: list[Part]) -> Indexed:
    for part in parts:
        if (outside := part.labels[(part.labels < 0) | (part.labels >= len(names))]).size:
            raise errors.UserError(
                f"{part.origin} has the label {outside[0]}, but only {len(names)} class names."
            )
    return names, [part.labels for part in parts]


def _of_marks(names: list[str], parts: list[Part]) -> Indexed:
    """A part whose images have one class each may hold their numbers."""
    width = next(part.labels.shape[1] for part in parts if part.labels.ndim == 2)
    names, found = names or list(map(str, range(width))), []
    for part in parts:
        marks = part.labels
        if marks.ndim == 1 and marks.dtype.kind in "iu":
            marks = label_sets.as_marks(marks[:, None].tolist(), len(names), part.origin)
        if marks.shape[1:] != (len(names),):
            raise errors.UserError(
                f"{part.origin} has labels of shape {marks.shape}, but there are {len(names)} "
                "classes, and each needs a column."
            )
        found.append(marks)
    return names, label_sets.plainest(found)


def _refuse_measures(origin: str, labels: set[str], count: int, are_cells: bool) -> None:
    """Fractions are not classes, nor are ages: many numbers with few examples each."""
    if not all(map(columns.NUMBER.fullmatch, labels)):
        return
    values = np.array([label.replace(",", ".").replace("−", "-") for label in labels], float)
    are_sparse = are_cells and len(values) >= 20 and values.min() > 1 and count < 20 * len(values)
    if are_sparse or (values != values.round()).any():
        raise question(
            f"The labels in {origin} are {len(labels):,} different numbers, from {values.min():g} "
            f"to {values.max():g}.",
            [
                Choice({"target": NUMBER}, "a model that predicts the number"),
                Choice({"target": "class"}, "a class for each"),
            ],
        )


def _of_values(origin: str, reading: Reading, parts: list[Part], options: ReadOptions) -> Indexed:
    distinct = [np.unique(part.labels, return_inverse=True) for part in parts]
    labels = {str(value) for values, _ in distinct for value in values}
    if options.target is None:
        count = sum(len(part.labels) for part in parts)
        _refuse_measures(origin, labels, count, reading.labels_are_cells)
    parsed = label_sets.parsed(labels, options, origin)
    sets = {label: set(map(clean_name, own)) for label, own in parsed.items()}
    names = sorted(set().union(*sets.values()), key=class_order)
    _check_count(origin, names)
    if options.label_separator is None and (
        note := label_sets.doubt(labels, origin, reading.labels_are_cells)
    ):
        reading.notes.append(note)
    index, is_single = {n: i for i, n in enumerate(names)}, set(map(len, sets.values())) == {1}
    found = []
    for values, rows in distinct:
        lists = [[index[name] for name in sets[str(value)]] for value in values]
        own = np.ravel(lists) if is_single else label_sets.as_marks(lists, len(names), origin)
        found.append(own[rows])
    return names, found


def indexed(origin: str, reading: Reading, parts: list[Part], options: ReadOptions) -> Indexed:
    """The class names, and each part's labels: indices, or else 0 and 1 for every class."""
    names = told_apart([clean_name(name) for name in reading.class_names or ()])
    _check_count(origin, names)
    if any(part.labels.ndim == 2 for part in parts):
        return _of_marks(names, parts)
    if names and all(part.labels.dtype.kind in "iu" for part in parts):
        return _of_numbers(names, parts)
    return _of_values(origin, reading, parts, options)
