"""Checks a data set that was built in Python, and not by a reader."""

import dataclasses
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import axes as layouts
from widecaps_jax.data import scale
from widecaps_jax.data.dataset import Dataset, Rows, Split
from widecaps_jax.data.options import MASK, NONE, NUMBER
from widecaps_jax.data.roles.labels import plainest, told_apart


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


def _labels_problem(labels: np.ndarray, count: int, dataset: Dataset) -> str | None:
    classes, found = len(dataset.class_names), f"not {labels.dtype} {labels.shape}"
    if dataset.target == NUMBER:
        fits = labels.shape == (count, classes) and labels.dtype.kind in "iuf"
        if fits and np.isfinite(labels).all():
            return None
        return f"labels must be finite numbers in [{count}, {classes}], one for each name, {found}"
    if dataset.target == NONE:
        return None if labels.shape == (count,) else f"labels must be {count} zeros, {found}"
    if np.ndim(dataset.train.labels) == 2:
        if labels.shape == (count, classes) and np.isin(labels, (0, 1)).all():
            return None
        return (
            f"labels must be 0 or 1 in [{count}, {classes}], a column for each class, or else "
            f"one integer an image in every split, {found}"
        )
    if not count or labels.shape != (count,) or labels.dtype.kind not in "iu":
        return f"{count} images need one integer label each, {found}"
    if labels.min() < 0 or labels.max() >= classes:
        return f"labels run from {labels.min()} to {labels.max()}, but there are {classes} classes"
    return None


def _checked_split(name: str, split: Split, dataset: Dataset) -> Split:
    images, labels = split.images, np.asarray(split.labels)
    labels = labels[:, None] if dataset.target == NUMBER and labels.ndim == 1 else labels
    shape: tuple[int, ...] = getattr(images, "shape", ())
    dtype = getattr(images, "dtype", type(images).__name__)
    if len(shape) not in (3, 4, 5) or getattr(dtype, "kind", "O") not in "biuf":
        problem = f"images must be numbers in [N, *space, channels], not {dtype} {shape}"
    elif tuple(shape[1:]) != (usual := tuple(dataset.train.images.shape[1:])):
        problem = f"images are {shape[1:]}, but the training images are {usual}"
    elif not (problem := _labels_problem(labels, shape[0], dataset) or ""):
        labels = labels.astype(float if dataset.target == NUMBER else np.int32)
        return _described(name, dataclasses.replace(split, labels=labels), dataset)
    raise errors.UserError(f"In the dataset's {name} split, the {problem}.")


def _with_scale(dataset: Dataset, window: scale.Window | None, axes: str | None) -> Dataset:
    """Arrays of stored values get their axes and their scale, as those in a file do."""
    if dataset.stock or isinstance(dataset.train.images, scale.Scaled | Rows):
        return dataset
    arrays = {name: split.images for name, split in dataset.splits.items()}
    if axes or len(getattr(arrays["train"], "shape", ())) in (2, 3):
        arrays = {
            k: layouts.arranged(np.asarray(x), f"The {k} split", axes) for k, x in arrays.items()
        }
    to, train = scale.Scale(), arrays["train"]
    if isinstance(train, np.ndarray) and train.dtype.kind in "biuf" and train.size:
        to, _ = scale.decide(train[:: len(train) // scale.SAMPLE_IMAGES + 1], window)
        try:
            arrays = {k: to.marked(to.stored(np.asarray(x), True)) for k, x in arrays.items()}
        except ValueError as error:
            raise errors.UserError(f"The dataset cannot be used: {error}.") from error
    return dataset.mapped(lambda k, split: dataclasses.replace(split, images=arrays[k]), scale=to)


def checked(
    dataset: Dataset, window: scale.Window | None = None, axes: str | None = None
) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise errors.UserError(
            "dataset must be a widecaps_jax.data.Dataset(class_names, train, validation, test) of "
            f"Split(images, labels), not a {type(dataset).__name__}."
        )
    if dataset.target == MASK and not dataset.coding:
        raise errors.UserError("A dataset with masks must come from data.load_dataset.")
    if dataset.stock and dataset.train.images.dtype == object:
        return dataset
    given = _with_scale(dataset, window, axes)
    names = told_apart(list(map(str, given.class_names)))
    dataset = given.mapped(lambda k, split: _checked_split(k, split, given), class_names=names)
    if dataset.target == NUMBER:
        return dataset
    labels = iter(plainest([split.labels for split in dataset.splits.values()]))
    return dataset.mapped(lambda _, split: dataclasses.replace(split, labels=next(labels)))
