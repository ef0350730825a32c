"""A sweep's results over seeds: a table in Markdown and in LaTeX, and a plot."""

import dataclasses
import math
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats
from matplotlib.figure import Figure

from widecaps_jax import files
from widecaps_jax.analysis import plots
from widecaps_jax.studies import results, search, typeset


class Column(NamedTuple):
    """How a column of results.csv is shown. `sign` is -1 where less is better."""

    title: str
    factor: int = 100
    digits: int = 2
    sign: int = 1


_FIGURES = {
    "balanced_accuracy": Column("Balanced %"),
    "auc": Column("AUC", 1, 3),
    "f1": Column("F1", 1, 3),
    "sensitivity": Column("Sensitivity %"),
    "specificity": Column("Specificity %"),
    "calibration_error": Column("Calibration error", 1, 3, -1),
}
COLUMNS = {
    "test_accuracy": Column("Test %"),
    **{f"test_{name}": column for name, column in _FIGURES.items()},
    "validation_accuracy": Column("Validation %"),
    **{f"validation_{name}": column for name, column in _FIGURES.items()},
    "test_labels_found": Column("Labels found %"),
    "test_all_labels_found": Column("All found %"),
    "turned_accuracy": Column("Quarter turns %"),
    "tilted_accuracy": Column("Turned 30° %"),
    "fgsm_accuracy": Column("FGSM %"),
    "pgd_accuracy": Column("PGD %"),
    "transfer_accuracy": Column("Transfer %"),
    "worst_accuracy": Column("PGD or transfer %"),
    "entropy": Column("Coupling entropy", 1, 3, -1),
    "affine_accuracy": Column("affNIST-style %"),
    "pose_r2": Column("Pose R²", 1),
    "local_error": Column("Local error", 1, 2, -1),
}
_REPEATS = ("seed", "data.fold")
_PANELS_A_ROW = 4
_LEGEND = (
    "Mean ± standard deviation over seeds and folds; for a single run, its 95% bootstrap interval. "
    "≈: within the noise of the best row (Welch's test, p above 0.05)."
)


@dataclasses.dataclass
class Group:
    """The finished runs that differ only in their seed and fold."""

    keys: tuple[str, ...]
    rows: list[results.Row]

    def values(self, column: str) -> np.ndarray:
        return np.array([results.number(row, column) for row in self.rows if row.get(column)])


def groups_of(rows: list[results.Row]) -> tuple[list[str], list[Group]]:
    keys = [key for key in results.swept_keys(rows) if key not in _REPEATS]
    groups: dict[tuple[str, ...], Group] = {}
    for row in rows:
        if row["status"] == results.DONE:
            label = tuple(row[key] for key in keys)
            groups.setdefault(label, Group(label, [])).rows.append(row)
    return keys, list(groups.values())


def within_noise(a: np.ndarray, b: np.ndarray) -> bool:
    """False if either has one run only, which says nothing about noise."""
    with warnings.catch_warnings(action="ignore"):
        return (
            min(len(a), len(b)) > 1
            and not scipy.stats.ttest_ind(a, b, equal_var=False).pvalue <= 0.05
        )


def _cell(group: Group, measure: str) -> str:
    _, factor, digits, _ = COLUMNS[measure]
    sample = group.values(measure) * factor
    if len(sample) != 1:
        return (
            f"{sample.mean():.{digits}f} ± {sample.std(ddof=1):.{digits}f}" if sample.size else ""
        )
    ends = np.concatenate([group.values(f"{measure}_{end}") for end in ("low", "high")]) * factor
    interval = " to ".join(f"{end:.{digits}f}" for end in ends)
    return f"{sample[0]:.{digits}f}" + f" ({interval})" * bool(interval)


def _column(groups: list[Group], measure: str) -> list[str]:
    samples = [group.values(measure) for group in groups]
    best = max((s for s in samples if len(s)), key=lambda s: COLUMNS[measure].sign * s.mean())
    return [
        _cell(group, measure) + " ≈" * (sample is not best and within_noise(sample, best))
        for group, sample in zip(groups, samples, strict=True)
    ]


def _measures(groups: list[Group], wanted: Collection[str]) -> list[str]:
    """Those that some run has. The further figures are of validation only if none is of a test."""
    found = [m for m in COLUMNS if m in wanted and any(len(g.values(m)) for g in groups)]
    unwanted = [f"validation_{name}" for name in _FIGURES] * ("test_accuracy" in found)
    return [measure for measure in found if measure not in unwanted]


def table(rows: list[results.Row], measures: Collection[str] = COLUMNS) -> list[list[str]]:
    """A header, then a line for each group."""
    keys, groups = groups_of(rows)
    columns = {COLUMNS[m].title: _column(groups, m) for m in _measures(groups, measures)}
    if search.RATE not in keys and any(row.get(search.RATE) for row in rows):
        rates = (dict.fromkeys(row.get(search.RATE, "") for row in g.rows) for g in groups)
        columns["Rate"] = list(map(", ".join, rates))
    columns["Runs" if "data.fold" in rows[0] else "Seeds"] = [str(len(g.rows)) for g in groups]
    columns["Parameters"] = [f"{group.values('parameters').mean():,.0f}" for group in groups]
    if all(len(group.values("flops")) for group in groups):
        columns["MFLOPs"] = [f"{group.values('flops').mean() / 1e6:,.1f}" for group in groups]
    columns["Seconds"] = [f"{group.values('seconds').mean():,.0f}" for group in groups]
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


def write(workdir: Path) -> str:
    """Writes `table.md`, `table.tex` and `plot.png`, and returns the first one's text."""
    rows = results.read_rows(workdir / "results.csv")
    if not any(row["status"] == results.DONE for row in rows):
        return "No run has finished.\n"
    if _measures(groups_of(rows)[1], COLUMNS):
        files.write_output(workdir / "plot.png", plots.png(plot(rows)))
    return typeset.write(workdir / "table", table(rows), _LEGEND)
