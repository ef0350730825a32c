"""A diagnosis as pictures: which capsules are active, and which parents they serve."""

from collections.abc import Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from widecaps_jax import plots
from widecaps_jax.analysis.diagnosis import Diagnosis

_MOST_NAMED = 20
_TITLES = {"parse_tree": "The first example", "mean_parse_tree": "The mean of all examples"}


def _places(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


@plots.styled
def _draw(found: Diagnosis, which: int, title: str, class_names: Sequence[str]) -> Figure:
    figure = Figure(figsize=(min(3 + 1.2 * len(found.layers), 12), 4.6), layout="constrained")
    axis, before, labels = figure.subplots(), np.zeros(0), []
    for column, (name, layer) in enumerate(found.layers.items()):
        tree = layer.trees[which]
        nodes = np.array(tree["nodes"])
        nodes = nodes / max(nodes.max(), 1)
        if tree["edges"]:
            edges = np.array(tree["edges"]) * before[:, None]
            child, parent = np.unravel_index(np.argsort(edges, None), edges.shape)
            strength = edges[child, parent] / (edges.max() or 1)
            starts = np.stack([np.full(len(child), column - 1), _places(len(before))[child]], 1)
            ends = np.stack([np.full(len(child), column), _places(len(nodes))[parent]], 1)
            colours = np.outer(strength**2, [0, 0, 0, min(0.9, 6 / len(child) ** 0.5)]) + np.array(
                [0.12, 0.47, 0.71, 0]
            )
            lines = list(np.stack([starts, ends], 1))
            axis.add_collection(LineCollection(lines, colors=colours, linewidths=1))
        size = min(130, (200 / len(nodes)) ** 2 + 4)
        dots = axis.scatter(
            np.full(len(nodes), column),
            _places(len(nodes)),
            size,
            nodes,
            cmap="Oranges",
            vmin=0,
            vmax=1,
            edgecolors="#444",
            linewidths=0.5,
            zorder=2,
        )
        kind = "capsules" if tree["count"] == layer.capsules else "types"
        shown = f"{len(nodes)} of " if len(nodes) < tree["count"] else ""
        labels.append(f"{plots.short(name)}\n{shown}{tree['count']:,} {kind}")
        before = nodes
    if len(class_names) == len(before) <= _MOST_NAMED:
        for place, name in zip(_places(len(before)), class_names, strict=True):
            axis.annotate(
                plots.short(name), (column, place), (10, 0), textcoords="offset points", va="center"
            )
    axis.set_xticks(range(len(labels)), labels, rotation=45 if len(labels) > 7 else 0)
    axis.set(xlim=(-0.2, column + 0.15 + 0.12 * len(labels)), ylim=(1, 0), yticks=[], title=title)
    axis.grid(False)
    axis.spines[:].set_visible(False)
    figure.colorbar(dots, label="activation", shrink=0.6)
    figure.supxlabel(
        "A line is darker for a larger coupling times the child's activation.", fontsize=9
    )
    return figure


def figures(found: Diagnosis, class_names: Sequence[str]) -> dict[str, Figure]:
    """By the name of their files."""
    each = enumerate(_TITLES.items()) if found.layers else ()
    return {name: _draw(found, i, title, class_names) for i, (name, title) in each}
