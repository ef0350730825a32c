"""A few images of each class and split, just as the network gets them."""

import math
from typing import NamedTuple

import numpy as np

from widecaps_jax.data import splitting
from widecaps_jax.data.dataset import Dataset

IMAGES_A_CLASS = {"train": 6, "validation": 2, "test": 2}
_FEWEST_CLASSES, _MOST_CLASSES, _BYTES = 4, 24, 2**23


class Preview(NamedTuple):
    """Each image has the index of the class that it stands for, and its split's name."""

    images: np.ndarray
    labels: np.ndarray
    splits: np.ndarray


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def of(dataset: Dataset) -> Preview:
    """Evenly spaced over the classes, if they are many, and over each class's images."""
    fitting = _BYTES // (math.prod(dataset.image_shape) * sum(IMAGES_A_CLASS.values()))
    trained = np.flatnonzero(splitting.counts(dataset.train.labels, 0))
    classes = _spread(trained, min(max(fitting, _FEWEST_CLASSES), _MOST_CLASSES))
    images, labels, splits = [], [], []
    for name, split in dataset.splits.items():
        own = [_spread(splitting.having(split.labels, c), IMAGES_A_CLASS[name]) for c in classes]
        rows = np.concatenate(own)
        images.append(np.asarray(split.images[rows]))
        labels.append(np.repeat(classes, list(map(len, own))))
        splits += [name] * len(rows)
    return Preview(np.concatenate(images), np.concatenate(labels), np.array(splits))


def viewable(image: np.ndarray) -> np.ndarray:
    """Grey `[H, W]` or colour `[H, W, 3]`. Any other number of bands is a grid of grey tiles."""
    height, width, bands = image.shape
    if bands in (1, 3):
        return image[..., 0] if bands == 1 else image
    across = math.ceil(bands**0.5)
    down = math.ceil(bands / across)
    tiles = np.pad(image, ((0, 1), (0, 1), (0, across * down - bands)), constant_values=255)
    tiles = tiles.reshape(height + 1, width + 1, down, across).transpose(2, 0, 3, 1)
    return tiles.reshape(down * (height + 1), across * (width + 1))[:-1, :-1]
