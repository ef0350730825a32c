"""A sweep's results over seeds: a table in Markdown and in LaTeX, and a plot."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np
import scipy.stats
from matplotlib.figure import Figure

from widecaps_jax import files, text
from widecaps_jax.analysis import plots
from widecaps_jax.studies import results, search

# Columns of results.csv that get a mean and deviation, with their titles and factors.
_MEASURES = {
    "test_accuracy": ("Test %", 100),
    "validation_accuracy": ("Validation %", 100),
    "affine_accuracy": ("affNIST-style %", 100),
    "pose_r2": ("Pose R²", 1),
    "local_error": ("Local error", 1),
}
_LEGEND = (
    "Mean ± standard deviation over seeds. "
    "≈: within the noise of the best row (Welch's test, p > 0.05)."
)


@dataclasses.dataclass
class Group:
    """The finished runs that differ only in their seed."""

    keys: tuple[str, ...]
    rows: list[results.Row]

    def values(self, column: str) -> np.ndarray:
        return np.array([results.number(row, column) for row in self.rows if row.get(column)])


def groups_of(rows: list[results.Row]) -> tuple[list[str], list[Group]]:
    keys = [key for key in results.swept_keys(rows) if key != "seed"]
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


def _column(groups: list[Group], measure: str) -> list[str]:
    samples = [group.values(measure) * _MEASURES[measure][1] for group in groups]
    sign = -1 if measure == "local_error" else 1
    best = max((s for s in samples if len(s)), key=lambda s: sign * s.mean())
    return [
        (f"{s.mean():.2f}" if len(s) else "")
        + (f" ± {s.std(ddof=1):.2f}" if len(s) > 1 else "")
        + (" ≈" if s is not best and within_noise(s, best) else "")
        for s in samples
    ]


def _measures(groups: list[Group]) -> list[str]:
    return [measure for measure in _MEASURES if any(len(group.values(measure)) for group in groups)]


def table(rows: list[results.Row]) -> list[list[str]]:
    """A header, then a line for each group."""
    keys, groups = groups_of(rows)
    columns = {_MEASURES[measure][0]: _column(groups, measure) for measure in _measures(groups)}
    if search.RATE not in keys and any(row.get(search.RATE) for row in rows):
        columns["Rate"] = [group.rows[0].get(search.RATE, "") for group in groups]
    columns["Seeds"] = [str(len(group.rows)) for group in groups]
    columns["Parameters"] = [f"{group.values('parameters').mean():,.0f}" for group in groups]
    columns["Seconds"] = [f"{group.values('seconds').mean():,.0f}" for group in groups]
    lines = [
        [*group.keys, *(cells[i] for cells in columns.values())] for i, group in enumerate(groups)
    ]
    return [[*keys, *columns], *lines]


def markdown(lines: list[list[str]]) -> str:
    header, *body = ("| " + " | ".join(map(text.to_markdown, line)) + " |\n" for line in lines)
    return "".join([header, "|" + "---|" * len(lines[0]) + "\n", *body])


def latex(lines: list[list[str]]) -> str:
    header, *body = (" & ".join(map(text.to_latex, line)) + " \\\\\n" for line in lines)
    opening = f"\\begin{{tabular}}{{{'l' * len(lines[0])}}}\n"
    return "".join(
        [
            f"% {_LEGEND}\n",
            opening,
            "\\hline\n",
            header,
            "\\hline\n",
            *body,
            "\\hline\n\\end{tabular}\n",
        ]
    )


@plots.styled
def plot(rows: list[results.Row]) -> Figure:
    """A panel for each measure: the mean, the deviation and each seed."""
    _, groups = groups_of(rows)
    measures = _measures(groups)
    size = (3.5 + 2.2 * len(measures), 1 + 0.32 * len(groups))
    figure = Figure(figsize=size, layout="constrained")
    [axes] = figure.subplots(1, len(measures), sharey=True, squeeze=False)
    for axis, measure in zip(axes, measures, strict=True):
        title, factor = _MEASURES[measure]
        for i, group in enumerate(groups):
            if len(values := group.values(measure) * factor):
                spread = values.std(ddof=1) if len(values) > 1 else 0
                axis.errorbar(values.mean(), i, xerr=spread, fmt="o", color="C0")
                axis.plot(values, [i] * len(values), "|", color="0.2", markersize=12, zorder=3)
        axis.set(xlabel=title, ylim=(len(groups) - 0.5, -0.5))
        axis.grid(axis="x", alpha=0.25)
    axes[0].set_yticks(range(len(groups)), [plots.short(", ".join(g.keys), 40) for g in groups])
    figure.suptitle("Mean, standard deviation and each seed", size=9)
    return figure


def write(workdir: Path) -> str:
    """Writes `table.md`, `table.tex` and `plot.png`, and returns the first one's text."""
    rows = results.read_rows(workdir / "results.csv")
    if not any(row["status"] == results.DONE for row in rows):
        return "No run has finished.\n"
    lines, (_, groups) = table(rows), groups_of(rows)
    shown = f"{markdown(lines)}\n{_LEGEND}\n"
    files.write_output(workdir / "table.md", shown.encode())
    files.write_output(workdir / "table.tex", latex(lines).encode())
    if _measures(groups):
        files.write_output(workdir / "plot.png", plots.png(plot(rows)))
    return shown
