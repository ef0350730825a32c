"""How the values in a set of masks stand for classes."""

import collections
import contextlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import classes
from widecaps_jax.data.masks import scans
from widecaps_jax.data.options import Choice, question

_MOST_CLASSES = 200
_WHITE = 255


class Coding(NamedTuple):
    """`values` has each class's, and `palette` is a PNG palette, `"colours"` or None.

    Masks that `are_lossy` were saved as JPEG or smoothed, and are cut at half of white.
    """

    values: list[int]
    unlabelled: int | None = None
    palette: Any = None
    are_lossy: bool = False

    def indices(self, mask: np.ndarray, name: str) -> np.ndarray:
        """Each pixel's class, or −1."""
        if self.are_lossy:
            return (scans.unpacked(mask.astype(np.int32)).mean(-1) > _WHITE / 2).astype(np.int16)
        values = np.array(self.values)
        found = np.searchsorted(values, mask).clip(max=len(values) - 1).astype(np.int16)
        is_unlabelled = mask == self.unlabelled
        if (unknown := np.unique(mask[(values[found] != mask) & ~is_unlabelled])).size:
            raise errors.UserError(
                f"The mask {name} has the values {errors.listed(unknown)}, and the model's classes "
                f"have {errors.listed(self.values, 20)}."
            )
        found[is_unlabelled] = -1
        return found

    def names(self, folder: Path) -> list[str]:
        """From the Decathlon's or nnU-Net's `dataset.json`, or else from the values."""
        given: dict[int, str] = {}
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            for key, value in json.loads((folder / "dataset.json").read_bytes())["labels"].items():
                given |= {value: key} if isinstance(value, int) else {int(key): value}
        usual = {0: "background"} | ({self.values[1]: "foreground"} if self.is_binary else {})
        plain = [str(v) if v < scans.COLOUR else f"#{v - scans.COLOUR:06x}" for v in self.values]
        named = ((usual | given).get(v, name) for v, name in zip(self.values, plain, strict=True))
        return classes.told_apart(list(map(classes.clean_name, named)))

    @property
    def is_binary(self) -> bool:
        return len(self.values) == 2 and self.values[0] == 0


class Survey(NamedTuple):
    """Of all masks: each value's pixels, the values in each mask, and their palette."""

    pixels: collections.Counter[int]
    each: list[set[int]]
    palette: list[int] | None
    has_one_palette: bool


def surveyed(masks: Iterable[scans.Stored]) -> Survey:
    pixels, each, palette = collections.Counter[int](), [], None
    colours: dict[int, set[tuple[int, ...]]] = collections.defaultdict(set)
    for mask in masks:
        values, counts = (x.tolist() for x in np.unique(mask.values, return_counts=True))
        pixels.update(dict(zip(values, counts, strict=True)))
        each.append(set(values))
        palette = max(palette or [], mask.palette or [], key=len) or None
        for value in values:
            colours[value].add(tuple((mask.palette or [])[3 * value : 3 * value + 3]))
    return Survey(pixels, each, palette, all(len(own) == 1 for own in colours.values()))


def _is_lossy(pixels: collections.Counter[int]) -> bool:
    """Nearly all black or white, with a fringe of many other values."""
    levels, counts = scans.unpacked(np.array(list(pixels))).mean(-1), np.array([*pixels.values()])
    is_bright = levels > _WHITE - 16
    near = counts[(levels < 16) | is_bright].sum()
    return len(pixels) > 8 and is_bright.sum() > 2 and near > 0.9 * counts.sum()


def _unlabelled(survey: Survey, is_cube: bool, names: Sequence[str]) -> int | None:
    """By custom: 0 in the map of a hyperspectral scene, and 255 among indices."""
    others = survey.pixels.keys() - {_WHITE}
    if is_cube and 0 in others and len(others) > 2:
        return 0
    if _WHITE not in survey.pixels or len(others) < 2 or max(others) > 2 * len(others) + 20:
        return None
    if others == {0, 1} and not any({1, _WHITE} <= own for own in survey.each):
        one, white = (
            next(n for n, own in zip(names, survey.each, strict=True) if v in own)
            for v in (1, _WHITE)
        )
        raise question(
            f"The mask {one} has the value 1, and {white} has 255. If both mean the foreground, "
            "save them alike.",
            [Choice({"unlabelled": "255"}, "255 as no label")],
        )
    return _WHITE


def decided(
    survey: Survey, unlabelled: int | None, is_cube: bool, names: Sequence[str], notes: list[str]
) -> Coding:
    """Adds to `notes` what it decides by custom."""
    if _is_lossy(survey.pixels):
        notes.append("The masks are black and white with blurred edges, and are cut at half.")
        return Coding([0, _WHITE], are_lossy=True)
    if unlabelled is None and (unlabelled := _unlabelled(survey, is_cube, names)) is not None:
        notes.append(
            f"The value {unlabelled} means unlabelled. To make it a class, add "
            "--config.data.unlabelled=-1."
        )
    values = sorted(survey.pixels.keys() - {unlabelled})
    if not 2 <= len(values) <= _MOST_CLASSES:
        raise errors.UserError(
            f"The masks, such as {names[0]}, have {len(values):,} different values "
            f"({errors.listed(values)}), where 2 to {_MOST_CLASSES} classes are needed. Masks must "
            "be saved without loss, and resized without interpolation."
        )
    return Coding(values, unlabelled, "colours" if values[-1] >= scans.COLOUR else survey.palette)
