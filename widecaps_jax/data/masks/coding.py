"""How the values in a set of masks stand for classes."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import cells
from widecaps_jax.data.masks import scans
from widecaps_jax.data.options import Choice, ReadOptions, question
from widecaps_jax.data.roles.labels import told_apart

EXACT, NEAREST, NONZERO = "exact", "nearest", "nonzero"
_MOST_CLASSES, _MANY_CLASSES, _WHITE = 200, 20, 255


def spelt(value: int) -> str:
    return str(value) if value < scans.COLOUR else f"#{value - scans.COLOUR:06x}"


def _distances(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    if max(values.max(), others.max()) < scans.COLOUR:
        return np.abs(values[:, None].astype(float) - others)
    colours = (scans.unpacked(x.astype(np.int64)).astype(float) for x in (values, others))
    apart = np.linalg.norm(next(colours)[:, None] - next(colours), axis=-1)
    return np.maximum(apart, values[:, None] != others)  # Black paint is not what is transparent.


class Coding(NamedTuple):
    """How a model's masks are stored.

    Attributes:
        values: Each class's value in a mask.
        unlabelled: A value that means no label, as −1 always does.
        palette: A PNG palette, `"colours"`, or None.
        others: What becomes of other values: refused, or taken for the nearest or the foreground.
        has_background: Whether the first class is the background, which is not scored.
        regions: If unions of classes are scored in their place: each one's classes, by its name.
        channels: If each channel of a scan is a file: how their names end.
    """

    values: list[int]
    unlabelled: int | None = None
    palette: Any = None
    others: str = EXACT
    has_background: bool = True
    regions: Mapping[str, Sequence[int]] = {}
    channels: Sequence[str] = ()

    def indices(self, mask: np.ndarray, name: str) -> np.ndarray:
        """Each pixel's class, or −1."""
        if mask.dtype == np.uint8:
            present, places = np.flatnonzero(np.bincount(mask.ravel())), mask
        else:
            present, places = np.unique(mask, return_inverse=True)
        distances = _distances(present, np.array(self.values))
        found = present != 0 if self.others == NONZERO else distances.argmin(1)
        is_unlabelled = (present == -1) | (present == self.unlabelled)
        if self.others == EXACT and (unknown := present[distances.all(1) & ~is_unlabelled]).size:
            raise errors.UserError(
                f"The mask {name} has the values {errors.listed(map(spelt, unknown))}, and the "
                f"classes have {errors.listed(map(spelt, self.values), 20)}."
            )
        classes = np.zeros(256 if mask.dtype == np.uint8 else len(present), np.int16)
        classes[present if mask.dtype == np.uint8 else ...] = np.where(is_unlabelled, -1, found)
        return classes[places.reshape(mask.shape)]

    def names(self, described: Mapping[str, Any]) -> list[str]:
        """From the Decathlon's or nnU-Net's `dataset.json`, or else from the values."""
        known = {self.values[0]: "background"} if self.has_background else {}
        known |= {self.values[1]: "foreground"} if known and len(self.values) == 2 else {}
        known |= _named_values(described)
        return told_apart([cells.clean(known.get(x, spelt(x))) for x in self.values])


def _declared(described: Mapping[str, Any]) -> dict[str, list[int]]:
    """Each label's values. nnU-Net has them by name, and the Decathlon has the names by value."""
    try:
        labels = dict(described.get("labels", {}))
        if all(re.fullmatch(r"-?\d+", key) for key in labels):
            return {f"{name}": [int(key)] for key, name in labels.items()}
        return {name: [int(x) for x in np.ravel(values)] for name, values in labels.items()}
    except (TypeError, ValueError) as error:
        raise errors.UserError(f"The labels in dataset.json cannot be read: {error}.") from error


def _named_values(described: Mapping[str, Any]) -> dict[int, str]:
    """A value has the name of the smallest label that holds it."""
    labels = sorted(_declared(described).items(), key=lambda label: -len(label[1]))
    return {value: name for name, values in labels for value in values}


