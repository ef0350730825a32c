"""Arrays of images and of labels in any usual layout and type, as the ones that we use."""

from typing import Any

import numpy as np

from widecaps_jax import errors


def as_images(array: np.ndarray, origin: Any) -> np.ndarray:
    """Any usual layout and type of an array of images, as uint8 `[N, H, W, 1 or 3]`."""
    if array.ndim == 2 and (side := round(array.shape[1] ** 0.5)) ** 2 == array.shape[1]:
        array = array.reshape(len(array), side, side)
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim == 4 and array.shape[3] not in (1, 3) and array.shape[1] in (1, 3):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] not in (1, 3, 4) or 0 in array.shape[1:]:
        raise errors.UserError(
            f"{origin} holds an array of shape {array.shape}, not images [N, height, width] with "
            "1, 3 or 4 channels."
        )
    pixels = _as_bytes(array, origin)
    if pixels.shape[3] == 4:
        alpha = pixels[..., 3:] / np.float32(255)
        pixels = (pixels[..., :3] * alpha + 255 * (1 - alpha)).round().astype(np.uint8)
    return np.ascontiguousarray(pixels)


def _as_bytes(array: np.ndarray, origin: Any) -> np.ndarray:
    """Pixels in 0..255, floats in 0..1 or 16-bit values, as uint8."""
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "biuf":
        raise errors.UserError(f"{origin} holds pixels of type {array.dtype}, not numbers.")
    low, high = float(array.min(initial=0)), float(array.max(initial=0))
    if not np.isfinite([low, high]).all():
        raise errors.UserError(f"{origin} has NaN or infinite pixels.")
    if array.dtype == np.uint16 and high > 255:
        return ((array.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if low < -1e-3 or high > 255.5:
        raise errors.UserError(
            f"{origin} has pixels from {low:g} to {high:g}. Scale them to 0..1 or 0..255."
        )
    if array.dtype.kind in "bf":
        array = np.rint(array * np.float32(255 if high <= 1.001 else 1)).clip(0, 255)
    return array.astype(np.uint8)


def as_labels(array: np.ndarray, origin: Any) -> np.ndarray:
    """A column of labels, or one-hot rows, as a vector of integers or strings."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 2 and array.dtype.kind in "biuf" and array.shape[1]:
        if not (np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all()):
            raise errors.UserError(f"{origin} gives an image several labels; each needs just one.")
        array = array.argmax(1)
    if array.ndim != 1:
        raise errors.UserError(f"{origin} holds labels of shape {array.shape}, not one an image.")
    if array.dtype.kind == "f" and not (np.abs(array) < 2**53).all():
        raise errors.UserError(f"{origin} has labels that are missing or not finite.")
    if array.dtype.kind == "f" and (array != array.round()).any():
        raise errors.UserError(f"{origin} has labels that are not whole numbers or names.")
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "replace")
    return array.astype(np.int64) if array.dtype.kind in "biuf" else array.astype(str)
