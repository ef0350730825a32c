"""What a cross-validation leaves beside its folds: result, predictions, tables, figures, a page."""

import json
from pathlib import Path

from widecaps_jax import files, plots, reports
from widecaps_jax.analysis import evaluation, page
from widecaps_jax.config import values
from widecaps_jax.reports.pieces import Table
from widecaps_jax.runs import metrics_log, outcomes, stored_preview
from widecaps_jax.runs.run_folder import Result
from widecaps_jax.studies import crossval, typeset
from widecaps_jax.tasks.answers import Scores

_COLUMNS_BY_FOLD = 7


def _over_folds(folds: crossval.Folds, name: str) -> str:
    sample, metric = folds.sample(f"test_{name}"), folds.task.METRICS[name]
    if len(sample) < len(folds.results):
        return "–"
    return f"{metric.shown(sample.mean())} ± {metric.shown(sample.std(ddof=1))}"


def _table(folds: crossval.Folds, pooled: Table) -> Table:
    header, *rows = pooled
    names = {metric.title: name for name, metric in folds.task.METRICS.items()}
    return [
        [header[0], "Mean ± SD over folds", "All predictions", header[2]],
        *([title, _over_folds(folds, names[title]), *rest] for title, *rest in rows),
    ]


def _each_fold(folds: crossval.Folds) -> Table:
    metrics = [(f"test_{name}", metric) for name, metric in folds.task.METRICS.items()]
    metrics = [(key, metric) for key, metric in metrics if len(folds.sample(key))]
    del metrics[_COLUMNS_BY_FOLD:]
    rows = [
        [str(i), f"{result['test_examples']:,}", *(m.shown(result.get(key)) for key, m in metrics)]
        for i, result in enumerate(folds.results)
    ]
    return [["Fold", "Examples", *(metric.title for _, metric in metrics)], *rows]


def _design(folds: crossval.Folds, pooled: Scores) -> str:
    grouping = ", with no groups given"
    if pooled["groups"]:
        by = f" by {folds.info.group_by}" if folds.info.group_by else ""
        grouping = f" in {pooled['groups']:,} groups{by}, each group in one fold"
    others = (folds.info.total or pooled["examples"]) - pooled["examples"]
    design = (
        f"{len(folds.results)} stratified folds of {pooled['examples']:,} {folds.info.noun}"
        f"{grouping}. Each was predicted once, by its own fold's model."
    )
    if others:
        design += f" Another {others:,} had been seen, and were not tested on."
    return design


def _warnings(folds: crossval.Folds) -> list[str]:
    each = zip(folds.folders, folds.results, strict=True)
    return typeset.gathered({f.path.name: stored_preview.warnings_of(f.path, r) for f, r in each})


def _learning(folds: crossval.Folds) -> dict[str, object]:
    logs = [metrics_log.read_lines(folder.path) for folder in folds.folders]
    keys = (
        "loss",
        "validation_loss",
        f"validation_{folds.config.train.select_by or folds.task.headline_metric}",
    )
    return {
        key: plots.line_plot(curves, "epoch", key.replace("_", " "))
        for key in keys
        if (curves := plots.curves_of({f"fold {i}": (log, key) for i, log in enumerate(logs)}))
    }


def write(workdir: Path) -> tuple[Result, str]:
    """From the folds alone. Returns the result, and its table to print."""
    folds = crossval.Folds(workdir)
    whole = evaluation.Evaluation(folds.info, folds.pooled, folds.config.train.positive_class)
    design, warnings = _design(folds, whole.scored), _warnings(folds)
    pooled = folds.task.as_result(whole.scored, "test") | {"test_examples": len(folds.pooled)}
    result = folds.means(pooled) | {
        "format_version": crossval.FORMAT_VERSION,
        "folds": len(folds.results),
        "pooled": pooled,
        "by_fold": folds.results,
        "warnings": warnings,
    }
    if content := reports.of(folds.task).predictions_csv(folds.pooled, fold=folds.fold_of_each):
        files.write_bytes(workdir / outcomes.PREDICTIONS, content)
    files.write_bytes(workdir / "result.json", f"{json.dumps(result, indent=2)}\n".encode())
    table, legend = _table(folds, whole.overall), " ".join([design, *whole.method])
    shown = typeset.write(workdir / "table", table, legend, warnings)
    if by_output := next(iter(whole.tables.values()), None):
        typeset.write(workdir / "classes", by_output, legend, warnings)
    for name, figure in whole.figures.items():
        plots.write(workdir / name, figure)
    html = page.render(
        "crossval.html",
        title=workdir.absolute().name,
        result=result,
        design=design,
        evaluation=whole,
        overall=table,
        each_fold=_each_fold(folds),
        curves=_learning(folds),
        config={k: v for k, v in values.flatten(folds.config).items() if k != "data.fold"},
    )
    files.write_bytes(workdir / "report.html", html.encode(errors="replace"))
    return result, shown
