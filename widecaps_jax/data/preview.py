"""A few images of each class and split, just as the network gets them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from widecaps_jax.data import recordings, splitting
from widecaps_jax.data.dataset import Dataset
from widecaps_jax.data.scale import Scale

IMAGES_A_CLASS = {"train": 6, "validation": 2, "test": 2}
_FEWEST_CLASSES, _MOST_CLASSES, _BYTES = 4, 24, 2**23
_SIGNAL_SIZE = (240, 100)
COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#17becf")


class Preview(NamedTuple):
    """Each image has the index of the row that it stands in, such as its class, and its split."""

    images: np.ndarray
    labels: np.ndarray
    splits: np.ndarray


def spread(items: np.ndarray, most: int) -> np.ndarray:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def as_bytes(scaled: Any) -> np.ndarray:
    scaled = np.asarray(scaled)
    return scaled if scaled.dtype == np.uint8 else np.rint(scaled).astype(np.uint8)


def shown(examples: Any, shape: tuple[int, ...]) -> np.ndarray:
    """As bytes. Of signals: their first windows, unrounded, since a quiet one varies little."""
    if len(shape) != 2:
        return as_bytes(examples)
    windows = [recordings.cut(x, 0, shape[0]) for x in examples]
    return np.array(windows, np.float32).reshape(
        len(windows), *(windows[0].shape if windows else shape)
    )


def of(dataset: Dataset, kinds: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Preview:
    """Evenly spaced over the classes, if they are many, and over each class's images.

    `kinds` turns labels that are not classes into some.
    """
    shape = dataset.image_shape
    if dataset.noun == "signals":
        windows = recordings.window_for(dataset.train.images, None)
        shape = (windows.get("window", shape[0]), shape[1])
    fitting = _BYTES // (math.prod(shape) * sum(IMAGES_A_CLASS.values()))
    trained = np.flatnonzero(splitting.counts(kinds(dataset.train.labels), 0))
    classes = spread(trained, min(max(fitting, _FEWEST_CLASSES), _MOST_CLASSES))
    images, labels, splits = [], [], []
    for name, split in dataset.splits.items():
        having = (splitting.having(kinds(split.labels), c) for c in classes)
        own = [spread(rows, IMAGES_A_CLASS[name]) for rows in having]
        rows = np.concatenate(own)
        images.append(shown(split.images[rows], shape))
        labels.append(np.repeat(classes, list(map(len, own))))
        splits += [name] * len(rows)
    return Preview(np.concatenate(images), np.concatenate(labels), np.array(splits))


def _drawn(signal: np.ndarray, scale: Scale | None) -> np.ndarray:
    """A line for each channel, and with a `scale` the first's least and greatest value.

    It is drawn large and then shrunk, which smooths it.
    """
    width, height = 3 * np.array(_SIGNAL_SIZE)
    picture = Image.new("RGB", (width, height), "white")
    low, high = (signal.min(), signal.max()) if scale else (0, 255)
    draw, across = ImageDraw.Draw(picture), np.linspace(140 if scale else 0, width - 1, len(signal))
    for channel, colour in zip(signal.T, COLOURS, strict=False):
        down = 4 + (height - 9) * (high - channel.astype(float)) / (high - low or 1)
        draw.line(np.stack([across, down], 1).ravel().tolist(), colour, 4)
    for level, top, anchor in ((high, 4, "rt"), (low, height - 4, "rb")) if scale else ():
        value = np.ravel(scale.values(np.array(level)))[0]  # type: ignore[union-attr]
        draw.text((130, top), f"{value:.3g}", "#444", font_size=36, anchor=anchor)
    return np.asarray(picture.reduce(3))


def slices(volume: np.ndarray, fill: float = 0) -> np.ndarray:
    """The middle slice across each axis, side by side, with the later axis pointing up."""
    cuts = [np.rot90(volume.take(volume.shape[axis] // 2, axis)) for axis in range(3)]
    height = max(map(len, cuts))
    margins = [[(0, height - len(cut)), (0, 1), (0, 0)] for cut in cuts]
    padded = [np.pad(c, m, constant_values=fill) for c, m in zip(cuts, margins, strict=True)]
    return np.hstack(padded)[:, :-1]


def viewable(example: np.ndarray, scale: Scale | None = None) -> np.ndarray:
    """Grey `[H, W]` or colour `[H, W, 3]` bytes. Other bands make a grid of grey tiles."""
    if example.ndim == 2:
        return _drawn(np.asarray(example), scale)
    image = as_bytes(slices(example, 255) if example.ndim == 4 else example)
    height, width, bands = image.shape
    if bands in (1, 3):
        return image[..., 0] if bands == 1 else image
    across = math.ceil(bands**0.5)
    down = math.ceil(bands / across)
    tiles = np.pad(image, ((0, 1), (0, 1), (0, across * down - bands)), constant_values=255)
    tiles = tiles.reshape(height + 1, width + 1, down, across).transpose(2, 0, 3, 1)
    return tiles.reshape(down * (height + 1), across * (width + 1))[:-1, :-1]
