"""What is shown of numbers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import Dataset, preview
from widecaps_jax.reports.base import SHOWN, Report
from widecaps_jax.reports.pieces import Table, Tile, metric_table
from widecaps_jax.tasks.answers import Answers, Scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PLOTS, _RANGES = 6, 5


class NumberReport(Report):
    def describe(self, dataset: Dataset) -> list[str]:
        ends = (
            self.spelt(x, 4) for x in (dataset.train.labels.min(0), dataset.train.labels.max(0))
        )
        ranges = map("{} from {} to {}".format, self.names, *ends)
        return [f"Numbers in training: {errors.listed(ranges, 10)}.", *super().describe(dataset)]

    def spelt(self, numbers: Iterable[float], digits: int) -> list[str]:
        """With so many digits of what varies, however far that lies from 0."""
        mean, std = self.task.details["mean"], self.task.details["std"]
        shared = np.log10(np.abs(mean) / std + 1).astype(int)
        return [f"{x:.{min(digits + n, 17)}g}" for x, n in zip(numbers, shared, strict=False)]

    def preview(self, dataset: Dataset) -> tuple[preview.Preview, Sequence[str]]:
        starts = np.unique(np.quantile(dataset.train.labels[:, 0], np.arange(_RANGES) / _RANGES))
        shown = preview.of(dataset, lambda labels: np.digitize(labels[:, 0], starts[1:]))
        return shown, [f"{self.names[0]} from {self.spelt([start], 4)[0]}" for start in starts]

    def predicted_header(self, calibrated: bool) -> Sequence[str]:
        return self.names

    def predicted_rows(self, outputs: np.ndarray, top_k: int | None) -> Iterator[Sequence[str]]:
        yield self.spelt(outputs, 9)

    def evidence(self, logits: np.ndarray, output: int) -> np.ndarray:
        return self.task.outputs(logits)[:, output]

    def explained(self, logits: np.ndarray, calibrated: bool) -> tuple[list[dict[int, str]], str]:
        rows = self.task.outputs(logits)[:, :_MOST_PLOTS]
        return [dict(enumerate(self.spelt(row, 4))) for row in rows], "fall if hidden"

    def _errors(self, columns: Any) -> np.ndarray:
        return np.abs((columns["predicted"] - columns["labels"]) / self.task.details["std"]).sum(1)

    def csv_columns(self, answers: Answers) -> dict[str, Any]:
        return {
            f"{prefix}{name}": answers[column][:, i]
            for i, name in enumerate(self.names)
            for prefix, column in (("true_", "labels"), ("predicted_", "predicted"))
        }

    def method(self, scores: Scores) -> list[str]:
        means = ["Each metric is a mean over the numbers."] if len(self.names) > 1 else []
        return [*means, *super().method(scores)]

    def tables(self, scores: Scores, intervals: bool) -> dict[str, Table]:
        if len(self.names) == 1:
            return {}
        return {
            "By number": metric_table("Number", scores["numbers"], self.task.METRICS, intervals)
        }

    def figures(self, answers: Answers, scores: Scores) -> dict[str, "Figure"]:
        from widecaps_jax import plots  # Matplotlib is slow to import.

        each = zip(
            self.names[:_MOST_PLOTS], answers["labels"].T, answers["predicted"].T, strict=False
        )
        ends = [f"_{i + 1}" for i in range(_MOST_PLOTS)] if len(self.names) > 1 else [""]
        figures = zip(ends, each, strict=False)
        return {f"predicted_against_true{end}": plots.against(*values) for end, values in figures}

    def tiles(self, answers: Answers) -> tuple[str, list[Tile]]:
        def said(column: str, row: int) -> str:
            return errors.listed(self.spelt(answers[column][row], 4), 3)

        order = np.argsort(-self._errors(answers)[answers.shown_rows], kind="stable")[:SHOWN]
        return "Largest errors", [
            Tile(
                image,
                [f"said {said('predicted', row)}", f"is {said('labels', row)}"],
                answers["names"][row],
            )
            for row, image in zip(
                answers.shown_rows[order], answers.shown_images[order], strict=True
            )
        ]

    def worst(self, answers: Answers) -> np.ndarray:
        return np.argsort(-self._errors(answers), kind="stable")
