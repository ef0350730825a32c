"""Checks a data set that was built in Python, and not by a reader."""

import dataclasses
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import label_sets
from widecaps_jax.data.dataset import Dataset, Split


def _texts(name: str, what: str, values: Any, count: int) -> Any:
    if values is None:
        return None
    if np.shape(values) != (count,):
        raise errors.UserError(
            f"In the dataset's {name} split, {what} must have one value for each of the {count:,} "
            f"images, not the shape {np.shape(values)}."
        )
    cells = np.asarray(values).tolist()
    return np.array(["" if x is None or x != x else str(x) for x in cells], object)


def _described(name: str, split: Split, dataset: Dataset) -> Split:
    """With its files, columns, groups and ids as text."""
    files, groups, ids = (
        _texts(name, field, getattr(split, field), len(split))
        for field in ("files", "groups", "ids")
    )
    if (groups is None) != (dataset.train.groups is None) or (groups is not None and "" in groups):
        raise errors.UserError(
            f"The dataset's {name} split: either every image of every split has a group, or none."
        )
    columns = {
        str(title): _texts(name, f"the column {title!r}", cells, len(split))
        for title, cells in split.columns.items()
    }
    return Split(split.images, split.labels, files, columns, groups, ids)


def _checked_split(name: str, split: Split, dataset: Dataset) -> Split:
    images, labels, classes = split.images, np.asarray(split.labels), len(dataset.class_names)
    is_marked = np.ndim(dataset.train.labels) == 2
    shape: tuple[int, ...] = getattr(images, "shape", ())
    dtype = getattr(images, "dtype", type(images).__name__)
    if len(shape) != 4 or dtype != np.uint8:
        problem = f"images must be uint8 [N, height, width, channels], not {dtype} {shape}"
    elif tuple(shape[1:]) != dataset.image_shape:
        problem = f"images are {shape[1:]}, but the training images are {dataset.image_shape}"
    elif is_marked and (labels.shape != (shape[0], classes) or not np.isin(labels, (0, 1)).all()):
        problem = (
            f"labels must be 0 or 1 in [{shape[0]}, {classes}], a column for each class, or else "
            f"one integer an image in every split, not {labels.dtype} {labels.shape}"
        )
    elif not shape[0] or not (
        is_marked or (labels.shape == shape[:1] and labels.dtype.kind in "iu")
    ):
        problem = (
            f"{len(images)} images need one integer label each, not {labels.dtype} {labels.shape}"
        )
    elif labels.min() < 0 or labels.max() >= classes:
        problem = (
            f"labels run from {labels.min()} to {labels.max()}, but there are {classes} classes"
        )
    else:
        return _described(name, dataclasses.replace(split, labels=labels.astype(np.int32)), dataset)
    raise errors.UserError(f"In the dataset's {name} split, the {problem}.")


def checked(dataset: Dataset) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise errors.UserError(
            "dataset must be a widecaps_jax.data.Dataset(class_names, train, validation, test) of "
            f"Split(images, labels), not a {type(dataset).__name__}."
        )
    splits = {name: _checked_split(name, split, dataset) for name, split in dataset.splits.items()}
    labels = label_sets.plainest([split.labels for split in splits.values()])
    splits = {
        name: dataclasses.replace(split, labels=own)
        for (name, split), own in zip(splits.items(), labels, strict=True)
    }
    return dataclasses.replace(dataset, class_names=list(map(str, dataset.class_names)), **splits)  # type: ignore[arg-type]
