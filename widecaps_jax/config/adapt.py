"""Fills in what a config leaves to the data: kernels, strides, batch size and length."""

import math
from typing import Any

from ml_collections import ConfigDict

from widecaps_jax.config import values
from widecaps_jax.models.hub import Layout

_LARGEST_GRID = 36  # Positions of primary capsules.
_LARGEST_PRETRAINED_GRID = 64
_SMALLEST_SIDE = 3
FOR_IMAGES = {
    "model.stem_kernel": 3,
    "model.block_kernel": 3,
    "model.share_votes": False,
    "augment.shift": 2,
    "augment.min_crop_area": 1.0,
}
LEFT_TO_DATA = (
    *FOR_IMAGES,
    *("model.stem_strides", "model.strides", "model.primary_stride"),
    *("train.batch_size", "train.epochs"),
)


def _by_rank(size: tuple[int, ...]) -> dict[str, Any]:
    """A signal's kernels have as many weights as an image's. It is neither shifted nor cropped,
    since its label may be a time, a rate or a wavelength.
    """
    if len(size) > 1:
        return FOR_IMAGES
    kernels = dict.fromkeys(("model.stem_kernel", "model.block_kernel"), 9)
    return FOR_IMAGES | kernels | {"augment.shift": 0}


def _strides(config: ConfigDict, size: tuple[int, ...]) -> dict[str, Any]:
    """Halves the grid until it is small, in the places where that costs least detail first."""
    model = config.model
    if model.backbone_layout:  # A pretrained backbone's own strides are fixed.
        layout, stride = Layout.parse(model.backbone_layout), 1
        sides = layout.grid(size, model.backbone_size, model.backbone_grid)
        while math.prod(math.ceil(side / stride) for side in sides) > _LARGEST_PRETRAINED_GRID:
            stride *= 2
        return {"model.primary_stride": model.primary_stride or stride}
    stem, stages = range(len(model.stem_widths)), range(len(model.depths))
    places = [
        *(("strides", i) for i in stages[:0:-1]),
        ("primary_stride", 0),
        *(("stem_strides", i) for i in stem[::-1]),
        *(("strides", i) for i in stages[:1]),
    ]
    counts = {"stem_strides": len(stem), "strides": len(stages), "primary_stride": 1}
    chosen = {key: [1] * count for key, count in counts.items() if model[key] is None}
    fixed = [model[key] for key in counts if key not in chosen]
    total = math.prod(math.prod(s) if isinstance(s, tuple) else s for s in fixed)
    for key, i in [place for place in places if place[0] in chosen] * 3:
        grid = [math.ceil(side / total) for side in size]
        if math.prod(grid) <= _LARGEST_GRID or max(grid) < 2 * _SMALLEST_SIDE - 1:
            break
        chosen[key][i] *= 2
        total *= 2
    return {f"model.{k}": s[0] if k == "primary_stride" else tuple(s) for k, s in chosen.items()}


def adapted(
    config: ConfigDict,
    image_shape: tuple[int, ...],
    examples: int,
    devices: int,
    most_batch: int = 128,
) -> ConfigDict:
    """`examples` are those of an epoch."""
    seen = tuple(min(side, config.model.crop or side) for side in image_shape[:-1])
    changes = {key: value for key, value in _by_rank(seen).items() if config[key] is None}
    changes |= _strides(config, seen)
    unit = devices * config.train.accumulation_steps
    # At least 16 steps an epoch, where the data allows it.
    suited = min(max(2 ** int(math.log2(max(examples / 16, 1))), 16), most_batch, examples)
    batch = changes["train.batch_size"] = config.train.batch_size or max(suited // unit, 1) * unit
    if config.train.epochs is None:  # Small sets need many passes, large ones few.
        steps_per_epoch = max(examples // batch, 1)
        changes["train.epochs"] = min(max(math.ceil(2000 / steps_per_epoch), 12), 100)
    return values.updated(config, changes)
