"""What each primary capsule gave each class."""

import jax
import numpy as np
from matplotlib.figure import Figure

from widecaps_jax import errors
from widecaps_jax.analysis import plots
from widecaps_jax.layers import HiddenLayer, Output
from widecaps_jax.models import CapsuleNetwork
from widecaps_jax.routing.base import SHARES
from widecaps_jax.runs.model import Model

_MOST_MAPS = 6


def _coupling_means(model: Model) -> str:
    router = getattr(model.network, "router", None)
    return router.trait("coupling_means") if router else "coupling"


def is_additive(model: Model) -> bool:
    """Whether the couplings are shares of the logit, even after the attention gate."""
    gates_activation = model.config.model.attention_gates == "activation"
    return _coupling_means(model) == SHARES and not gates_activation


def can_explain(model: Model, output: Output) -> bool:
    return isinstance(model.network, CapsuleNetwork) and output.classes.coupling is not None


def _handed_down(
    credit: np.ndarray, coupling: np.ndarray, grid: tuple[int, ...], layer: HiddenLayer
) -> np.ndarray:
    """Divides each hidden capsule's credit among its children, by the size of their couplings."""
    window, stride = (layer.kernel,) * 2 if layer.kernel else grid[:2], layer.stride
    padding = layer.padding if layer.kernel else "VALID"
    pads = jax.lax.padtype_to_pads(grid[:2], window, (stride, stride), padding)
    real = np.pad(np.ones(grid), [*pads, (0, 0)])  # The padding earns nothing.
    below = np.zeros((len(credit), *real.shape, credit.shape[-1]))
    for row, column in np.ndindex(credit.shape[1:3]):
        rows, columns = (
            slice(i * stride, i * stride + n) for i, n in zip((row, column), window, strict=True)
        )
        weights = (np.abs(coupling[:, row, column]) + 1e-12) * real[rows, columns].reshape(-1, 1)
        shares = (weights / weights.sum(-2, keepdims=True)) @ credit[:, row, column]
        below[:, rows, columns] += shares.reshape(below[:, rows, columns].shape)
    (top, _), (left, _) = pads
    return below[:, top : top + grid[0], left : left + grid[1]]


def contributions(model: Model, output: Output) -> np.ndarray:
    """`[images, rows, columns, classes]`, over the primary capsules' grid.

    For FM these are shares of the logit, attention gate included, and sum to it (with several
    labels, to it less the class's learned shift). For other routers they are the couplings or
    gates, summed over the capsule types.
    """
    if not can_explain(model, output):
        ours = isinstance(model.network, CapsuleNetwork)
        kind = f"model.routing={model.config.model.routing}" if ours else "a network of your own"
        raise errors.UserError(f"A model with {kind} has no couplings to explain it by.")
    credit = np.asarray(output.classes.coupling)
    if is_additive(model) and output.gate is not None:
        credit = credit * np.asarray(output.gate)[:, None]
    if is_additive(model) and (presence := model.variables["params"].get("presence")):
        credit = credit * np.asarray(presence["scale"])
    hidden = model.network.hidden
    names = ["primary", *(f"hidden{i + 1}" for i in range(len(hidden)))]
    grids = [output.layers[name].activation.shape[1:] for name in names]
    credit = credit.reshape(len(credit), *grids[-1], -1)
    for i in reversed(range(len(hidden))):
        coupling = np.asarray(output.layers[names[i + 1]]._asdict()["coupling"])
        credit = _handed_down(credit, coupling, grids[i], hidden[i])
    return credit.sum(3)


@plots.styled
def draw(model: Model, images: np.ndarray, titles: list[str]) -> Figure:
    """A row for each image: itself, and the maps of the predicted class and the runner-up.

    With several labels an image, there are maps for as many classes as any image was given.
    """
    output = model.capsules(images)
    maps, logits = contributions(model, output), np.asarray(output.classes.logit)
    probabilities, additive = np.asarray(model.info.probabilities(logits)), is_additive(model)
    meaning = _coupling_means(model)
    meaning = "coupling" if meaning == SHARES and not additive else meaning
    shown = int(np.clip((logits > 0).sum(1).max(), 2, _MOST_MAPS)) if model.multilabel else 2
    figure = Figure(figsize=(2.4 + 2 * shown, 2.15 * len(images)), layout="constrained")
    seen = model.network.cropped(model.info.framed(images))
    rows = figure.subplots(len(images), 1 + shown, squeeze=False)
    for i, (axes, image) in enumerate(zip(rows, seen, strict=True)):
        best = np.argsort(-logits[i])[:shown]
        limit = np.abs(maps[i][..., best]).max() or 1
        axes[0].imshow(image if image.shape[-1] == 3 else image.mean(-1), "gray", vmin=0, vmax=255)
        axes[0].set_title(plots.short(titles[i]))
        for axis, label in zip(axes[1:], best, strict=True):
            colours = (
                {"cmap": "RdBu_r", "vmin": -limit} if additive else {"cmap": "Reds", "vmin": 0}
            )
            extent = axes[0].images[0].get_extent()
            drawn = axis.imshow(maps[i][..., label], vmax=limit, extent=extent, **colours)
            grey = image.mean(-1)
            if np.ptp(grey) and min(grey.shape) > 1:  # An outline, to find one's way by.
                axis.contour(grey, [grey.mean()], colors="black", linewidths=0.6)
            score = f"{probabilities[i, label]:.1%}, logit {logits[i, label]:.2f}"
            axis.set_title(f"{plots.short(model.class_names[label])}\n{score}")
        for axis in axes:
            axis.set_axis_off()
        figure.colorbar(drawn, ax=axes[-1], label=meaning, shrink=0.9)
    return figure
