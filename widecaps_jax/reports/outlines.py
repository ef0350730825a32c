"""Pictures of masks, as outlines on their image."""

from collections.abc import Sequence

import numpy as np
import scipy
from PIL import Image, ImageColor

from widecaps_jax.data import preview
from widecaps_jax.data.dataset import Scan

_SIDE = 384

_COLOURS = ("cyan", "yellow", "magenta", "lime", "orange", "dodgerblue", "red", "white")


def _plane(scan: Scan, masks: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The image and the masks in two dimensions, and their size in the scan's units.

    Of a volume, that is the slice with the most foreground.
    """
    arrays, extent = [scan.scaled, *masks], np.multiply(masks[0].shape, scan.spacing or 1)
    if len(extent) == 1:
        return [x[None] for x in arrays], np.array([extent[0] / 8, extent[0]])
    if len(extent) == 2:
        return arrays, extent
    areas = [np.sum(masks[0] > 0, tuple({0, 1, 2} - {axis})) for axis in range(3)]
    axis = int(np.argmax([area.max() for area in areas]))
    index = int(areas[axis].argmax()) if areas[axis].any() else len(areas[axis]) // 2
    return [np.rot90(x.take(index, axis)) for x in arrays], np.delete(extent, axis)[::-1]


def outlined(scan: Scan, masks: Sequence[np.ndarray], first: int, side: int = _SIDE) -> np.ndarray:
    """A square picture for each mask, side by side, with an outline for each class from `first`."""
    (scaled, *planes), extent = _plane(scan, masks)
    height, width = np.maximum(np.rint(extent * side / extent.max()), 1).astype(int).tolist()
    bands = scaled if scaled.shape[-1] == 3 else scaled.mean(-1, keepdims=True).repeat(3, -1)
    image = Image.fromarray(preview.as_bytes(bands)).resize(
        (width, height), Image.Resampling.BICUBIC
    )
    found = np.full((side, len(planes), side + 4, 3), 255, np.uint8)
    top, left = (side - height) // 2, (side - width) // 2
    for i, plane in enumerate(planes):
        picture = found[top : top + height, i, left : left + width]
        picture[:] = np.asarray(image)
        mask = Image.fromarray(plane.astype(np.int32)).resize(
            (width, height), Image.Resampling.NEAREST
        )
        for label in np.setdiff1d(np.asarray(mask), np.arange(-1, first)):
            inside = np.asarray(mask) == label
            edge = inside & ~scipy.ndimage.binary_erosion(inside, iterations=2)
            picture[edge] = ImageColor.getrgb(colour_of(label - first))
    return found.reshape(side, -1, 3)[:, :-4]


def colour_of(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]
