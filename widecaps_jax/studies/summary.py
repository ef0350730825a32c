"""A sweep's results over seeds: a table in Markdown and in LaTeX, and a plot."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from widecaps_jax import errors, plots, tasks
from widecaps_jax.studies import paired, results, search, typeset


class Column(NamedTuple):
    """How a column of results.csv is shown. `sign` is -1 where less is better."""

    title: str
    factor: int = 100
    digits: int = 2
    sign: int = 1


_OF_CLASSES = {
    "balanced_accuracy": Column("Balanced %"),
    "auc": Column("AUC", 1, 3),
    "f1": Column("F1", 1, 3),
    "sensitivity": Column("Sensitivity %"),
    "specificity": Column("Specificity %"),
    "calibration_error": Column("Calibration error", 1, 3, -1),
}
COLUMNS = {
    "test_accuracy": Column("Test %"),
    **{f"test_{name}": column for name, column in _OF_CLASSES.items()},
    "validation_accuracy": Column("Validation %"),
    **{f"validation_{name}": column for name, column in _OF_CLASSES.items()},
    **{
        f"{split}_{name}": Column(f"{split.title()} {metric.title}", 1, 3, metric.sign)
        for split in ("test", "validation")
        for kind in tasks.BY_NAME.values()
        for name, metric in kind.METRICS.items()
        if name not in tasks.BY_NAME["class"].METRICS
    },
    "test_labels_found": Column("Labels found %"),
    "test_all_labels_found": Column("All found %"),
    "turned_accuracy": Column("Quarter turns %"),
    "tilted_accuracy": Column("Turned 30° %"),
    "fgsm_accuracy": Column("FGSM %"),
    "attacked_accuracy": Column("Attacked %"),
    "transfer_accuracy": Column("Transfer %"),
    "worst_accuracy": Column("Under every attack %"),
    "entropy": Column("Coupling entropy", 1, 3, -1),
    "affine_accuracy": Column("affNIST-style %"),
    "pose_r2": Column("Pose R²", 1),
    "local_error": Column("Local error", 1, 2, -1),
}
_REPEATS = ("seed", "data.fold")
_PANELS_A_ROW = 4
_LEGEND = (
    "Mean ± standard deviation over seeds and folds; for a single run, its 95% bootstrap interval. "
    "≈: within the noise of the best row (paired t test, p above 0.05)."
)
_OF_DIFFERENCES = (
    " A difference is in {} from the row {}, paired by seed and fold, with its 95% t interval. The "
    "p-values are corrected by Holm's method."
)
_COSTS = {
    "parameters": ("Parameters", 1, ",.0f"),
    "flops": ("MFLOPs", 1e-6, ",.1f"),
}
_SECONDS = "Seconds"
_TIMES = {"latency": ("Latency, ms", 1e3, ".2f"), "seconds": (_SECONDS, 1, ",.0f")}


@dataclasses.dataclass
class Group:
    """The finished runs that differ only in their seed and fold."""

    keys: tuple[str, ...]
    rows: list[results.Row]

    def values(self, column: str) -> np.ndarray:
        return np.array([results.number(row, column) for row in self.rows if row.get(column)])

    def setting(self, column: str) -> str:
        return ", ".join(dict.fromkeys(row.get(column, "") for row in self.rows))

    @property
    def label(self) -> str:
        return ",".join(self.keys)

    def less(self, other: "Group", column: str) -> paired.Difference | None:
        def by_repeat(group: Group) -> dict[Any, float]:
            rows = (row for row in group.rows if row.get(column))
            return {tuple(map(row.get, _REPEATS)): results.number(row, column) for row in rows}

        folds = len({row.get("data.fold") for row in self.rows})
        return paired.difference(by_repeat(self), by_repeat(other), folds)


def groups_of(rows: list[results.Row]) -> tuple[list[str], list[Group]]:
    keys = [key for key in results.swept_keys(rows) if key not in _REPEATS]
    groups: dict[tuple[str, ...], Group] = {}
    for row in rows:
        if row["status"] == results.DONE:
            label = tuple(row[key] for key in keys)
            groups.setdefault(label, Group(label, [])).rows.append(row)
    return keys, list(groups.values())


def _cell(group: Group, measure: str) -> str:
    _, factor, digits, _ = COLUMNS[measure]
    sample = group.values(measure) * factor
    if len(sample) != 1:
        return (
            f"{sample.mean():.{digits}f} ± {sample.std(ddof=1):.{digits}f}" if sample.size else ""
        )
    ends = np.concatenate([group.values(f"{measure}_{end}") for end in ("low", "high")]) * factor
    interval = " to ".join(f"{end:.{digits}f}" for end in ends)
    return f"{sample[0]:.{digits}f}" + (f" ({interval})" if interval else "")


def _column(groups: list[Group], measure: str) -> list[str]:
    measured = (group for group in groups if len(group.values(measure)))
    best = max(measured, key=lambda group: COLUMNS[measure].sign * group.values(measure).mean())

    def cell(group: Group) -> str:
        if group is best:
            return (typeset.Best if len(groups) > 1 else str)(_cell(group, measure))
        gap = group.less(best, measure)
        return _cell(group, measure) + (" ≈" if gap and gap.p_value > 0.05 else "")

    return list(map(cell, groups))


def _differences(groups: list[Group], measure: str, baseline: str) -> dict[str, list[str]]:
    _, factor, digits, _ = COLUMNS[measure]
    base = next((group for group in groups if group.label == baseline), None)
    gaps = {
        i: gap
        for i, g in enumerate(groups)
        if base and g is not base and (gap := g.less(base, measure))
    }
    shown, p_values = [""] * len(groups), [""] * len(groups)
    for (i, gap), p in zip(
        gaps.items(), paired.holm([x.p_value for x in gaps.values()]), strict=True
    ):
        mean, low, high = (
            f"{factor * (gap.mean + k * gap.radius()):+.{digits}f}" for k in (0, -1, 1)
        )
        shown[i], p_values[i] = mean, "–"
        if gap.is_testable:
            shown[i] = f"{mean} ({low} to {high})"
            p_values[i] = f"{p:.3f}" if p >= 0.001 else "<0.001"
    return {"Difference": shown, "p": p_values} if gaps else {}


def checked_baseline(name: str | None, rows: list[Mapping[str, str]]) -> str:
    """A row is named by its swept values, with commas between them. None is the first."""
    keys = [key for key in rows[0] if key not in _REPEATS]
    labels = [",".join(row[key] for key in keys) for row in rows]
    name = labels[0] if name is None else name.removeprefix(f"{keys[0]}=" if len(keys) == 1 else "")
    if name not in labels:
        raise errors.unknown_name("baseline", name, set(labels))
    return name


def _measures(groups: list[Group], wanted: Collection[str]) -> list[str]:
    """Those that some run has. Further metrics are of validation only if none is of a test."""
    found = [m for m in COLUMNS if m in wanted and any(len(g.values(m)) for g in groups)]
    headlines = {next(iter(kind.METRICS)) for kind in tasks.BY_NAME.values()}
    is_tested = any(measure.startswith("test_") for measure in found)
    unwanted = [
        m for m in found if is_tested and m.startswith("validation_") and m[11:] not in headlines
    ]
    return [measure for measure in found if measure not in unwanted]


def table(
    rows: list[results.Row],
    measures: Collection[str] = COLUMNS,
    baseline: str | None = None,
    timed: bool = True,
) -> list[list[str]]:
    """A header, then a line for each group."""
    keys, groups = groups_of(rows)
    columns: dict[str, list[str]] = {}
    for i, measure in enumerate(_measures(groups, measures)):
        columns[COLUMNS[measure].title] = _column(groups, measure)
        columns |= _differences(groups, measure, baseline) if baseline and not i else {}
    if search.RATE not in keys and any(row.get(search.RATE) for row in rows):
        columns["Learning rate"] = [group.setting(search.RATE) for group in groups]
    # A router brings its own loss, so rows can differ in one that nobody swept over.
    if "loss.name" not in keys and len(set(losses := [g.setting("loss") for g in groups])) > 1:
        columns["Loss"] = losses
    columns["Runs" if "data.fold" in rows[0] else "Seeds"] = [str(len(g.rows)) for g in groups]
    for column, (title, factor, form) in (_COSTS | _TIMES if timed else _COSTS).items():
        if all(len(group.values(column)) for group in groups):
            columns[title] = [format(factor * g.values(column).mean(), form) for g in groups]
    lines = [
        [*group.keys, *(cells[i] for cells in columns.values())] for i, group in enumerate(groups)
    ]
    return [[*keys, *columns], *lines]


@plots.styled
def plot(rows: list[results.Row], measures: Collection[str] = COLUMNS) -> Figure:
    """A panel for each measure: the mean, the deviation and each run."""
    _, groups = groups_of(rows)
    measures = _measures(groups, measures)
    down, across = math.ceil(len(measures) / _PANELS_A_ROW), min(len(measures), _PANELS_A_ROW)
    size = (3.5 + 2.2 * across, down * (1 + 0.32 * len(groups)))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for axis, measure in zip(axes, measures, strict=False):
        for i, group in enumerate(groups):
            if len(values := group.values(measure) * COLUMNS[measure].factor):
                spread = values.std(ddof=1) if len(values) > 1 else 0
                axis.errorbar(values.mean(), i, xerr=spread, fmt="o", color="C0")
                axis.plot(values, [i] * len(values), "|", color="0.2", markersize=12, zorder=3)
        axis.set(xlabel=COLUMNS[measure].title, ylim=(len(groups) - 0.5, -0.5))
        axis.grid(axis="x", alpha=0.25)
    for axis in axes[len(measures) :]:
        axis.remove()
    axes[0].set_yticks(range(len(groups)), [plots.short(", ".join(g.keys), 40) for g in groups])
    figure.suptitle("Mean, standard deviation and each run", size=9)
    return figure


def write(workdir: Path, baseline: str | None = None) -> str:
    """Writes `table.md`, `table.tex` and the plots, and returns the table to print."""
    rows = results.read_rows(workdir / "results.csv")
    if not any(row["status"] == results.DONE for row in rows):
        return "No run has finished.\n"
    keys, groups = groups_of(rows)
    if measures := _measures(groups, COLUMNS):
        plots.write(workdir / "plot", plot(rows))
    lines, legend = table(rows, baseline=baseline), _LEGEND
    if "Difference" in lines[0]:
        legend += _OF_DIFFERENCES.format(COLUMNS[measures[0]].title, baseline)
    warnings = results.warnings(rows)
    return typeset.write(workdir / "table", lines, legend, warnings, (_SECONDS,), len(keys))
