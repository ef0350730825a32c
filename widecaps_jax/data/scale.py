"""How stored values are scaled, to 0 for black and 255 for white. Decided once for a data set.

The scaled values of 8-bit data are bytes. Those of deeper data are float32, and are not rounded.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data.options import Choice, question

Bound = float | tuple[float, ...]  # For all bands, or for each.
Window = tuple[Bound, Bound] | str
EACH, FILE = "each", "file"
_BYTES = (0.0, 255.0)
SAMPLE_IMAGES = 1000  # Evenly spaced training images decide the window.
_VALUES_AN_IMAGE = 2**14
_STRAY_SHARE = 1e-4  # Hot pixels and the like, which must not decide the range.


class Scaled(np.ndarray):
    """Values that have been through a window, so that a model does not apply it again.

    Indexing and joining keep the mark, and arithmetic drops it.
    """

    __array_priority__ = 1.0

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)


def as_scaled(images: Any) -> Scaled:
    return np.asarray(images).view(Scaled)


class Pixels(np.ndarray):
    """Stored values, with what their file says about them.

    Attributes:
        missing: The value that stands for no data.
        shown: The scaled values that a viewer would show, from a DICOM file's own depth and window.
        span: How many stored values lie between that viewer's black and white.
        spacing: The size of a pixel, in millimetres.
        rate: A recording's samples a second.
    """

    missing: float | None = None
    shown: Any = None
    span: float | None = None
    spacing: tuple[float, ...] | None = None
    rate: int | None = None

    def __getitem__(self, index: Any) -> Any:
        if isinstance(found := super().__getitem__(index), Pixels):
            found.rate = self.rate
        return found


def _known(values: np.ndarray) -> np.ndarray | bool:
    """False wherever the file says that there is no data."""
    if (missing := getattr(values, "missing", None)) is None:
        return True
    plain = np.asarray(values)
    return ~np.isnan(plain) if math.isnan(missing) else plain != missing


class Scale(NamedTuple):
    """From the values of `pixel_type`, with the bands last, to scaled values.

    It depends on nothing but the example's own values.

    Attributes:
        window: The values that become black and white. With `"each"` they are every example's own
            least and greatest in each band. With `"file"` they are those that its DICOM file gives.
        rounded: Whether the scaled values of a deeper type are kept as bytes.
        photographs: Whether the examples are pictures, which may also come in another depth.
        clips_strays: Whether `"each"` passes over a few values that lie far from all others.
    """

    window: Window = _BYTES
    pixel_type: str = "uint8"
    rounded: bool = False
    photographs: bool = True
    clips_strays: bool = True

    @classmethod
    def from_json(cls, window: Any, *fields: Any) -> "Scale":
        if not isinstance(window, str):
            window = tuple(tuple(end) if isinstance(end, Sequence) else end for end in window)
        return cls(window, *fields)

    @property
    def keeps_bytes(self) -> bool:
        """Whether 8-bit values are scaled already, as they are in a picture beside deeper ones."""
        return self.window == _BYTES or (self.pixel_type != "uint8" and self.photographs)

    @property
    def dtype(self) -> np.dtype:
        """That of a data set's scaled values."""
        return np.dtype(np.uint8 if self.rounded or self.pixel_type == "uint8" else np.float32)

    def marked(self, scaled: np.ndarray) -> np.ndarray:
        """As `Scaled`, unless nothing would happen to them anyway."""
        is_plain = scaled.dtype == object or (scaled.dtype == np.uint8 and self.keeps_bytes)
        return scaled if is_plain else scaled.view(Scaled)

    def strays(self, size: int) -> int:
        """How many of a band's values may be hot pixels, at either end."""
        return min(size // 500, 32) if self.clips_strays else 0

    def own_range(self, values: np.ndarray, space: tuple[int, ...], known: Any) -> tuple[Any, Any]:
        """Each band's least and greatest value; or the next after the strays, if those lie further
        from it than all the others span.
        """
        low = values.min(space, keepdims=True, initial=np.inf, where=known)
        high = values.max(space, keepdims=True, initial=-np.inf, where=known)
        size = math.prod(values.shape[axis] for axis in space)
        if not (count := self.strays(size)):
            return low, high
        flat = np.where(known, values, low).reshape(*values.shape[: space[0]], size, -1)
        ranked = np.partition(flat, [count, size - 1 - count], -2)
        inner = (ranked[..., i, :].reshape(low.shape) for i in (count, size - 1 - count))
        return without_strays(low, high, *inner, where=np.where)

    def _exact(self, values: np.ndarray, space: tuple[int, ...]) -> np.ndarray:
        if self.window == FILE and (shown := getattr(values, "shown", None)) is not None:
            return shown
        known, exact = _known(values), np.array(values, np.result_type(values.dtype, np.float32))
        if values.dtype.kind == "f" and not np.isfinite(exact).all(where=known):
            raise ValueError("it has NaN or infinite pixels")
        if isinstance(self.window, str):
            low, high = self.own_range(exact, space, known)
            width = np.where(high > low, high - low, 1)
        else:
            low, width = np.array(self.window[0]), np.subtract(*self.window[::-1])
            if low.size not in (1, values.shape[-1]):
                raise ValueError(f"it has {values.shape[-1]} band(s), where {low.size} are needed")
            if self.pixel_type == "uint8" and self.photographs and values.dtype != np.uint8:
                exact *= 255 / _whites(values, (*space, values.ndim - 1))
        exact -= low.astype(exact.dtype)
        exact *= (255 / width).astype(exact.dtype)
        np.copyto(exact, 0, where=np.logical_not(known))
        return exact.clip(0, 255, out=exact).astype(np.float32, copy=False)

    def apply(self, values: np.ndarray, is_batch: bool = False) -> np.ndarray:
        """Not rounded. Raises ValueError for values that have no place among them."""
        if values.dtype == np.uint8 and self.keeps_bytes and self.window != FILE:
            return np.asarray(values)
        return self._exact(values, tuple(range(is_batch, values.ndim - 1)))

    def stored(self, values: np.ndarray, is_batch: bool = False) -> np.ndarray:
        """The scaled values in the type that a data set keeps them in."""
        scaled = self.apply(values, is_batch)
        is_inexact = scaled.dtype != np.uint8 and self.dtype == np.uint8
        return (np.rint(scaled) if is_inexact else scaled).astype(self.dtype, copy=False)

    def values(self, scaled: np.ndarray) -> np.ndarray:
        """Back in the data's units. Where each example has its own scale, from 0 to 1."""
        low, high = (0, 1) if isinstance(self.window, str) else map(np.array, self.window)
        return low + np.asarray(scaled) / 255 * (high - low)

    def __str__(self) -> str:
        if isinstance(self.window, str):
            source = "example's least and greatest value" if self.window == EACH else "file's own"
            return f"each {source}"
        lows, highs = (np.atleast_1d(end).tolist() for end in self.window)
        if len(lows) == 1:
            return f"from {lows[0]:g} to {highs[0]:g}"
        bands = (f"{low:g} to {high:g}" for low, high in zip(lows, highs, strict=True))
        return f"by band, {errors.listed(bands, 6)}"


def without_strays(low: Any, high: Any, *inner: Any, where: Any) -> tuple[Any, Any]:
    """`where` is NumPy's or JAX's."""
    least, most = inner
    span = where(most > least, most - least, np.inf)
    return where(least - low > span, least, low), where(high - most > span, most, high)


def _whites(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """For each picture of another type than the 8 bits that were trained on."""
    plain = np.asarray(values)
    low, high = (f(plain, axes, keepdims=True, initial=0).astype("f4") for f in (np.min, np.max))
    if plain.dtype == np.uint16:
        return np.where(high > 255, 65535, 255)
    are_fractions = (
        (plain > 2).mean(axes, keepdims=True) <= 0.001 if plain.dtype.kind in "bf" else False
    )
    whites = np.where(are_fractions & (high >= 0), 1, 255)
    if ((low < -whites / 2) | (high > 510)).any():
        raise ValueError(
            f"it has pixels from {low.min():g} to {high.max():g}, where the training images have 8 "
            "bits. Scale them to 0..1 or 0..255"
        )
    return whites


def checked_window(window: Any) -> Window | None:
    if window is None or (isinstance(window, str) and window == EACH):
        return window
    try:
        low, high = map(float, window.split(",") if isinstance(window, str) else window)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise errors.UserError(
            f"data.window must be each, or LOW,HIGH with LOW the lesser, not {window}."
        )
    return low, high


def are_bytes(values: np.ndarray, white: float) -> bool:
    """Whether these are 8-bit pixel values, on a scale from 0 to `white`."""
    scaled = values.astype(float) * (255 / white)
    is_within = scaled.min() > -0.5 and 0.5 < scaled.max() < 255.5
    return bool(is_within and np.abs(scaled - scaled.round()).max() < 1e-3)


def _window(values: np.ndarray) -> tuple[float, float]:
    """A customary range if the values fill it or lose nothing in it, and else their own."""
    values = np.sort(values)
    stray = min(math.ceil(len(values) * _STRAY_SHARE), (len(values) - 1) // 2)
    least, low, high, most = (float(values[i]) for i in (0, stray, -1 - stray, -1))
    if low == high:
        low, high = least, most
    usual = values[(values >= low) & (values <= high)][:: len(values) // 2**20 + 1]
    for white in (1, 255, 65535):
        is_within = -0.01 * white <= low and high <= 1.01 * white
        if is_within and (are_bytes(usual, white) or high - low >= 0.8 * white):
            return 0.0, float(white)
    reach = (high - low) / 10
    low, high = least if least >= low - reach else low, most if most <= high + reach else high
    return (low, high) if low < high else (min(low, 0), max(high, 1))


def sampled(image: np.ndarray) -> np.ndarray:
    """`[positions, bands]`, of positions that have data."""
    plain = np.asarray(image)
    usable = (np.isfinite(plain) & _known(image)).all(-1)
    values = plain.reshape(-1, plain.shape[-1]) if usable.all() else plain[usable]
    most = max(_VALUES_AN_IMAGE // values.shape[1], 256)
    if len(values) > most:
        ends = [values.argmin() // values.shape[1], values.argmax() // values.shape[1]]
        return values[[*ends, *np.random.default_rng(0).integers(len(values), size=most)]]
    return values


def _of_deep(deep: list[np.ndarray], spans: list[float | None], rank: int) -> Scale:
    is_alike = len({values.shape[1] for values in deep}) == 1
    values = np.concatenate([x if is_alike else x.reshape(-1, 1) for x in deep])
    if (stated := list(filter(None, spans))) and max(stated) > 2 * min(stated):
        return Scale(FILE, values.dtype.name)
    # MRI has no unit: one scan's values may be thousands of times another's.
    ranges = np.quantile([np.ptp(x.astype(float)) for x in deep], [0.01, 0.99])
    if rank == 3 and ranges[1] > 8 * ranges[0] > 0:
        raise _which_window(
            f"The volumes' values span from {ranges[0]:.3g} to {ranges[1]:.3g}.", values
        )
    shared = _window(values.ravel())
    if shared[0] == 0 and are_bytes(values[:: len(values) // 2**18 + 1], shared[1]):
        return Scale(shared, values.dtype.name, rounded=True)
    windows = [_window(band) for band in values.T] if values.shape[1] > 1 else [shared]
    lows, highs = zip(*windows, strict=True)
    # Bands of about one range share a window, which keeps a picture's colours.
    are_alike = 2 * np.subtract(highs, lows).min() >= max(highs) - min(lows)
    return Scale((min(lows), max(highs)) if are_alike else (lows, highs), values.dtype.name)


def _which_window(problem: str, values: np.ndarray) -> errors.UserError:
    own = Choice({"window": EACH}, "each example on its own scale, if its level means nothing")
    return question(
        problem, [own, Choice({"window": _window(values.ravel())}, "one scale for all")]
    )


def _are_photographs(samples: list[np.ndarray], white: float) -> bool:
    """Whether none is so dark that it could be another's values as fractions of white."""
    peaks = np.array([x.max() * (1 if x.dtype == np.uint8 else 255 / white) for x in samples])
    peaks = peaks[peaks > 0]
    is_shaded = white > 1 or len(np.unique(samples[0])) > 2
    return bool(len(peaks) and peaks.min() > 4 and np.median(peaks) >= 32 and is_shaded)


def decide(
    training: Iterable[np.ndarray], window: Window | None
) -> tuple[Scale, tuple[float, float]]:
    """The scale for these examples, whose bands are last, and their least and greatest value."""
    samples, spans, rank = [], [], 2
    for image in training:
        samples += [values] if (values := sampled(image)).size else []
        spans.append(getattr(image, "span", None))
        rank = image.ndim - 1
    bounds = [float(end) for values in samples for end in (values.min(), values.max())]
    seen = (min(bounds, default=0.0), max(bounds, default=0.0))
    deep = [values for values in samples if values.dtype != np.uint8]
    kind = np.result_type(*{values.dtype for values in deep} or [np.uint8])
    if not deep or (kind.kind in "iu" and kind.itemsize > 2 and seen[0] >= 0 and seen[1] < 256):
        to = Scale(window or ((0.0, 1.0) if seen[1] == 1 else _BYTES))
        return to._replace(photographs=rank == 2 and _are_photographs(samples, 255)), seen
    to = Scale(window, kind.name) if window else _of_deep(deep, spans, rank)
    white = next((x for x in (1, 255, 65535) if to.window == (0, x)), None)
    photographs = bool(rank == 2 and white and _are_photographs(samples, white))
    if len(deep) < len(samples) and not (photographs or window or to.window == _BYTES):
        raise _which_window("Some examples have 8 bits, and others more.", np.array(bounds))
    return to._replace(photographs=photographs), seen
