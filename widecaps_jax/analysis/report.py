"""`report.html`: a run on one page, made from its folder alone. Its layout is in `templates/`."""

import flax.linen as nn
import numpy as np
from matplotlib.figure import Figure

from widecaps_jax import files
from widecaps_jax.analysis import (
    equivariance_plots,
    explanation,
    health,
    judged,
    page,
    plots,
    sheet,
)
from widecaps_jax.config import values
from widecaps_jax.runs import metrics_log, outcomes, stored_preview
from widecaps_jax.runs.loading import load
from widecaps_jax.runs.model import Model
from widecaps_jax.runs.run_folder import RunFolder

Section = dict[str, object]  # What the template shows under some headings.


def _curves(lines: list[metrics_log.Line], select_by: str | None) -> dict[str, Figure]:
    gates = sorted({key for line in lines for key in line if key.startswith("open_gates/")})
    validated = any("validation_accuracy" in line for line in lines)
    chosen = {}
    if select_by and select_by not in ("accuracy", "loss"):
        chosen[f"validation {select_by.replace('_', ' ')}"] = {"": f"validation_{select_by}"}
    panels = {
        "loss": {"training": "loss", "validation": "validation_loss"},
        "accuracy" if validated else "training accuracy": {
            "training batches": "accuracy",
            "validation": "validation_accuracy",
        },
        **chosen,
        "learning rate": {"": "learning_rate"},
        "share of open gates": {key.partition("/")[2]: key for key in gates},
    }
    return {
        label: plots.line_plot(curves, "epoch", label)
        for label, keys in panels.items()
        if (curves := plots.curves_of({name: (lines, key) for name, key in keys.items()}))
    }


def _capsules(model: Model, images: np.ndarray) -> Section:
    images = images[: max(2**16 // len(model.class_names), 4)]  # Couplings grow with the classes.
    output, pairs = model.capsules(images), []
    explained = images[:4] if explanation.can_explain(model, output) else images[:0]
    if output.reconstruction is not None:
        rebuilt = (255 * np.asarray(output.reconstruction)).round().astype(np.uint8)
        parts = rebuilt.reshape(len(images), -1, *images.shape[1:]).swapaxes(0, 1)
        pairs = list(np.concatenate([images, *parts], axis=2)[:12])
    return {
        "explanations": [explanation.draw(model, image[None], ["image"]) for image in explained],
        "images": len(images),
        "layers": health.layer_health(output),
        "reconstructions": pairs,
    }


def _equivariance(folder: RunFolder) -> Section | None:
    if not (measured := equivariance_plots.stored(folder.path)):
        return None
    return {
        "figures": equivariance_plots.panels(measured),
        "rows": equivariance_plots.summary_rows(measured),
    }


def _data(folder: RunFolder, names: list[str]) -> Section | None:
    if not (stored := stored_preview.load(folder.path)):
        return None
    return stored._asdict() | {"sheet": sheet.draw(stored.preview, names)}


def write_report(
    folder: RunFolder, routing: str | None = None, network: nn.Module | None = None
) -> None:
    model, result = load(folder.path, routing=routing, network=network), folder.result()
    seen, names = outcomes.load(folder.path) if result else None, model.class_names
    options = model.config.train
    html = page.render(
        "report.html",
        title=folder.path.name,
        result=result,
        seen=seen,
        judged=judged.Judged(seen.predictions(names), options.positive_class) if seen else None,
        mistakes=judged.mistakes(seen, names) if seen else None,
        curves=_curves(metrics_log.read_lines(folder.path), options.select_by),
        capsules=_capsules(model, seen.sample_images) if seen else None,
        equivariance=_equivariance(folder),
        data=_data(folder, names),
        config=values.flatten(model.config),
    )
    files.write_output(folder.report_path, html.encode(errors="replace"))
