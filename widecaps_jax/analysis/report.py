"""`report.html`: a run on one page, and its figures as files. Its layout is in `templates/`."""

import contextlib
from typing import Any

import flax.linen as nn
import numpy as np
from matplotlib.figure import Figure

from widecaps_jax import errors, files, plots, text
from widecaps_jax.analysis import (
    diagnosis,
    equivariance_plots,
    explanation,
    page,
    parse_trees,
    sheet,
)
from widecaps_jax.analysis.evaluation import Evaluation
from widecaps_jax.analysis.examples import examples_for
from widecaps_jax.config import values
from widecaps_jax.data import Split, preview
from widecaps_jax.models.task_network import cropped
from widecaps_jax.runs import loading, metrics_log, outcomes, stored_preview
from widecaps_jax.runs.model import Predictor
from widecaps_jax.runs.run_folder import RunFolder
from widecaps_jax.training.job import Line

_EXPLAINED, _REBUILT = 4, 12


def _curves(lines: list[Line], headline: str, select_by: str | None) -> dict[str, Figure]:
    gates = sorted({key for line in lines for key in line if key.startswith("open_gates/")})
    validated = any(f"validation_{headline}" in line for line in lines)
    title = headline if validated else f"training {headline}"
    of_headline = {"training batches": headline, "validation": f"validation_{headline}"}
    chosen = {}
    if select_by and select_by not in (headline, "loss"):
        chosen[f"validation {select_by.replace('_', ' ')}"] = {"": f"validation_{select_by}"}
    panels = {
        "loss": {"training": "loss", "validation": "validation_loss"},
        **({} if headline == "loss" else {title: of_headline}),
        **chosen,
        "learning rate": {"": "learning_rate"},
        "share of open gates": {key.partition("/")[2]: key for key in gates},
    }
    return {
        label: plots.line_plot(curves, "epoch", label)
        for label, keys in panels.items()
        if (curves := plots.curves_of({name: (lines, key) for name, key in keys.items()}))
    }


def _reconstructions(model: Predictor, images: np.ndarray) -> list[np.ndarray]:
    """Each example, beside what the decoder makes of it."""
    if not model.network.decoder_for(model.info.input_shape):
        return []
    rebuilt = (255 * np.asarray(model.capsules(images).reconstruction)).clip(0, 255)
    shape = rebuilt.shape[1 - images.ndim :]
    seen = images if images.shape[1:] == shape else cropped(images, shape[0])  # type: ignore[arg-type]
    each = zip(seen, rebuilt.reshape(len(images), -1, *shape), strict=True)
    return [np.hstack([*map(preview.viewable, [x, *own])]) for x, own in each]


def _diagnosis(
    folder: RunFolder, model: Predictor, examples: Split | None, sample: np.ndarray | None
) -> diagnosis.Diagnosis | None:
    """Of the whole split. It is kept, since the data may be gone when the report is next made."""
    with contextlib.suppress(OSError):
        if stored := diagnosis.Diagnosis.from_json(folder.diagnosis_path.read_bytes()):
            return stored
    if examples is None and model.config.train.evaluate_test and model.config.data.path:
        with contextlib.suppress(errors.UserError):
            examples = examples_for(model, None)
    if examples is None:
        return None if sample is None else diagnosis.of(model, sample)
    found = diagnosis.of(model, examples.images)
    files.write_text(folder.diagnosis_path, found.to_json())
    return found


def write_report(
    folder: RunFolder,
    routing: str | None = None,
    network: nn.Module | None = None,
    trust_code: bool = False,
    examples: Split | None = None,
) -> None:
    """`examples` are those that the run was scored on, if they are at hand."""
    model = loading.load(
        Predictor, folder.path, routing=routing, network=network, trust_code=trust_code
    )
    result, options, names = folder.result(), model.config.train, model.class_names
    seen = outcomes.load(folder.path) if result else None
    sample = seen.sample_images if seen and model.info.has_labels else None

    def saved(figures: dict[str, Figure]) -> dict[str, Any]:
        stems = {name: folder.figures / text.slug(name.replace(" ", "_")) for name in figures}
        return {name: plots.write(stems[name], figure) for name, figure in figures.items()}

    evaluation = Evaluation(model.info, seen.answers, options.positive_class) if seen else None
    if evaluation:
        evaluation.figures = saved(evaluation.figures)
    if evaluation and (tiles := evaluation.tiles):
        captions = [
            "\n".join(
                plots.short(line, 24 * x.image.shape[1] // x.image.shape[0]) for line in x.lines
            )
            for x in tiles
        ]
        shown = [preview.viewable(tile.image) for tile in tiles]
        saved({"examples": plots.tiles(evaluation.tiles_title, shown, captions)})
    explained: Any = [] if sample is None else sample[:_EXPLAINED]
    pairs = [] if sample is None else _reconstructions(model, sample[:_REBUILT])
    if pairs:
        saved(
            {"reconstructions": plots.tiles("Each example, and rebuilt", pairs, [""] * len(pairs))}
        )
    found = _diagnosis(folder, model, examples, seen.sample_images) if seen else None
    measured, data = equivariance_plots.stored(folder.path), stored_preview.load(folder.path)
    panels = enumerate(equivariance_plots.panels(measured) if measured else (), start=1)
    lines = metrics_log.read_lines(folder.path)
    html = page.render(
        "report.html",
        title=folder.path.name,
        result=result,
        warnings=[
            *filter(None, [model.unfinished]),
            *stored_preview.warnings_of(folder.path, result),
        ],
        seen=seen,
        noun=model.info.noun,
        evaluation=evaluation,
        curves=saved(_curves(lines, model.task.headline_metric, options.select_by)),
        explanations=saved(
            {
                f"explanation_{i}": explanation.draw(model, x[None], ["example"])
                for i, x in enumerate(explained, start=1)
            }
        ),
        diagnosis=found,
        trees=saved(parse_trees.figures(found, names) if found else {}),
        reconstructions=list(map(np.atleast_3d, pairs)),
        equivariance=saved({f"equivariance_{i}": figure for i, figure in panels}),
        equivariance_rows=measured and equivariance_plots.summary_rows(measured),
        data=data,
        sheets=saved(
            {"data": sheet.draw(data.preview, data.row_names or names, model.info.scale)}
            if data
            else {}
        ),
        config=values.flatten(model.config),
    )
    files.write_bytes(folder.report_path, html.encode(errors="replace"))
