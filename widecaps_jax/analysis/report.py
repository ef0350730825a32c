"""`report.html`: a run on one page, made from its folder alone. Its layout is in `templates/`."""

import flax.linen as nn
import numpy as np
from matplotlib.figure import Figure

from widecaps_jax import files, plots
from widecaps_jax.analysis import (
    equivariance_plots,
    explanation,
    health,
    judged,
    page,
    sheet,
)
from widecaps_jax.config import values
from widecaps_jax.data import preview
from widecaps_jax.data.scale import Scale
from widecaps_jax.runs import metrics_log, outcomes, stored_preview
from widecaps_jax.runs.loading import load
from widecaps_jax.runs.model import Model
from widecaps_jax.runs.run_folder import RunFolder

Section = dict[str, object]  # What the template shows under some headings.


def _curves(
    lines: list[metrics_log.Line], headline: str, select_by: str | None
) -> dict[str, Figure]:
    gates = sorted({key for line in lines for key in line if key.startswith("open_gates/")})
    validated = any(f"validation_{headline}" in line for line in lines)
    chosen = {}
    if select_by and select_by not in (headline, "loss"):
        chosen[f"validation {select_by.replace('_', ' ')}"] = {"": f"validation_{select_by}"}
    panels = {
        "loss": {"training": "loss", "validation": "validation_loss"},
        headline if validated else f"training {headline}": {
            "training batches": headline,
            "validation": f"validation_{headline}",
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
    if output.reconstruction is not None:
        rebuilt = (255 * np.asarray(output.reconstruction)).clip(0, 255)
        rebuilt = rebuilt.reshape(len(images), -1, *images.shape[1:])
        each = zip(images[:12], rebuilt, strict=False)
        pairs = [
            np.atleast_3d(np.hstack([*map(preview.viewable, [x, *parts])])) for x, parts in each
        ]
    return {
        "explanations": [explanation.draw(model, image[None], ["example"]) for image in images[:4]],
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


def _data(folder: RunFolder, names: list[str], scale: Scale) -> Section | None:
    if not (stored := stored_preview.load(folder.path)):
        return None
    return stored._asdict() | {
        "sheet": sheet.draw(stored.preview, stored.row_names or names, scale)
    }


def write_report(
    folder: RunFolder,
    routing: str | None = None,
    network: nn.Module | None = None,
    trust_code: bool = False,
) -> None:
    model = load(folder.path, routing=routing, network=network, trust_code=trust_code)
    result = folder.result()
    seen, names = outcomes.load(folder.path) if result else None, model.class_names
    options, sample = model.config.train, seen.sample_images if seen else None
    html = page.render(
        "report.html",
        title=folder.path.name,
        result=result,
        warnings=[
            *filter(None, [model.unfinished]),
            *stored_preview.warnings_of(folder.path, result),
        ],
        seen=seen,
        judged=judged.Judged(model.info, seen.answers, model.config) if seen else None,
        curves=_curves(
            metrics_log.read_lines(folder.path), model.target.headline_metric, options.select_by
        ),
        capsules=None if sample is None else _capsules(model, sample),
        equivariance=_equivariance(folder),
        data=_data(folder, names, model.info.scale),
        config=values.flatten(model.config),
    )
    files.write_bytes(folder.report_path, html.encode(errors="replace"))
