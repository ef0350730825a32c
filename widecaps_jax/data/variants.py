"""Tasks that are made of an ordinary data set, with the same random numbers whatever the seed."""

import dataclasses

import numpy as np
from PIL import Image

from widecaps_jax import errors
from widecaps_jax.data.dataset import Dataset, Split

_ROTATED_ENDS = (10 / 70, 12 / 70)  # Of MNIST, 10,000 to train on and 2,000 to validate.


def check(dataset: Dataset, task: str) -> None:
    is_plain = (dataset.target, dataset.noun, dataset.multilabel) == ("class", "images", False)
    if not is_plain or dataset.train.groups is not None:
        raise errors.UserError(f"data.task={task} needs images with one label each, and no groups.")


def _turned(image: np.ndarray, degrees: float) -> np.ndarray:
    bands = (Image.fromarray(band) for band in np.moveaxis(image, -1, 0))
    return np.dstack([np.asarray(x.rotate(degrees, Image.Resampling.BILINEAR)) for x in bands])


def rotated(dataset: Dataset) -> Dataset:
    """All images, each at one random angle, divided as Larochelle et al. (2007) divide theirs."""
    whole, rng = dataset.pooled(), np.random.default_rng(0)
    angles = rng.uniform(0, 360, len(whole))
    images = np.stack(list(map(_turned, np.asarray(whole.images), angles)))
    whole = dataclasses.replace(whole, images=images)
    ends = [round(share * len(whole)) for share in _ROTATED_ENDS]
    if not 0 < ends[0] < ends[1]:
        raise errors.UserError(f"{len(whole)} images are too few for data.task=rotated.")
    train, validation, test = map(
        whole.take, map(np.sort, np.split(rng.permutation(len(whole)), ends))
    )
    origins = {"train": "a seventh of all images, each at a random angle"}
    origins |= {"validation": "a fifth as many", "test": "the rest"}
    return dataclasses.replace(
        dataset, train=train, validation=validation, test=test, origins=origins
    )


def _shifted(images: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    padded = np.pad(images, [(0, 0), (most, most), (most, most), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:3], (1, 2))
    tops, lefts = rng.integers(2 * most + 1, size=(2, len(images)))
    return np.moveaxis(windows[np.arange(len(images)), tops, lefts], 1, -1)


def overlaid(split: Split, classes: int, shift: int) -> Split:
    """Each image with a random one of another class: both shifted, added and clipped."""
    labels, rng = split.labels, np.random.default_rng(0)
    if len(np.unique(labels)) < 2:
        raise errors.UserError("data.task=overlap needs images of two classes in every split.")
    partners = np.arange(len(split))
    while (same := labels[partners] == labels).any():
        partners[same] = rng.integers(len(split), size=same.sum())
    images = np.asarray(split.images)
    first, second = _shifted(images, shift, rng), _shifted(images[partners], shift, rng)
    one_hot, names = np.eye(classes, dtype=np.int32), split.names.astype(object)
    return Split(
        first + np.minimum(second, 255 - first),
        one_hot[labels] + one_hot[labels[partners]],
        ids=names + " + " + names[partners],
        hashes=split.hashes,
    )


def overlapping(dataset: Dataset, shift: int) -> Dataset:
    """MultiMNIST (Sabour et al. 2017). Training images stay single: each step pairs them anew."""
    classes, held = len(dataset.class_names), [name for name in dataset.splits if name != "train"]
    origins = {name: f"{dataset.origin(name)}, in overlapping pairs" for name in held}
    one_hot = np.eye(classes, dtype=np.int32)[dataset.train.labels]
    train = dataclasses.replace(dataset.train, labels=one_hot)
    return dataset.mapped(
        lambda name, split: train if name == "train" else overlaid(split, classes, shift),
        origins={**dataset.origins, **origins},
    )
