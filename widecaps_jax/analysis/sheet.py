"""A contact sheet: a row for each class, and a few columns for each split."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from widecaps_jax import plots
from widecaps_jax.data import preview
from widecaps_jax.data.scale import Scale

_TILE_INCHES, _GAP, _SPLIT_GAP = 0.62, 0.08, 0.35  # The gaps are in tiles.


@plots.styled
def draw(shown: preview.Preview, class_names: Sequence[str], scale: Scale) -> Figure:
    classes, splits = np.unique(shown.labels).tolist(), list(dict.fromkeys(shown.splits.tolist()))
    bands, (height, width) = shown.images.shape[-1], preview.viewable(shown.images[0]).shape[:2]
    high, wide = height / max(height, width), width / max(height, width)
    starts, right = [], 0.0
    for split in splits:
        starts.append(right)
        right += max(np.bincount(shown.labels[shown.splits == split]).max() * (wide + _GAP), 1.2)
        right += _SPLIT_GAP
    step = max(high + _GAP, 0.3)
    inches = _TILE_INCHES * (1 if bands in (1, 3) else min(math.sqrt(bands) * 0.7, 3))
    inches = 1.5 if shown.images.ndim != 4 or len(class_names) == 1 else inches
    size = (max(right * inches + 1.8, 5), len(classes) * step * inches + 0.75)
    figure = Figure(figsize=size, layout="constrained")
    axis = figure.subplots()
    for split, start in zip(splits, starts, strict=True):
        axis.text(start, -_GAP, split, va="bottom")
        for row, label in enumerate(classes):
            for i, image in enumerate(
                shown.images[(shown.splits == split) & (shown.labels == label)]
            ):
                left, top = start + i * (wide + _GAP), row * step
                extent = (left, left + wide, top + high, top)
                axis.imshow(preview.viewable(image, scale), "gray", vmin=0, vmax=255, extent=extent)
    names = [plots.short(class_names[label]) for label in classes]
    axis.set_yticks(np.arange(len(classes)) * step + high / 2, names)
    axis.set(xlim=(-_GAP, right - _SPLIT_GAP), ylim=(len(classes) * step, -_GAP), xticks=[])
    axis.set_facecolor("#dfe6ee")  # So that a white image has an edge.
    axis.tick_params(length=0)
    axis.spines[:].set_visible(False)
    caption = "Before augmentation"
    caption += "; the middle slices" if shown.images.ndim == 5 else ""
    caption += "" if bands in (1, 3) or shown.images.ndim == 3 else "; a tile for each band"
    if len(classes) < len(class_names):
        caption += f"; {len(classes)} of {len(class_names):,} classes"
    figure.supxlabel(caption, fontsize=9)
    return figure
