"""What a reader proposes, and the choice between proposals.

A reader of files that hold many images is a module with `NAME`, `matches(path, first bytes)`,
`read(source, matching paths, options) -> Reading`, `OPTIONS`, the options that it can apply, and
`NEEDS_SIBLINGS`: whether one of its files stands for those that go with it.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import decode, label_sets
from widecaps_jax.data.options import Choice, question
from widecaps_jax.data.source import Source

T = TypeVar("T")


class NoDataError(errors.UserError):
    """The files are sound, but they are no labelled images. Other files may be."""


class UnsureError(NoDataError):
    """The images have labels only by a guess, which the user may confirm."""

    def __init__(self, problem: str, choices: Sequence[Choice] = ()) -> None:
        super().__init__(str(question(problem, choices)) if choices else problem)
        self.problem, self.choices = problem, choices


class Encoded(NamedTuple):
    """Images that are still to be decoded. `signature` changes when they do."""

    count: int  # type: ignore[assignment]
    items: Callable[[], Iterable[decode.Item]]
    signature: str


@dataclasses.dataclass
class Part:
    """Some images of one split (None if the files do not say which), with labels of any type.

    Labels of two axes are 0 or 1 for each class.
    """

    split: str | None
    images: np.ndarray | Encoded
    labels: np.ndarray
    origin: str | Path
    files: Sequence[str] | None = None
    columns: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        count = self.images.count if isinstance(self.images, Encoded) else len(self.images)
        if count != len(self.labels):
            raise errors.UserError(
                f"{self.origin} has {count:,} images but {len(self.labels):,} labels."
            )


@dataclasses.dataclass
class Reading:
    """With `class_names`, labels index them. Without, each distinct label is a class.

    `explained` names the files that are read, or that a note accounts for. Labels that are
    not cells are names of folders or files, which seldom hold lists. `titles` are those of the
    columns that the labels are from.
    """

    format: str
    parts: list[Part] = dataclasses.field(default_factory=list)
    class_names: Sequence[str] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    explained: set[str] = dataclasses.field(default_factory=set)
    labels_are_cells: bool = True
    titles: Sequence[str] = ()

    def ignore(self, what: str, names: Collection[Any]) -> None:
        if names:
            self.notes.append(f"Ignored {what} ({len(names):,}): {errors.listed(names)}.")
            self.explained.update(map(str, names))


@dataclasses.dataclass
class Proposal(Generic[T]):
    """One way to read something, the settings that ask for it, and what it leaves unexplained.

    A guess has too little behind it to be taken unasked.
    """

    value: T
    choice: Choice
    unexplained: frozenset[str] = frozenset()
    is_guess: bool = False


def choose(proposals: Sequence[Proposal[T]], problem: str) -> T:
    """A proposal loses to one that explains all that it does, and more. Asks, if several remain."""
    rivals = {p.unexplained for p in proposals if not p.is_guess}
    left = [p for p in proposals if not any(rival < p.unexplained for rival in rivals)]
    if len(left) == 1 and not left[0].is_guess:
        return left[0].value
    raise question(problem, [proposal.choice for proposal in left])


def some_classes(labels: Iterable[Any]) -> str:
    names = sorted({n for x in set(labels) for n in label_sets.names_in(str(x), "")} - {""})
    return f"{len(names):,} classes: {errors.listed((name[:30] for name in names), 4)}"


def same_classes(labels: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether two labellings of the same images differ in their classes' names at most."""
    return 1 < len(set(labels)) == len(set(others)) == len(set(zip(labels, others, strict=True)))


def by_split(part: Part, splits: Sequence[str | None]) -> list[Part]:
    """Divides a part that holds an array. Rows that stand together are not copied."""
    assert isinstance(part.images, np.ndarray)
    parts, marks = [], np.array(splits, object)
    for split in dict.fromkeys(splits):
        rows = np.flatnonzero(marks == split)
        index = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        columns = {name: [cells[i] for i in rows.tolist()] for name, cells in part.columns.items()}
        parts.append(
            Part(split, part.images[index], part.labels[index], part.origin, None, columns)
        )
    return parts


def file_sets(
    source: Source, arrays: dict[Path, np.ndarray], kinds: dict[int, str], needed: list[str]
) -> dict[str | None, tuple[Path, list[np.ndarray]]]:
    """For formats with one array a file, whose kind is known by its rank.

    Gives each split's `needed` arrays, and the path of the first. Copies of a file, such as a
    gzipped and a plain one, count once.
    """
    splits: dict[str | None, dict[str, Path]] = {}
    for path, array in arrays.items():
        first = splits.setdefault(source.split_of(path), {}).setdefault(kinds[array.ndim], path)
        if first != path and not np.array_equal(arrays[first], array):
            raise errors.UserError(
                f"{first} and {path} belong to different data sets. Give the folder of one of them."
            )
    for paths in splits.values():
        if missing := [kind for kind in needed if kind not in paths]:
            raise errors.UserError(
                f"{next(iter(paths.values()))} has no {missing[0]} file beside it."
            )
    return {
        s: (paths[needed[0]], [arrays[paths[k]] for k in needed]) for s, paths in splits.items()
    }
