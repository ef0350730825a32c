"""The plots' shared style, and line plots."""

import functools
import io
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from widecaps_jax import files
from widecaps_jax.text import one_line

P = ParamSpec("P")
T = TypeVar("T")
Lines = Mapping[str, tuple[Sequence[float], Sequence[float]]]
_STYLE = {
    "text.parse_math": False,  # A class named $x_1$ stays text.
    "text.usetex": False,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def styled(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")
            return function(*args, **kwargs)

    return wrapper


def short(text: str, most: int = 26) -> str:
    text = one_line(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


@styled
def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130, metadata={"Software": None})
    return content.getvalue()


@styled
def pdf(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="pdf", metadata={"CreationDate": None})
    return content.getvalue()


def curves_of(logs: Mapping[str, tuple[Sequence[Mapping[str, float]], str]]) -> Lines:
    """For each name, one key of a run's log against the epoch. A key that it lacks is left out."""
    kept = {name: ([x for x in log if key in x], key) for name, (log, key) in logs.items()}
    return {
        name: ([x["epoch"] for x in log], [x[key] for x in log])
        for name, (log, key) in kept.items()
        if log
    }


def draw_lines(axis: Axes, lines: Lines, x_label: str, y_label: str) -> None:
    for x, y in lines.values():
        axis.plot(x, y, marker="." if len(x) < 30 else "")
    axis.set(xlabel=x_label, ylabel=y_label)
    axis.grid(alpha=0.25)


def add_legend(figure: Figure, names: Collection[str]) -> None:
    """For the first panel's lines. It stands above the panels, where it hides nothing."""
    if len(names) > 1:
        labels = [short(name) for name in names]
        figure.legend(figure.axes[0].lines, labels, loc="outside upper center", ncols=3)


@styled
def line_plot(lines: Lines, x_label: str, y_label: str) -> Figure:
    figure = Figure(figsize=(3.8, 2.7), layout="constrained")
    draw_lines(figure.subplots(), lines, x_label, y_label)
    add_legend(figure, lines)
    return figure


@styled
def against(name: str, true: Sequence[float], predicted: Sequence[float]) -> Figure:
    """Predicted against true, with the line on which they would be equal."""
    figure = Figure(figsize=(3.8, 3.6), layout="constrained")
    axis = figure.subplots()
    axis.plot(true, predicted, ".", alpha=max(min(20 / len(true) ** 0.5, 1) * 0.7, 0.1))
    ends = min(*true, *predicted), max(*true, *predicted)
    axis.plot(ends, ends, ":", color="grey")
    axis.set(xlabel=f"true {short(name)}", ylabel=f"predicted {short(name)}", aspect=1)
    axis.grid(alpha=0.25)
    return figure


@styled
def tiles(title: str, images: Sequence[Any], captions: Sequence[str]) -> Figure:
    """Pictures in rows, each above its caption."""
    height, width = images[0].shape[:2]
    inches = 1.3 * min(max(width / height, 1), 4)
    across = min(len(images), max(round(8 / inches), 1))
    down, high = -(-len(images) // across), inches * height / width + 0.45
    figure = Figure(figsize=(max(across * inches, 3), down * high + 0.3), layout="constrained")
    for i, (image, caption) in enumerate(zip(images, captions, strict=True), start=1):
        axis = figure.add_subplot(down, across, i, xticks=[], yticks=[], frame_on=False)
        axis.imshow(image, "gray", vmin=0, vmax=255)
        axis.set_xlabel(caption, fontsize=7)
    figure.suptitle(title, size=9)
    return figure


def write(stem: Path, figure: Figure) -> bytes:
    """As `STEM.png`, whose content it gives, and `STEM.pdf`."""
    files.write_bytes(stem.with_name(f"{stem.name}.png"), content := png(figure))
    figure.set_layout_engine("none")  # It has been laid out.
    files.write_bytes(stem.with_name(f"{stem.name}.pdf"), pdf(figure))
    return content
