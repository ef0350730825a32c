"""What is shown of any task. A subclass fills in what raises `NotImplementedError`."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import Dataset, Split, predicting, preview, recordings
from widecaps_jax.data.inputs import Intake
from widecaps_jax.reports.pieces import Table, Tile, as_csv
from widecaps_jax.tasks.answers import Answers, Scores
from widecaps_jax.tasks.base import Forward, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = 12  # Examples in a report.
_SHOWN_SAMPLES = 256  # Of a signal of any length.


class Report:
    def __init__(self, task: Any) -> None:
        self.task, self.names = task, task.names

    def describe(self, dataset: Dataset) -> list[str]:
        """Lines about the labels, for the log and the report."""
        if "window" not in self.task.details:
            return []
        size = self.task.details["window"]
        return [f"Windows of {size:,} samples; {self.task.repeats} of each signal in an epoch."]

    def warnings(self, dataset: Dataset) -> list[str]:
        return []

    def counts(self, dataset: Dataset) -> dict[str, list[int]] | None:
        """For each split, how many examples have each class, if there are classes."""
        return None

    def preview(self, dataset: Dataset) -> tuple[preview.Preview, Sequence[str]]:
        """A few examples for a contact sheet, and the names of its rows."""
        return preview.of(dataset, lambda labels: np.zeros(len(labels), int)), [""]

    def predicted_rows(self, outputs: np.ndarray, top_k: int | None) -> Iterator[Sequence[str]]:
        """What `predict` prints of one example, after its path."""
        raise NotImplementedError

    def predicted_header(self, calibrated: bool) -> Sequence[str]:
        raise NotImplementedError

    def predict_files(
        self,
        models: Sequence[tuple[Task, Forward, Intake]],
        examples: Iterable[predicting.Example],
        out: str | None,
        top_k: int | None,
    ) -> Iterator[Sequence[str] | errors.UserError]:
        """The rows that `predict` prints of these models' mean, and an error for each bad file."""
        if out:
            raise errors.UserError("This model prints its answers. Save them with > FILE.csv.")
        copies = itertools.tee(examples, len(models))
        chunks = (predicting.decoded(own, x[2]) for own, x in zip(copies, models, strict=True))
        for chunk in zip(*chunks, strict=True):
            names, _, failures = chunk[0]
            yield from (errors.UserError(f"cannot read {failure}") for failure in failures)
            each = (
                target.predicted(forward, scaled)
                for (target, forward, _), (_, scaled, _) in zip(models, chunk, strict=True)
            )
            for name, outputs in zip(names, np.mean([*each], 0) if names else (), strict=True):
                yield from ([name, *row] for row in self.predicted_rows(outputs, top_k))

    def read_examples(self, examples: Sequence[predicting.Example], intake: Intake) -> Any:
        """Of a few examples."""
        _, scaled, failures = next(predicting.decoded(examples, intake))
        if failures:
            raise errors.UserError(f"Cannot read {errors.listed(failures, 20, '; ')}")
        return scaled

    def drawn(self, forward: Forward, scaled: Any) -> tuple[list[np.ndarray], str] | None:
        """If each answer is a picture by itself: those, and their legend."""
        return None

    def evidence(self, logits: np.ndarray, output: int) -> np.ndarray:
        """For each example, the quantity whose fall an explanation maps."""
        raise NotImplementedError

    def explained(self, logits: np.ndarray, calibrated: bool) -> tuple[list[dict[int, str]], str]:
        """For each example, the outputs to explain with their captions; and what the maps show."""
        raise NotImplementedError

    def csv_columns(self, answers: Answers) -> dict[str, Any] | None:
        """Those of `predictions.csv`, after the name and the group. None: there is no file."""
        raise NotImplementedError

    def headline(self, scores: Scores, noun: str) -> list[str]:
        metric, name = self.task.METRICS[self.task.headline_metric], self.task.headline_metric
        ends = scores["intervals"].get(name)
        interval = f" (95% interval {metric.between(ends)})" if ends else ""
        return [
            f"{metric.title} {metric.shown(scores[name])} on {scores['examples']:,} {noun}"
            + interval
        ]

    def overall_table(self, scores: Scores) -> Table:
        rows = [
            [
                metric.title,
                metric.shown(scores[name]),
                metric.between(scores["intervals"].get(name)),
            ]
            for name, metric in self.task.METRICS.items()
            if scores.get(name) is not None
        ]
        return [["Metric", "Value", "95% interval"], *rows]

    def method(self, scores: Scores) -> list[str]:
        """What a reader needs in order to quote the metrics."""
        if groups := scores["groups"]:
            return [f"Intervals allow for the examples coming in {groups:,} groups."]
        return ["Intervals take the examples to be independent."]

    def tables(self, scores: Scores, intervals: bool) -> dict[str, Table]:
        """By title. The first has a row for each output."""
        return {}

    def figures(self, answers: Answers, scores: Scores) -> dict[str, "Figure"]:
        """By the name of their files."""
        return {}

    def tiles(self, answers: Answers) -> tuple[str, list[Tile]]:
        """A title, and the examples that are shown under it."""
        return "", []

    def worst(self, answers: Answers) -> np.ndarray:
        """The rows that are worth a look, the worst first."""
        return np.zeros(0, int)

    def illustrated(self, answers: Answers, split: Split, forward: Forward) -> Answers:
        """With the examples that `tiles` will show."""
        rows = self.worst(answers)[:SHOWN]
        return dataclasses.replace(answers, shown_rows=rows, shown_images=_pictures(split, rows))

    def predictions_csv(self, answers: Answers, **extra: Any) -> bytes | None:
        if (own := self.csv_columns(answers)) is None:
            return None
        group = {} if answers.groups is None else {"group": answers.groups}
        return as_csv({"path": answers["names"], **extra, **group, **own})


def _pictures(split: Split, rows: np.ndarray) -> np.ndarray:
    """These examples, as bytes. They may be features, which stand for images."""
    images = getattr(split.images, "images", split.images)
    if images.dtype != object:
        length, *rest = images.shape[1:]
        return preview.shown(images[rows], (min(length, recordings.LONGEST_WHOLE), *rest))
    return preview.shown(images[rows], (_SHOWN_SAMPLES, images[0].scaled.shape[1]))
