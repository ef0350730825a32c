"""Which axes of an array are its examples, its space and its channels.

Ours are `[N, *space, C]`. `data.axes` names an array's: N, C, and L or HW or DHW for space.
"""

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import scale
from widecaps_jax.data.options import Choice, question

SPACES = ("L", "HW", "DHW")
NOUNS = {1: "signals", 2: "images", 3: "volumes"}
_FEW_BANDS, _FEW_CHANNELS = 24, 16


def _space(axes: str) -> str:
    space = "".join(sorted(set(axes) - set("NC")))
    if space not in SPACES or "N" not in axes or len(set(axes)) < len(axes):
        raise errors.UserError(
            f"data.axes must be N, perhaps C, and L or HW or DHW, in the order of the array, such "
            f"as NL, NCL, NHWC or NDHW; not {axes!r}."
        )
    return space


def band_axis(a: int, b: int, c: int) -> int | None:
    """Of one image's three axes, the first or the last. None for what may be a volume."""
    if c in (1, 3) or a in (1, 3):
        return 2 if c in (1, 3) else 0
    axis = 2 if a == b else 0 if b == c or a < c else 2
    bands, side = (a, b, c)[axis], b
    if a == b == c:
        return 2 if c <= 4 else None
    is_square = a == b or b == c
    is_plain = bands <= _FEW_BANDS or (is_square and not side / 2 <= bands <= 2 * side)
    return axis if is_plain else None


def _side(count: int, rank: int, channels: int = 1) -> int | None:
    side = round((count / channels) ** (1 / rank))
    return side if channels * side**rank == count else None


def are_pixels(array: np.ndarray) -> bool:
    """Whether an array has the values of 8-bit pictures."""
    sample = array[:: array.size // 2**16 + 1]
    return array.dtype.kind in "bu" or any(scale.are_bytes(sample, white) for white in (1, 255))


def _of_rows(array: np.ndarray) -> list[str]:
    """Only MNIST's 28×28 is sure to be a picture."""
    size = array.shape[1]
    if _side(size, 2):
        return ["NHW"] if size == 28 * 28 and are_pixels(array) else ["NL", "NHW"]
    return ["NL", "NHWC", "NCHW"] if _side(size, 2, 3) and are_pixels(array) else ["NL"]


def _readings(array: np.ndarray) -> list[str]:
    """The axes that an array of this shape may well have."""
    sides = array.shape[1:]
    if len(sides) == 1:
        return _of_rows(array)
    if len(sides) == 2:
        few, many, signals = min(sides), max(sides), "NCL" if sides[0] < sides[1] else "NLC"
        is_long = many >= 8 * few and few <= _FEW_CHANNELS and not are_pixels(array)
        if is_long or (few <= 3 and many > 4 * few):
            return [signals]
        may_be_signals = many >= (4 if few <= _FEW_CHANNELS else 8) * few
        return [signals, "NHW"] if may_be_signals else ["NHW"]
    if len(sides) == 3:
        if (axis := band_axis(*sides)) is not None:
            return ["NHWC" if axis else "NCHW"]
        return ["NDHW"] if len(set(sides)) == 1 else ["NDHW", "NHWC", "NCHW"]
    first, last = sides[0], sides[-1]
    return ["NDHWC"] if last <= min(first, 4) else ["NCDHW"] if first <= 4 else ["NDHWC", "NCDHW"]


def _of_rank(array: np.ndarray, rank: int, likely: list[str]) -> list[str]:
    """For a model that is known to take so many axes of space."""
    if own := [axes for axes in likely if len(_space(axes)) == rank]:
        return own
    space = SPACES[rank - 1]
    if array.ndim == 2 and rank == 2 and _side(array.shape[1], 2, 3):
        return ["NHWC", "NCHW"]
    if array.ndim == rank + 2:
        return [f"NC{space}" if array.shape[1] < array.shape[-1] else f"N{space}C"]
    return [f"N{space}"] if array.ndim == rank + 1 else likely


def _unfolded(rows: np.ndarray, axes: str, origin: object) -> np.ndarray:
    """Flat rows as squares or cubes, of one channel or three."""
    rank = len(_space(axes))
    for channels in (1, 3) if "C" in axes else (1,):
        if axes[0] == "N" and rank > 1 and (side := _side(rows.shape[1], rank, channels)):
            return rows.reshape(-1, *(channels if axis == "C" else side for axis in axes[1:]))
    raise errors.UserError(
        f"{origin} has rows of {rows.shape[1]:,} values, which data.axes={axes} cannot unfold. A "
        "row can be one signal (NL), a square image or a cube. Save other shapes as an array."
    )


def of(array: np.ndarray, origin: object, rank: int | None = None, is_text: bool = False) -> str:
    """The axes that its shape leaves no doubt of. `rank` is a model's or a format's.

    In a row of text, a picture's colours come pixel by pixel.
    """
    if not 2 <= array.ndim <= 5 or 0 in array.shape[1:]:
        raise errors.UserError(
            f"{origin} holds an array of shape {array.shape}, not signals [N, length], images "
            "[N, height, width] or volumes [N, depth, height, width], with or without channels."
        )
    likely = _readings(array if len(array) else np.zeros((1, *array.shape[1:]), array.dtype))
    likely = _of_rank(array, rank, likely) if rank else likely
    likely = [each for each in likely if not (is_text and array.ndim == 2 and each == "NCHW")]
    if len(likely) > 1 or rank not in (None, len(_space(likely[0]))):
        raise question(
            f"{origin} has the shape {array.shape}, which leaves its axes in doubt.",
            [Choice({"axes": each}, NOUNS[len(_space(each))]) for each in likely],
        )
    return likely[0]


def arranged(
    array: np.ndarray, origin: object, axes: str | None = None, rank: int | None = None
) -> np.ndarray:
    """A view of the array as `[N, *space, C]`."""
    if array.dtype.kind not in "biuf":
        raise errors.UserError(f"{origin} holds values of type {array.dtype}, not numbers.")
    axes = (axes or of(array, origin, rank)).upper()
    order = f"N{_space(axes)}C"
    if array.ndim == 2 < len(axes):
        array = _unfolded(array, axes, origin)
    if array.ndim != len(axes):
        raise errors.UserError(f"data.axes={axes} does not fit {origin}, of shape {array.shape}.")
    if "C" not in axes:
        array, axes = array[..., None], f"{axes}C"
    return array.transpose([axes.index(axis) for axis in order])


def of_one(
    values: np.ndarray, origin: object, axes: str | None = None, rank: int | None = None
) -> np.ndarray:
    """`arranged`, for a file that holds one example."""
    rank = rank or (1 if values.ndim == 1 else None)
    return arranged(values[None], origin, axes and "N" + axes.upper().replace("N", ""), rank)[0]
