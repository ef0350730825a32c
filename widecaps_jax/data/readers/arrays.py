"""Arrays of images and of labels in any usual layout, in ours."""

from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import label_sets
from widecaps_jax.data.image_files import NO_VOLUMES, band_axis


def as_images(array: np.ndarray, origin: Any) -> np.ndarray:
    """Any usual layout of an array of images, as `[N, H, W, bands]`, with the same values."""
    shape = array.shape
    if array.dtype.kind not in "biuf":
        raise errors.UserError(f"{origin} holds pixels of type {array.dtype}, not numbers.")
    if array.ndim == 2 and (side := round(shape[1] ** 0.5)) ** 2 == shape[1]:
        array = array.reshape(len(array), side, side)
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim < 4 or 0 in shape[1:]:
        raise errors.UserError(
            f"{origin} holds an array of shape {shape}, not images [N, height, width] or "
            "[N, height, width, bands]."
        )
    if array.ndim > 4 or (axis := band_axis(*array.shape[1:])) is None:
        raise errors.UserError(
            f"{origin} holds volumes of {'×'.join(map(str, shape[1:]))}. {NO_VOLUMES}."
        )
    return np.moveaxis(array, axis + 1, -1)


def as_labels(array: np.ndarray, origin: Any, minus_one_means: str | None = None) -> np.ndarray:
    """A column of labels, or one-hot rows, as a vector of integers or strings.

    Rows with several marks, or none, stay rows of 0 and 1.
    """
    if array.ndim > 1 and set(array.shape[1:]) == {1}:
        array = array.reshape(-1)
    if array.ndim == 2 and array.dtype.kind in "biuf" and array.shape[1]:
        if others := array[~np.isin(array, (-1, 0, 1))][:1].tolist():
            raise errors.UserError(
                f"{origin} gives an image several labels, so each must be 0 or 1 for its class, "
                f"not {others[0]}."
            )
        marks = label_sets.without_minus_one(array, minus_one_means, origin)
        return marks.argmax(1) if (marks.sum(1) == 1).all() else marks
    if array.ndim != 1:
        raise errors.UserError(f"{origin} holds labels of shape {array.shape}, not one an image.")
    if array.dtype.kind == "f" and not (np.abs(array) < 2**53).all():
        raise errors.UserError(f"{origin} has labels that are missing or not finite.")
    if array.dtype.kind == "f" and (array != array.round()).any():
        raise errors.UserError(f"{origin} has labels that are not whole numbers or names.")
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "replace")
    return array.astype(np.int64) if array.dtype.kind in "biuf" else array.astype(str)
