"""Stores and shows equivariance measures, given for several models by name."""

import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from widecaps_jax import errors, files, plots

Measured = dict[str, dict[str, Any]]
_FORMAT_VERSION = 1
_AXES = {
    "rotation": "rotation (degrees)",
    "scale": "scale (log₂)",
    "shear": "shear",
    "shift": "shift (pixels)",
}


def _lines(measured: Measured, transform: str) -> plots.Lines:
    sweeps = {name: model["transforms"][transform] for name, model in measured.items()}
    return {name: (sweep["amounts"], sweep["accuracy"]) for name, sweep in sweeps.items()}


def panels(measured: Measured) -> list[Figure]:
    return [
        plots.line_plot(_lines(measured, name), label, "accuracy") for name, label in _AXES.items()
    ]


@plots.styled
def _overview(measured: Measured) -> Figure:
    figure = Figure(figsize=(7.6, 5.4), layout="constrained")
    axes = figure.subplots(2, 2, sharey=True).flat
    for axis, (name, label) in zip(axes, _AXES.items(), strict=True):
        plots.draw_lines(axis, _lines(measured, name), label, "accuracy")
    plots.add_legend(figure, measured)
    return figure


def summary_rows(measured: Measured) -> list[list[str]]:
    """A header, then a row for each measure."""
    models = measured.values()
    rows = [["Measure", *measured]]
    for key, label in (("accuracy", "Accuracy"), ("affine_accuracy", "affNIST-style accuracy")):
        rows.append([label, *(f"{model[key]:.1%}" for model in models)])
    for key, label in (("pose_r2", "Pose linearity R²"), ("local_error", "Local error")):
        for name in _AXES:
            numbers = (model["transforms"][name][key] for model in models)
            rows.append([f"{label}, {name}", *("–" if x is None else f"{x:.3f}" for x in numbers)])
    return rows


def store(workdir: Path, measured: Measured) -> None:
    content = json.dumps({"format_version": _FORMAT_VERSION, "models": measured}, indent=1)
    files.write_bytes(workdir / "equivariance.json", content.encode())
    files.write_bytes(workdir / "equivariance.png", plots.png(_overview(measured)))


def stored(workdir: Path) -> Measured | None:
    path = workdir / "equivariance.json"
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] != _FORMAT_VERSION:
            raise ValueError(f"it has format version {content['format_version']}")
        return content["models"]
    except FileNotFoundError:
        return None
    except (ValueError, KeyError) as error:
        raise errors.UserError(
            f"{path} cannot be read: {error}. Measure again to replace it."
        ) from error
