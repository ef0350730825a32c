"""Maps of where in an image the evidence for a class lies."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from widecaps_jax import errors, plots
from widecaps_jax.data import preview
from widecaps_jax.data.scale import as_scaled
from widecaps_jax.layers import Output
from widecaps_jax.models import WideCaps
from widecaps_jax.models.task_network import cropped
from widecaps_jax.routing import registry
from widecaps_jax.routing.base import SHARES
from widecaps_jax.runs.model import Predictor

_MOST_EXAMPLES = 64
_CELLS = {1: 32, 2: 8, 3: 4}  # Along each axis, by rank.


def check_count(count: int) -> None:
    if not 0 < count <= _MOST_EXAMPLES:
        raise errors.UserError(f"One picture holds up to {_MOST_EXAMPLES} examples, not {count:,}.")


def is_additive(model: Predictor) -> bool:
    """Whether each logit is a sum of shares of the primary capsules, even after the gate."""
    network = model.network.inner
    if not isinstance(network, WideCaps) or network.hidden or network.class_kernel:
        return False
    if model.task.NAME == "number" or len(model.image_shape) != 3:
        return False
    gives_shares = registry.resolve(network.router).trait("coupling_means") == SHARES
    return gives_shares and model.config.model.attention_gates != "activation"


def contributions(model: Predictor, output: Output) -> np.ndarray:
    """`[images, rows, columns, classes]` over the primary capsules' grid, for an additive model.

    The cells sum to the network's logit; with several labels, to it less the class's learned shift.
    """
    shares = np.asarray(output.classes.coupling)
    if output.gate is not None:
        shares = shares * np.asarray(output.gate)[:, None]
    if presence := model.variables["params"].get("presence"):
        shares = shares * np.asarray(presence["scale"])
    return shares.reshape(*output.layers["primary"].activation.shape, -1).sum(3)


def _bands(size: int, cells: int) -> np.ndarray:
    """`[cells + 1, size]`: how much of each pixel lies in each pair of neighbouring cells.

    The first and the last pair hang over the edge, so that every cell is in two.
    """
    cells = min(cells, size)
    starts, pixels = (np.arange(cells + 1)[:, None] - 1) * size / cells, np.arange(size)
    return (np.minimum(starts + 2 * size / cells, pixels + 1) - np.maximum(starts, pixels)).clip(0)


def occlusion(model: Predictor, image: np.ndarray, outputs: Sequence[int]) -> np.ndarray:
    """`[*cells, outputs]`: how much each output falls when a cell of a scaled image is hidden.

    For a class, that is its log-odds. As in Zeiler and Fergus (2014), a window slides over the
    example. It covers two cells along each axis, in the median of an image's edge or of a whole
    signal, and a cell gets the mean of the windows that cover it.
    """
    image, rank = np.asarray(image, np.float32), image.ndim - 1
    edge = np.ones(image.shape[:-1], bool)
    edge[(slice(1, -1),) * rank] = rank == 1
    fill, bands = np.median(image[edge], 0), [_bands(n, _CELLS[rank]) for n in image.shape[:-1]]
    windows = (functools.reduce(np.multiply.outer, each) for each in itertools.product(*bands))
    hidden = np.array(
        [image, *(image + w[..., None] * (fill - image) for w in windows)], np.float32
    )
    logits = np.concatenate(list(model.quiet().forward(hidden)))
    evidence = np.stack([model.report.evidence(logits, output) for output in outputs], -1)
    lost = (evidence[0] - evidence[1:]).reshape(*map(len, bands), -1)
    for axis in range(rank):
        lost = (np.delete(lost, 0, axis) + np.delete(lost, -1, axis)) / 2
    return lost


def _draw_maps(
    axes: Sequence[Axes], image: np.ndarray, maps: np.ndarray, titles: list[str], meaning: str
) -> None:
    limit = max(np.abs(maps).max(), 1e-3)  # Rounding errors stay white.
    if image.ndim == 4:  # The middle slices of a volume, and of its maps at its size.
        cells = (np.arange(n) * m // n for n, m in zip(image.shape, maps.shape[:3], strict=False))
        image, maps = preview.slices(image), preview.slices(maps[np.ix_(*cells)])
    grey, (height, width) = image.mean(-1), image.shape[:2]
    for axis, values, title in zip(axes, np.moveaxis(maps, -1, 0), titles, strict=True):
        extent = (-0.5, width - 0.5, height - 0.5, -0.5)
        drawn = axis.imshow(values, "RdBu_r", vmin=-limit, vmax=limit, extent=extent)
        if np.ptp(grey) and min(grey.shape) > 1:  # An outline, to find one's way by.
            axis.contour(grey, [grey.mean()], colors="black", linewidths=0.6)
        axis.set_title(title)
    axes[-1].figure.colorbar(drawn, ax=axes[-1], label=meaning, shrink=0.9)


def _of_signals(
    model: Predictor, signals: np.ndarray, titles: list[str], logits: np.ndarray
) -> Figure:
    """Each signal, with the evidence for its answers beneath it."""
    captions, meaning = model.report.explained(logits, model.temperature is not None)
    figure = Figure(figsize=(7.5, 2.9 * len(signals)), layout="constrained")
    panels = figure.subfigures(len(signals), squeeze=False).ravel()
    for panel, signal, title, said in zip(panels, signals, titles, captions, strict=True):
        above, below = panel.subplots(2, sharex=True, height_ratios=(3, 2))
        above.plot(model.info.scale.values(signal), linewidth=0.9)
        above.set(title=plots.short(title, 60), ylabel="value", xlim=(0, len(signal) - 1))
        for (output, caption), lost in zip(
            said.items(), occlusion(model, signal, [*said]).T, strict=True
        ):
            label = f"{plots.short(model.class_names[output])}: {caption}"
            below.stairs(
                lost,
                np.linspace(0, len(signal) - 1, len(lost) + 1),
                fill=True,
                alpha=0.6,
                label=label,
            )
        below.axhline(0, color="black", linewidth=0.5)
        below.set(xlabel="sample", ylabel=meaning.replace(" if", "\nif"))
        below.legend(
            below.patches,
            [p.get_label() for p in below.patches],
            loc="center left",
            bbox_to_anchor=(1, 0.5),
        )
    return figure


def _of_pictures(pictures: Sequence[np.ndarray], titles: list[str]) -> Figure:
    figure = Figure(figsize=(4.2, 4.2 * len(pictures)), layout="constrained")
    for axis, picture, title in zip(
        figure.subplots(len(pictures), squeeze=False).ravel(), pictures, titles, strict=True
    ):
        axis.imshow(picture)
        axis.set_title(title)
        axis.set_axis_off()
    return figure


@plots.styled
def draw(model: Predictor, images: np.ndarray, titles: list[str], shares: bool = False) -> Figure:
    """A row for each scaled example: itself, and a map for each answer that is explained.

    With `shares`, an additive model's row goes on with its capsules' shares of those logits. A
    target whose answer is a picture already shows that.
    """
    check_count(len(images))
    if drawn := model.report.drawn(model.forward, images):
        return _of_pictures(drawn[0], [f"{plots.short(title)}\n{drawn[1]}" for title in titles])
    if images.dtype == object:
        if len({len(scan.scaled) for scan in images}) > 1:
            raise errors.UserError("These signals differ in length. Explain them one by one.")
        images = np.stack([scan.scaled for scan in images])
    images = np.asarray(model.info.framed(images))
    logits = model.logits(as_scaled(images))
    if images.ndim == 3:
        return _of_signals(model, images, titles, logits)
    captions, meaning = model.report.explained(logits, model.temperature is not None)
    is_added = shares and is_additive(model)
    added = contributions(model, model.capsules(as_scaled(images))) if is_added else None
    shown, kinds, wide = len(captions[0]), 1 + is_added, 1 if images.ndim == 4 else 1.8
    size = wide * (1.8 + kinds * (0.6 + 2 * shown)), 2.15 * len(images)
    figure = Figure(figsize=size, layout="constrained")
    rows = figure.subplots(len(images), 1 + kinds * shown, squeeze=False)
    for i, (axes, image, said) in enumerate(zip(rows, images, captions, strict=True)):
        names = [plots.short(model.class_names[output]) for output in said]
        axes[0].imshow(preview.viewable(image), "gray", vmin=0, vmax=255)
        axes[0].set_title(plots.short(titles[i]))
        heads = [f"{name}\n{x}" for name, x in zip(names, said.values(), strict=True)]
        _draw_maps(axes[1 : 1 + shown], image, occlusion(model, image, [*said]), heads, meaning)
        if added is not None:
            maps, [seen] = added[i][..., [*said]], cropped(image[None], model.config.model.crop)
            sums = zip(names, maps.sum((0, 1)), strict=True)
            heads = [f"{name}\ncapsules add {total:.2f}" for name, total in sums]
            _draw_maps(axes[1 + shown :], np.asarray(seen), maps, heads, SHARES)
        for axis in axes:
            axis.set_axis_off()
    return figure
