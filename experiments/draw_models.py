"""Draws the diagrams of WideCaps and STAR-Caps into docs/images.

python -m experiments.draw_models
"""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from widecaps_jax import plots

IMAGES = Path(__file__).parents[1] / "docs" / "images"
BLUE, ORANGE, GREY = "#3b7dbf", "#e08a1e", "#5a6475"
# Each stage: what to draw and how many, its name, its size, and what leads to it.
MODELS = {
    "widecaps": [
        ("maps", 1, "Image", "32×32×3", ""),
        ("maps", 3, "Stem", "32×32×128", "four\nconvolutions"),
        ("maps", 5, "Backbone", "8×8×256", "16 residual\nlayers with SE"),
        ("grid", 4, "Primary capsules", "4×4×4 capsules\nof 16 numbers", "convolution\nand squash"),
        ("classes", 5, "Class capsules", "10 capsules\nof 16 numbers", "votes and\nFM routing"),
        ("bars", 5, "Classes", "10 probabilities", "attention\nand softmax"),
    ],
    "starcaps": [
        ("maps", 1, "Image", "32×32×3", ""),
        ("maps", 3, "Features", "16×16×32", "5×5\nconvolution"),
        ("grid", 5, "Primary capsules", "16×16×8 capsules\nof 4×4 numbers", "1×1\nconvolution"),
        ("grid", 4, "Capsules", "7×7×8", "attention and\ngates, in 3×3"),
        ("grid", 3, "Capsules", "5×5×8", "attention and\ngates, in 3×3"),
        ("classes", 5, "Class capsules", "10", "attention\nand gates"),
    ],
}


def _capsule(axis: Axes, x: float, y: float, radius: float, angle: float, length: float) -> None:
    axis.add_patch(Circle((x, y), radius, facecolor="#fdf0dc", edgecolor=ORANGE, linewidth=0.8))
    dx, dy = 0.8 * length * radius * np.array([np.cos(angle), np.sin(angle)])
    axis.arrow(
        x - dx,
        y - dy,
        2 * dx,
        2 * dy,
        head_width=0.4 * radius,
        length_includes_head=True,
        color=GREY,
        linewidth=0.5,
    )


def _stage(axis: Axes, x: float, kind: str, count: int, rng: np.random.Generator) -> None:
    places = (np.arange(count) + 0.5) / count - 0.5
    for i, place in enumerate(places):
        if kind == "maps":
            side = 1 - 0.1 * count
            corner = (x - side / 2 + 0.08 * (count / 2 - i), -side / 2 + 0.08 * (count / 2 - i))
            axis.add_patch(Rectangle(corner, side, side, facecolor="#dceaf7", edgecolor=BLUE))
        elif kind == "grid":
            for other in places:
                _capsule(
                    axis, x + place, other, 0.45 / count, rng.uniform(0, 7), rng.uniform(0.5, 1)
                )
        elif kind == "classes":
            _capsule(axis, x, 1.3 * place, 0.12, rng.uniform(0, 7), 1 if i == 3 else 0.45)
        else:
            width = 0.7 if i == 3 else rng.uniform(0.03, 0.12)
            axis.add_patch(Rectangle((x - 0.35, 1.3 * place - 0.08), width, 0.16, color=BLUE))


@plots.styled
def draw(name: str) -> Figure:
    figure, rng = Figure(figsize=(9.6, 1.9), layout="constrained"), np.random.default_rng(0)
    axis = figure.subplots()
    for i, (kind, count, title, size, step) in enumerate(MODELS[name]):
        _stage(axis, x := 2.3 * i, kind, count, rng)
        axis.text(x, 0.8, title, ha="center", weight="bold")
        axis.text(x, -0.75, size, ha="center", va="top", color=GREY, size=8)
        if step:
            axis.annotate("", (x - 0.62, -0.1), (x - 1.68, -0.1), arrowprops={"arrowstyle": "->"})
            axis.text(x - 1.15, 0, step, ha="center", va="bottom", size=8)
    axis.set(xlim=(-0.6, 12.3), ylim=(-1.25, 1.05), aspect=1)
    axis.set_axis_off()
    return figure


if __name__ == "__main__":
    for model in MODELS:
        (IMAGES / f"{model}.png").write_bytes(plots.png(draw(model)))
