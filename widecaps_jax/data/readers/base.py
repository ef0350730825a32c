"""What a reader returns.

A reader is a module with `NAME`, `matches(path, first bytes)`, `read(source, matching paths,
options) -> Found`, and `NEEDS_SIBLINGS`: whether one of its files stands for all in its folder.
"""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import decode
from widecaps_jax.data.source import Source

# Headers, as `column_name` spells them.
_LABEL_COLUMNS = ("label", "labels", "class", "classname", "category", "target", "classid", "y")
INDEX_COLUMNS = ("", "id", "index", "unnamed0")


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


def as_images(array: np.ndarray, origin: Any) -> np.ndarray:
    """Any usual layout and type of an array of images, as uint8 `[N, H, W, 1 or 3]`."""
    if array.ndim == 2 and (side := round(array.shape[1] ** 0.5)) ** 2 == array.shape[1]:
        array = array.reshape(len(array), side, side)
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim == 4 and array.shape[3] not in (1, 3) and array.shape[1] in (1, 3):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] not in (1, 3, 4) or 0 in array.shape[1:]:
        raise errors.UserError(
            f"{origin} holds an array of shape {array.shape}, not images [N, height, width] with "
            "1, 3 or 4 channels."
        )
    pixels = as_bytes(array, origin)
    if pixels.shape[3] == 4:
        alpha = pixels[..., 3:] / np.float32(255)
        pixels = (pixels[..., :3] * alpha + 255 * (1 - alpha)).round().astype(np.uint8)
    return np.ascontiguousarray(pixels)


def as_bytes(array: np.ndarray, origin: Any) -> np.ndarray:
    """Pixels in 0..255, floats in 0..1 or 16-bit values, as uint8."""
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "biuf":
        raise errors.UserError(f"{origin} holds pixels of type {array.dtype}, not numbers.")
    low, high = float(array.min(initial=0)), float(array.max(initial=0))
    if not np.isfinite([low, high]).all():
        raise errors.UserError(f"{origin} has NaN or infinite pixels.")
    if array.dtype == np.uint16 and high > 255:
        return ((array.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if low < -1e-3 or high > 255.5:
        raise errors.UserError(
            f"{origin} has pixels from {low:g} to {high:g}. Scale them to 0..1 or 0..255."
        )
    if array.dtype.kind in "bf":
        array = np.rint(array * np.float32(255 if high <= 1.001 else 1)).clip(0, 255)
    return array.astype(np.uint8)


def as_labels(array: np.ndarray, origin: Any) -> np.ndarray:
    """A column of labels, or one-hot rows, as a vector of integers or strings."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 2 and array.dtype.kind in "biuf" and array.shape[1]:
        if not (np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all()):
            raise errors.UserError(f"{origin} gives an image several labels; each needs just one.")
        array = array.argmax(1)
    if array.ndim != 1:
        raise errors.UserError(f"{origin} holds labels of shape {array.shape}, not one an image.")
    if array.dtype.kind == "f" and not (np.abs(array) < 2**53).all():
        raise errors.UserError(f"{origin} has labels that are missing or not finite.")
    if array.dtype.kind == "f" and (array != array.round()).any():
        raise errors.UserError(f"{origin} has labels that are not whole numbers or names.")
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "replace")
    return array.astype(np.int64) if array.dtype.kind in "biuf" else array.astype(str)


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


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.lower())


def label_column(names: Sequence[str]) -> int | None:
    return next((names.index(name) for name in _LABEL_COLUMNS if name in names), None)


def label_text(cell: str) -> str | None:
    """None for a cell that marks a missing value. A spreadsheet's 3.0 or 3E+00 is the class 3."""
    plain = unicodedata.normalize("NFKC", cell).lower()
    if re.fullmatch(r"|n/a|nan|-?inf|null|#[a-z/0]+[!?]|#n/a", plain):
        return None
    if re.fullmatch(r"-?\d+([.,]0+|(\.\d+)?e[+-]\d\d)", plain):
        return f"{float(plain.replace(',', '.')):.15g}"
    return plain if plain.isdecimal() else cell
