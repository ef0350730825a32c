"""Arrays that are given to a trained model: scaled as it was trained, and checked."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import axes as layouts
from widecaps_jax.data import decode, recordings
from widecaps_jax.data.dataset import Rows, Scan, ragged
from widecaps_jax.data.scale import Scale, Scaled
from widecaps_jax.units import times

# For each measure of an image, its mean and deviation over the training images.
Statistics = dict[str, list[float]]
_SAMPLE_VALUES, _SAMPLE_SCANS = 2**22, 64
_LEAST_DEVIATION = 0.02


class Intake(NamedTuple):
    """How a trained model takes stored values.

    Attributes:
        shapes: Those that need no resizing. Others are resized to the first.
        resizes: False for signals, unless they were resized for training.
        rate: That its recordings were sampled at.
    """

    shapes: Sequence[decode.Shape]
    scale: Scale
    axes: str | None = None
    resizes: bool = True
    rate: int | None = None


def scaled_signal(signal: np.ndarray, intake: Intake) -> np.ndarray:
    """Of one signal `[length, channels]`, at its own length. Raises ValueError."""
    recordings.common_rate([signal], ["The recording"], intake.rate)
    signal, channels = recordings.trimmed(signal), intake.shapes[0][-1]
    if signal.ndim != 2 or signal.shape[1] != channels or not len(signal):
        raise ValueError(f"it is {times(signal.shape)}, not a signal of {channels} channel(s)")
    return intake.scale.apply(signal)


def _of_signals(signals: Iterable[Any], intake: Intake) -> np.ndarray:
    def scan(x: Any) -> Scan:
        return Scan(
            scaled_signal(layouts.of_one(np.asarray(x), "A signal", intake.axes, 1), intake)
        )

    return ragged([x if isinstance(x, Scan) else scan(x) for x in signals])


def scaled(images: Any, intake: Intake) -> Any:
    """A batch of stored values, scaled. A data set's own are scaled already.

    Nothing is rounded. Signals keep their lengths, which in a list may differ.
    """
    try:
        is_ragged = getattr(images, "dtype", None) == np.dtype(object) or (
            isinstance(images, list | tuple) and len(set(map(np.shape, images))) > 1
        )
        if is_ragged and not intake.resizes:
            return _of_signals(images[:], intake)
        return _of_one_shape(images, intake)
    except errors.UserError:
        raise
    except ValueError as error:
        raise errors.UserError(f"The batch cannot be used: {error}.") from error


def _of_one_shape(images: Any, intake: Intake) -> Any:
    shapes, scale, axes = intake[:3]
    are_scaled, rank = isinstance(images, Scaled | Rows), len(shapes[0]) - 1
    are_scaled = are_scaled or (getattr(images, "dtype", None) == np.uint8 and scale.keeps_bytes)
    if are_scaled and images.shape[1:] in shapes:
        return images
    array = np.asarray(images)
    is_flat = array.ndim == 2 and array.shape[1] == np.prod(shapes[0])
    lacks_an_axis = array.ndim < 2 or (array.ndim <= rank and not is_flat)
    if array.shape == shapes[0] or lacks_an_axis:
        sides = {1: "length", 2: "height, width", 3: "depth, height, width"}[rank]
        raise errors.UserError(
            f"Expected a batch [N, {sides}, channels], not the shape {array.shape}. "
            "For one image, pass image[None]."
        )
    if axes and (array.ndim not in (len(axes), 2) or isinstance(images, Scaled)):
        axes = None
    if axes or array.shape[1:] not in shapes:
        array = layouts.arranged(array, "The batch", axes, rank)
    if not intake.resizes and (array.shape[1:] not in shapes or np.isnan(array[:, [0, -1]]).any()):
        return ragged([Scan(x if are_scaled else scaled_signal(x, intake)) for x in array])
    array = array if are_scaled else scale.apply(array, is_batch=True)
    if array.shape[1:] in shapes:
        return array
    fitted = [decode.fit(image, shapes[0]) for image in array]
    return np.array(fitted, array.dtype).reshape(-1, *shapes[0])


def _thinned(example: Any) -> np.ndarray:
    values = recordings.values_of(example)
    rank = values.ndim - 1
    step = int((_SAMPLE_SCANS * values.size / _SAMPLE_VALUES) ** (1 / rank)) + 1
    return np.asarray(values[(slice(None, None, step),) * rank], np.float32)


def _measures(images: Any) -> dict[str, np.ndarray]:
    """In 0..1, for each image of an evenly spaced sample."""
    if images.dtype == object:  # Scans or recordings, each of its own size.
        sample = [_thinned(x) / 255 for x in images[:: len(images) // _SAMPLE_SCANS + 1]]
        means, deviations = np.array([(x.mean(), x.std()) for x in sample]).T
        return {"brightness": means, "contrast": deviations}
    step = int(np.prod(images.shape)) // _SAMPLE_VALUES + 1
    pixels = np.asarray(images[::step], np.float32) / 255
    rim, each = np.ones(pixels.shape[1:-1], bool), tuple(range(1, pixels.ndim))
    rim[(slice(1, -1),) * rim.ndim] = False
    return {
        "brightness": pixels.mean(each),
        "contrast": pixels.std(each),
        "brightness at the rim": pixels[:, rim].mean((1, 2)),
    }


def statistics(images: Any) -> Statistics:
    return {
        name: [round(float(x.mean()), 4), round(float(x.std()), 4)]
        for name, x in _measures(images).items()
    }


def _unlike(name: str, own: float, mean: float, deviation: float, rank: int, scale: Scale) -> str:
    noun, unit = layouts.NOUNS[rank], " of white"
    if rank == 1:
        low, high = (float(scale.values(np.array(end)).mean()) for end in (0, 255))
        start, deviation, unit = 0 if name == "contrast" else low, deviation * (high - low), ""
        own, mean = (start + x * (high - low) for x in (own, mean))
        name = {"brightness": "mean", "contrast": "deviation"}.get(name, "mean at the ends")
    return (
        f"These {noun} are unlike the training {noun}: their {name} is {own:.3g}{unit}, against "
        f"{mean:.3g} ± {deviation:.2g}. If they are inverted, or on another scale, the predictions "
        "mean little."
    )


def unlike_training(images: Any, known: Statistics, rank: int, scale: Scale) -> str | None:
    """A warning, if the batch's mean of a measure lies far from the training images'.

    Images of one class share a look, so even a large batch may lie some deviations away.
    """
    if not len(images):
        return None
    for name, values in _measures(images).items():
        if name in known:
            (mean, deviation), own = known[name], float(values.mean())
            if abs(own - mean) > (2.5 + 3 / len(values) ** 0.5) * max(deviation, _LEAST_DEVIATION):
                return _unlike(name, own, mean, deviation, rank, scale)
    return None
