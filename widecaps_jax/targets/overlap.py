"""How well a predicted mask overlaps the true one, and a picture of both."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor
from scipy import ndimage

from widecaps_jax.data import preview
from widecaps_jax.data.dataset import Scan

_SIDE = 384


def _surface(mask: np.ndarray) -> np.ndarray:
    return mask & ~ndimage.binary_erosion(mask)


def hausdorff_95(a: np.ndarray, b: np.ndarray, spacing: Sequence[float]) -> float:
    """The larger of the 95th percentiles of the distances from either surface to the other.

    If one mask is empty it is the diagonal of the image, so that a miss cannot flatter a mean.
    """
    if not (a.any() and b.any()):
        return float(np.linalg.norm(np.multiply(a.shape, spacing)))
    [box] = ndimage.find_objects((a | b).view(np.uint8))
    first, second = _surface(a[box]), _surface(b[box])
    distances = (
        ndimage.distance_transform_edt(~to, spacing)[of]
        for of, to in ((first, second), (second, first))
    )
    return max(float(np.percentile(x, 95)) for x in distances)


def measured(
    truth: np.ndarray,
    predicted: np.ndarray,
    regions: Sequence[Sequence[int]],
    spacing: Sequence[float] | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Dice, IoU and the 95% Hausdorff distance, `[3, regions]`, over the labelled pixels; and the
    pixels in both masks, in the true one and in the predicted one, `[regions, 3]`.

    A region is a set of classes. One that is in neither mask has NaN, and so have all distances
    without a `spacing`.
    """
    found, areas = np.full((3, len(regions)), np.nan), np.zeros((len(regions), 3), int)
    for i, classes in enumerate(regions):
        a, b = (
            functools.reduce(np.logical_or, (x == c for c in classes)) for x in (truth, predicted)
        )
        b &= truth >= 0
        both, true, given = areas[i] = [*map(np.count_nonzero, (a & b, a, b))]
        if total := true + given:
            distance = hausdorff_95(a, b, spacing) if spacing else np.nan
            found[:, i] = 2 * both / total, both / (total - both), distance
    return found, areas


def _plane(scan: Scan, masks: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The image and the masks in two dimensions, and their size in the scan's units.

    Of a volume, that is the slice with the most foreground.
    """
    arrays, extent = [scan.levels, *masks], np.multiply(masks[0].shape, scan.spacing or 1)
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
    (levels, *planes), extent = _plane(scan, masks)
    height, width = np.maximum(np.rint(extent * side / extent.max()), 1).astype(int).tolist()
    bands = levels if levels.shape[-1] == 3 else levels.mean(-1, keepdims=True).repeat(3, -1)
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
            edge = inside & ~ndimage.binary_erosion(inside, iterations=2)
            picture[edge] = ImageColor.getrgb(colour_of(label - first))
    return found.reshape(side, -1, 3)[:, :-4]


_COLOURS = ("cyan", "yellow", "magenta", "lime", "orange", "dodgerblue", "red", "white")


def colour_of(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]
