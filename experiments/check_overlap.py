"""Prints MONAI's Dice, IoU and 95% Hausdorff distance for the masks that the tests hold ours to.

pip install monai
python -m experiments.check_overlap > tests/fixtures/monai_metrics.json
"""

import json

import numpy as np
from scipy import ndimage


def case(rank: int) -> tuple[np.ndarray, np.ndarray, tuple[float, ...]]:
    """A true and a predicted mask of three classes, which touch the edges, and their spacing."""
    noise = np.random.default_rng(rank).normal(size=(2, 3, *(20, 26, 14)[:rank]))
    truth, error = ndimage.gaussian_filter(noise, 2, axes=range(2, 2 + rank))
    return truth.argmax(0), (truth + 0.7 * error).argmax(0), (0.7, 1.0, 2.5)[:rank]


def by_monai(rank: int) -> list[list[float]]:
    import torch
    from monai import metrics

    truth, predicted, spacing = case(rank)
    pair = [torch.tensor(np.moveaxis(np.eye(3)[x], -1, 0)[None]) for x in (predicted, truth)]
    found = (
        metrics.compute_dice(*pair, include_background=False),
        metrics.compute_iou(*pair, include_background=False),
        metrics.compute_hausdorff_distance(*pair, percentile=95, spacing=spacing),
    )
    return [x[0].tolist() for x in found]


if __name__ == "__main__":
    print(json.dumps({rank: by_monai(rank) for rank in (2, 3)}))
