"""How well a predicted mask overlaps the true one."""

import functools
from collections.abc import Sequence

import numpy as np
import scipy


def _surface(mask: np.ndarray, spacing: Sequence[float]) -> "scipy.spatial.KDTree":
    """Its points. A distance transform would take 40 bytes for each voxel around them too."""
    [box] = scipy.ndimage.find_objects(mask.view(np.uint8))
    rim = scipy.ndimage.binary_erosion(mask[box])
    rim ^= mask[box]
    points = (np.argwhere(rim) + [side.start for side in box]) * np.asarray(spacing, float)
    return scipy.spatial.KDTree(points, balanced_tree=False)


def hausdorff_95(a: np.ndarray, b: np.ndarray, spacing: Sequence[float]) -> float:
    """The larger of the 95th percentiles of the distances from either surface to the other.

    If one mask is empty it is the diagonal of the image, so that a miss cannot flatter a mean.
    """
    if not (a.any() and b.any()):
        return float(np.linalg.norm(np.multiply(a.shape, spacing)))
    surfaces = _surface(a, spacing), _surface(b, spacing)
    distances = (to.query(of.data, workers=-1)[0] for of, to in (surfaces, surfaces[::-1]))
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
