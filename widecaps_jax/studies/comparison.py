"""The protocol's runs as tables and pictures, with paired differences from the controls."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from widecaps_jax import plots
from widecaps_jax.studies import paired, protocol, results
from widecaps_jax.studies.grid import VARIANT

Runs = Mapping[str, list[results.Row]]  # By task.


class Score(NamedTuple):
    title: str
    task: str
    column: str = "test_accuracy"


SCORES = {
    "upright": Score("Upright", "upright"),
    "turned": Score("Quarter turns", "upright", "turned_accuracy"),
    "tilted": Score("Turned 30°", "upright", "tilted_accuracy"),
    "rotated": Score("Any angle", "rotated"),
    "shifted": Score("Centred", "shifted"),
    "affine": Score("affNIST-style", "shifted", "affine_accuracy"),
    "found": Score("Digits found", "overlap", "test_labels_found"),
    "both": Score("Both found", "overlap", "test_all_labels_found"),
    "fgsm": Score("FGSM", "upright", "fgsm_accuracy"),
    "attacked": Score("Attacked", "upright", "attacked_accuracy"),
    "shots10": Score("10 a class", "shots10"),
    "shots100": Score("100 a class", "shots100"),
    "short_upright": Score("Upright, short", "short_upright"),
    "short_rotated": Score("Any angle, short", "short_rotated"),
}
HEADLINE = (
    "upright",
    "turned",
    "rotated",
    "affine",
    "found",
    "fgsm",
    "attacked",
    "shots10",
    "shots100",
)
METHOD = (
    "Percent on test images: mean ± standard deviation over seeds. A difference is in points, "
    "paired by seed, with a t interval. The intervals of a table hold together at 95% "
    "(Bonferroni), and one with * excludes 0."
)


def shown(a: Mapping[Any, float], b: Mapping[Any, float], comparisons: int) -> str:
    """The difference over the seeds that both have, if those are three or more."""
    if (gap := paired.difference(a, b)) is None or gap.pairs < 3:
        return "–"
    if not gap.is_testable:
        return f"{gap.mean:+.2f}"
    radius = gap.radius(comparisons)
    ends = f"{gap.mean - radius:+.1f} to {gap.mean + radius:+.1f}"
    return f"{gap.mean:+.2f} ({ends}){' *' if abs(gap.mean) > radius else ''}"


class Comparison:
    """`losses` gives, for each row with capsules, the loss by which its control is chosen."""

    def __init__(self, runs: Runs, losses: Mapping[str, str | None]) -> None:
        self._runs, self._losses = runs, losses

    @classmethod
    def stored(cls) -> "Comparison":
        losses = {name: loss for name, (_, loss) in protocol.ROWS.items()}
        return cls(protocol.finished(protocol.STORED, list(losses)), losses)

    def with_rows(self, names: Sequence[str], runs: Runs, loss: str | None) -> "Comparison":
        joined = {task: [*rows, *runs[task]] for task, rows in self._runs.items()}
        return Comparison(joined, {**dict.fromkeys(names, loss), **self._losses})

    def by_seed(self, name: str, score: Score, factor: float = 100) -> dict[str, float]:
        rows = (r for r in self._runs[score.task] if r[VARIANT] == name and r.get(score.column))
        return {row["seed"]: factor * results.number(row, score.column) for row in rows}

    def _cell(self, name: str, score: Score) -> str:
        sample = np.array([*self.by_seed(name, score).values()])
        if len(sample) < 2:
            return f"{sample[0]:.2f} (1 seed)" if len(sample) else "not run"
        fewer = f" ({len(sample)} seeds)" if len(sample) < len(protocol.SEEDS) else ""
        return f"{sample.mean():.2f} ± {sample.std(ddof=1):.2f}{fewer}"

    def _control(self, name: str, task: str) -> str:
        has_symmetry = "model.symmetry" in protocol.ROWS.get(name, [{}])[0]
        return "CNN, p4" if has_symmetry else protocol.control_of(self._losses[name], task)

    def _gap(self, name: str, other: str | None, score: Score, comparisons: int) -> str:
        """Without `other`, from the row's own control."""
        other = other or self._control(name, score.task)
        return shown(self.by_seed(name, score), self.by_seed(other, score), comparisons)

    def overview(self, name: str | None = None, keys: Sequence[str] = HEADLINE) -> list[list[str]]:
        """The rows on these scores, and then the differences of the row `name`."""
        scores = [SCORES[key] for key in keys]
        ours = protocol.rows_for(scores[0].task)
        rows = [row for row in self._losses if row in ours or row not in protocol.ROWS]
        lines = [[row, *(self._cell(row, score) for score in scores)] for row in rows]
        if name:
            others = {"its CNN": None, protocol.UNIFORM: protocol.UNIFORM}
            others |= {"itself, flat": flat} if (flat := protocol.flat(name)) in rows else {}
            count = len(others) * len(scores)
            lines += [
                [f"{name} − {title}", *(self._gap(name, other, s, count) for s in scores)]
                for title, other in others.items()
            ]
        return [["", *(score.title for score in scores)], *lines]

    def claim(self, keys: Sequence[str]) -> list[list[str]]:
        """These scores, and for the last of them each row's differences."""
        scores, last = [SCORES[key] for key in keys], SCORES[keys[-1]]
        capsules = [
            name for name, loss in self._losses.items() if loss and self.by_seed(name, last)
        ]
        pairs: list[tuple[str, str | None]] = [(name, None) for name in capsules]
        others = {n: "fm" if n == "fm, p4" else protocol.UNIFORM for n in capsules}
        pairs += [(name, other) for name, other in others.items() if name != other]
        gaps = {pair: self._gap(*pair, last, len(pairs)) for pair in pairs}
        lines = [
            [
                name,
                *(self._cell(name, score) for score in scores),
                *(gaps.get((name, other), "") for other in (None, others.get(name, ""))),
            ]
            for name in protocol.rows_for(last.task)
        ]
        return [
            [
                "",
                *(s.title for s in scores),
                "Gain over the matched CNN",
                "Gain over uniform (p4: over fm)",
            ],
            *lines,
        ]

    def costs(self) -> list[list[str]]:
        """Of each row's network for Fashion-MNIST."""
        columns = {
            "Parameters": ("parameters", 1, ",.0f"),
            "MFLOPs": ("flops", 1e-6, ".2f"),
            "Coupling entropy": ("entropy", 1, ".3f"),
            "Learning rate": ("rate", 1, "g"),
        }

        def cell(name: str, column: str, factor: float, form: str) -> str:
            sample = [*self.by_seed(name, Score("", "upright", column), factor).values()]
            return format(np.mean(sample), form) if sample else "–"

        lines = (
            [name, *(cell(name, *how) for how in columns.values())]
            for name in self._losses
            if self.by_seed(name, SCORES["upright"])
        )
        return [["", *columns], *lines]

    @plots.styled
    def plot(self, keys: Sequence[str] = HEADLINE) -> Figure:
        """A panel for each score, with each seed and their mean, of the rows that have any."""
        names = [n for n in self._losses if any(self.by_seed(n, SCORES[key]) for key in keys)]
        down = -(-len(keys) // 3)
        across = -(-len(keys) // down)
        size = (1.4 + max(2.4 * across, 3.6), down * (0.8 + 0.25 * len(names)))
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
        for axis, score in zip(axes, map(SCORES.__getitem__, keys), strict=False):
            for i, name in enumerate(names):
                if sample := [*self.by_seed(name, score).values()]:
                    axis.plot(np.mean(sample), i, "o", color="C0" if self._losses[name] else "C1")
                    axis.plot(sample, [i] * len(sample), "|", color="0.2", markersize=10)
            axis.set(xlabel=f"{score.title}, %", ylim=(len(names) - 0.5, -0.5))
            axis.grid(alpha=0.25)
        axes[0].set_yticks(range(len(names)), names)
        figure.suptitle("Each seed, and the mean: blue with capsules, orange without", size=9)
        return figure
