"""What a cross-validation leaves beside its folds: result, predictions, tables, figures, a page."""

import json
from pathlib import Path

from widecaps_jax import files
from widecaps_jax.analysis import judged, page, plots, scores
from widecaps_jax.config import values
from widecaps_jax.runs import evaluation, metrics_log, outcomes, predictions, stored_preview
from widecaps_jax.runs.run_folder import Result
from widecaps_jax.studies import crossval, typeset


def _over_folds(folds: crossval.Folds, name: str) -> str:
    sample = folds.sample(f"test_{name}")
    if len(sample) < 2:
        return "–"
    some = f" ({len(sample)} folds)" * (len(sample) < len(folds.results))
    return f"{scores.shown(name, sample.mean())} ± {scores.shown(name, sample.std(ddof=1))}{some}"


def _table(folds: crossval.Folds, pooled: evaluation.Scores) -> scores.Table:
    header, *rows = scores.overall_table(pooled)
    names = {title: name for name, title in evaluation.TITLES.items()}
    return [
        [header[0], "Mean ± SD over folds", "All predictions", header[2]],
        *([title, _over_folds(folds, names[title]), *rest] for title, *rest in rows),
    ]


def _each_fold(folds: crossval.Folds) -> scores.Table:
    names = ("accuracy", "balanced_accuracy", "auc", "f1", "sensitivity", "specificity")
    rows = [
        [str(i), f"{r['test_examples']:,}", *(scores.shown(n, r.get(f"test_{n}")) for n in names)]
        for i, r in enumerate(folds.results)
    ]
    return [["Fold", "Images", *(evaluation.TITLES[name] for name in names)], *rows]


def _design(folds: crossval.Folds, pooled: evaluation.Scores) -> str:
    grouping = ", with no groups given"
    if pooled["groups"]:
        by = f" by {folds.config.data.group_by}" if folds.config.data.group_by else ""
        grouping = f" in {pooled['groups']:,} groups{by}, each group in one fold"
    return (
        f"{len(folds.results)} stratified folds of {pooled['examples']:,} images{grouping}. Each "
        "image was predicted once, by the model that had not seen it."
    )


def _warnings(folds: crossval.Folds) -> list[str]:
    """Those of the fold that has most, since the folds' differ only in their counts."""
    stored = [stored_preview.load(folder.path) for folder in folds.folders]
    fold, found = max(enumerate(s.warnings if s else [] for s in stored), key=lambda x: len(x[1]))
    return [f"In fold {fold}: {warning}" for warning in found]


def _learning(folds: crossval.Folds) -> dict[str, object]:
    logs = [metrics_log.read_lines(folder.path) for folder in folds.folders]
    keys = ("loss", "validation_loss", f"validation_{folds.config.train.select_by or 'accuracy'}")
    return {
        key: plots.line_plot(curves, "epoch", key.replace("_", " "))
        for key in keys
        if (curves := plots.curves_of({f"fold {i}": (log, key) for i, log in enumerate(logs)}))
    }


def write(workdir: Path) -> tuple[Result, str]:
    """From the folds alone. Returns the result, and its table in Markdown."""
    folds = crossval.Folds(workdir)
    whole = judged.Judged(folds.pooled, folds.config.train.positive_class)
    design, warnings = _design(folds, whole.scored), _warnings(folds)
    result = folds.means() | {
        "format_version": crossval.FORMAT_VERSION,
        "folds": len(folds.results),
        "pooled": evaluation.as_result(whole.scored, "test") | {"test_examples": len(folds.pooled)},
        "by_fold": folds.results,
        "warnings": warnings,
    }
    files.write_output(workdir / predictions.FILE, folds.pooled.as_csv(fold=folds.fold_of_each))
    files.write_output(workdir / "result.json", f"{json.dumps(result, indent=2)}\n".encode())
    table, legend = _table(folds, whole.scored), " ".join([design, *whole.method])
    shown = typeset.write(workdir / "table", table, legend)
    typeset.write(workdir / "classes", scores.class_table(whole.scored, True), legend)
    for name, figure in whole.curves.items():
        files.write_output(workdir / f"{name}.png", plots.png(figure))
        files.write_output(workdir / f"{name}.pdf", plots.pdf(figure))
    wrong = [m for seen in folds.outcomes for m in judged.mistakes(seen, folds.class_names)]
    html = page.render(
        "crossval.html",
        title=workdir.absolute().name,
        result=result,
        design=design,
        judged=whole,
        overall=table,
        each_fold=_each_fold(folds),
        mistakes=sorted(wrong, key=lambda mistake: -mistake.confidence)[: outcomes.MISTAKES],
        curves=_learning(folds),
        config={k: v for k, v in values.flatten(folds.config).items() if k != "data.fold"},
    )
    files.write_output(workdir / "report.html", html.encode(errors="replace"))
    return result, shown
