"""Arrays of labels in any usual layout, in ours."""

from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import label_sets
from widecaps_jax.data.options import NUMBER, ReadOptions

_USUAL = ReadOptions()


def as_labels(array: np.ndarray, origin: Any, options: ReadOptions = _USUAL) -> np.ndarray:
    """A column of labels, or one-hot rows, as a vector of integers or strings.

    Rows with several marks, or none, stay rows of 0 and 1. Numbers to predict stay as they are.
    """
    if array.ndim > 1 and set(array.shape[1:]) == {1}:
        array = array.reshape(-1)
    if options.target == NUMBER and array.ndim <= 2 and array.dtype.kind in "biuf":
        return array
    if array.ndim == 2 and array.dtype.kind in "biuf" and array.shape[1]:
        if others := array[~np.isin(array, (-1, 0, 1))][:1].tolist():
            raise errors.UserError(
                f"{origin} gives an image several labels, so each must be 0 or 1 for its class, "
                f"not {others[0]}. To predict numbers, add --config.data.target=number."
            )
        marks = label_sets.without_minus_one(array, options.minus_one_means, origin)
        return marks.argmax(1) if (marks.sum(1) == 1).all() else marks
    if array.ndim != 1:
        raise errors.UserError(
            f"{origin} holds labels of shape {array.shape}, not one an image. For masks, use "
            "--config=segment."
        )
    if array.dtype.kind == "f" and not (np.abs(array) < 2**53).all():
        raise errors.UserError(f"{origin} has labels that are missing or not finite.")
    if array.dtype.kind == "f" and (array != array.round()).any():
        return np.char.mod("%.7g", array)
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "replace")
    return array.astype(np.int64) if array.dtype.kind in "biuf" else array.astype(str)