class Survey(NamedTuple):
    """Of all masks: each value's pixels, those that fill an area, each mask's, and the palette."""

    pixels: collections.Counter[int]
    solid: set[int]
    each: list[set[int]]
    palette: list[int] | None
    has_one_palette: bool


def _solid(mask: np.ndarray) -> list[int]:
    """The values that some pixel shares with its neighbours along every axis."""
    inner = (slice(1, -1),) * mask.ndim
    is_solid = np.ones(mask[inner].shape, bool)
    for axis in range(mask.ndim):
        for side in (slice(2, None), slice(-2)):
            is_solid &= mask[inner] == mask[(*inner[:axis], side, *inner[axis + 1 :])]
    return np.unique(mask[inner][is_solid]).tolist()


def surveyed(masks: Iterable[scans.Stored]) -> Survey:
    pixels, solid, each, palette = collections.Counter[int](), set[int](), [], None
    colours: dict[int, set[tuple[int, ...]]] = collections.defaultdict(set)
    for mask in masks:
        values, counts = (x.tolist() for x in np.unique(mask.values, return_counts=True))
        pixels.update(dict(zip(values, counts, strict=True)))
        each.append(set(values) - {-1})
        solid.update(_solid(mask.values) if not solid >= set(values) and len(each) < 50 else ())
        palette = max(palette or [], mask.palette or [], key=len) or None
        for value in values if mask.palette else ():
            colours[value].add(tuple((mask.palette or [])[3 * value : 3 * value + 3]))
    del pixels[-1]
    is_even = all(len(own) == 1 for own in colours.values())
    return Survey(pixels, solid, each, palette, is_even)


def _choice(values: Sequence[int], gives: str) -> Choice:
    return Choice({"mask_values": tuple(map(spelt, values))}, gives)


def _background_first(values: Sequence[int], first: int) -> list[int]:
    return [first, *sorted(set(values) - {first})]


def _refuse_blur_and_objects(survey: Survey, values: list[int], is_scene: bool) -> None:
    common = [value for value, _ in survey.pixels.most_common() if value in values]
    choices = [Choice({"mask_values": NONZERO}, "0 as the background, and all else as one class")]
    choices = choices if 0 in values else []
    if len(values) <= _MOST_CLASSES:
        choices.append(_choice(_background_first(values, common[0]), "a class for each value"))
    fringe = set(values) - survey.solid
    if len(fringe) > 2 and 2 * len(fringe) >= len(values) and len(values) - len(fringe) > 1:
        main: list[int] = []
        for value in (x for x in common[:100] if x in survey.solid):
            is_apart = not main or _distances(np.array([value]), np.array(main)).min() > 24
            main += [value] if is_apart else []
        nearest = [_choice(_background_first(main, main[0]), "each pixel as the nearest of these")]
        raise question(
            f"The masks have {len(values):,} values, most of them only along edges, as after "
            "interpolation or JPEG.",
            nearest + choices if main[1:] else choices,
        )
    counts = {len(own) for own in survey.each if own == set(range(len(own)))}
    are_numbered = len(counts) > 2 and all(own == set(range(len(own))) for own in survey.each)
    if (are_numbered and max(counts) > 4) or len(values) > (
        _MOST_CLASSES if is_scene else _MANY_CLASSES
    ):
        raise question(
            f"The masks have {len(values):,} values, perhaps one for each object.",
            choices or [_choice(values[:2], "two classes")],
        )


def _refuse_background(survey: Survey, values: list[int]) -> None:
    commonest = max(values, key=survey.pixels.__getitem__)
    if commonest == 0:
        return
    share = survey.pixels[commonest] / survey.pixels.total()
    firsts = [value for value, _ in survey.pixels.most_common() if value in values][:8]
    choices = [
        _choice(_background_first(values, x), f"{spelt(x)} as the background")
        for x in dict.fromkeys([*firsts, *{0} & {*values}])
    ]
    choices.append(Choice({"mask_values": ("none", *map(spelt, values))}, "no background"))
    raise question(
        f"The masks' commonest value is not 0 but {spelt(commonest)} ({share:.0%} of pixels).",
        choices,
    )


