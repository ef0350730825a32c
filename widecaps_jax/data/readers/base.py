"""What a reader returns.

A reader is a module with `NAME`, `matches(path, first bytes)`, `read(source, matching paths,
options) -> Found`, and `NEEDS_SIBLINGS`: whether one of its files stands for all in its folder.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import decode
from widecaps_jax.data.source import Source


class Encoded(NamedTuple):
    """Images that are still to be decoded. `signature` changes when they do."""

    count: int  # type: ignore[assignment]
    items: Callable[[], Iterable[decode.Item]]
    signature: str


@dataclasses.dataclass
class Part:
    """Some images of one split (None if the files do not say which), with labels of any type."""

    split: str | None
    images: np.ndarray | Encoded
    labels: np.ndarray
    origin: str | Path

    def __post_init__(self) -> None:
        count = self.images.count if isinstance(self.images, Encoded) else len(self.images)
        if count != len(self.labels):
            raise errors.UserError(
                f"{self.origin} has {count:,} images but {len(self.labels):,} labels."
            )


@dataclasses.dataclass
class Found:
    """With `class_names`, labels index them. Without, each distinct label is a class."""

    parts: list[Part]
    class_names: Sequence[str] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    used: list[Path] = dataclasses.field(default_factory=list)  # Files that need no note.

    def ignore(self, what: str, names: Sequence[Any]) -> None:
        if names:
            self.notes.append(f"Ignored {what} ({len(names):,}): {errors.listed(names)}.")


class ReadOptions(NamedTuple):
    svhn_extra: bool = False
    norb_viewpoints: str | None = None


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