def _unlabelled(survey: Survey, is_scene: bool) -> int | None:
    """By convention: 0 in the map of a hyperspectral scene, and Pascal VOC's 255 among indices."""
    others = survey.pixels.keys() - {_WHITE}
    if is_scene and 0 in others and len(others) > 2:
        return 0
    if _WHITE not in survey.pixels or len(others) < 2 or max(others) > 2 * len(others) + 20:
        return None
    if others == {0, 1} and not any({1, _WHITE} <= own for own in survey.each):
        raise question(
            "Some masks have the value 1, and others 255.",
            [
                Choice({"mask_values": NONZERO}, "both as the foreground"),
                Choice({"unlabelled": _WHITE}, "255 as no label"),
            ],
        )
    return _WHITE


def _parsed(text: str) -> int:
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        colours = np.frombuffer(bytes.fromhex(text[1:]), np.uint8)
        return scans.COLOUR if text == "#000000" else int(scans.packed(colours))
    if not re.fullmatch(r"-?\d+", text):
        raise errors.UserError(
            f"data.mask_values takes numbers, colours such as #ff0000, or nonzero; not {text!r}."
        )
    return int(text)


def _given(texts: Sequence[str], survey: Survey, unlabelled: int | None) -> Coding:
    if tuple(texts) == (NONZERO,):
        return Coding([0, 1], unlabelled, None, NONZERO)
    has_background = texts[0] != "none"
    values = list(map(_parsed, texts[0 if has_background else 1 :]))
    values = [0 if x == scans.COLOUR and x not in survey.pixels else x for x in values]
    if not 2 <= len(set(values)) == len(values) <= _MOST_CLASSES:
        raise errors.UserError(f"data.mask_values needs 2 to {_MOST_CLASSES} different values.")
    palette = "colours" if max(values) >= scans.COLOUR else survey.palette
    return Coding(values, unlabelled, palette, NEAREST, has_background)


def _described(labels: dict[str, list[int]], survey: Survey, unlabelled: int | None) -> Coding:
    unlabelled = labels.pop("ignore", [unlabelled])[0] if unlabelled is None else unlabelled
    declared = {x for own in labels.values() for x in own} | (survey.pixels.keys() & {0})
    values = sorted(declared - {unlabelled})
    regions = {}
    if any(len(own) > 1 for own in labels.values()):
        regions = {k: [values.index(x) for x in own] for k, own in labels.items() if own != [0]}
    return Coding(values, unlabelled, survey.palette, EXACT, values[0] == 0, regions)


def decided(
    survey: Survey,
    described: Mapping[str, Any],
    is_scene: bool,
    options: ReadOptions,
    notes: list[str],
) -> Coding:
    """From the user's keys, from `dataset.json`, or from values that leave no doubt."""
    unlabelled = options.unlabelled
    if options.mask_values:
        return _given(options.mask_values, survey, unlabelled)
    if len(labels := _declared(described)) > 1:
        return _described(labels, survey, unlabelled)
    _refuse_blur_and_objects(survey, sorted(survey.pixels.keys() - {unlabelled}), is_scene)
    if unlabelled is None and (unlabelled := _unlabelled(survey, is_scene)) is not None:
        notes.append(
            f"The value {unlabelled} means unlabelled. To make it a class, add "
            "--config.data.unlabelled=-1."
        )
    if len(values := sorted(survey.pixels.keys() - {unlabelled})) < 2:
        raise errors.UserError(
            f"The masks hold only {errors.listed(values) or 'unlabelled pixels'}."
        )
    if unlabelled != 0:
        _refuse_background(survey, values)
    palette = "colours" if values[-1] >= scans.COLOUR else survey.palette
    return Coding(values, unlabelled, palette, EXACT, unlabelled != 0)
