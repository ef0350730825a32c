"""What is shown of classes, one or several an example."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from widecaps_jax import errors
from widecaps_jax.data import Dataset, preview, splitting
from widecaps_jax.reports import class_tables, scarcity
from widecaps_jax.reports.base import SHOWN, Report
from widecaps_jax.reports.pieces import Table, Tile
from widecaps_jax.tasks.answers import Answers, Scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LISTED = 30


class ClassReport(Report):
    def counts(self, dataset: Dataset) -> dict[str, list[int]]:
        splits, count = dataset.splits.items(), len(self.names)
        return {name: splitting.counts(split.labels, count).tolist() for name, split in splits}

    def describe(self, dataset: Dataset) -> list[str]:
        each = zip(self.names, *self.counts(dataset).values(), strict=True)
        listed = errors.listed((f"{name} {'/'.join(map(str, n))}" for name, *n in each), _LISTED)
        lines = [f"{len(self.names)} classes ({'/'.join(dataset.splits)}): {listed}."]
        if self.task.several:
            counts = np.concatenate([split.labels.sum(1) for split in dataset.splits.values()])
            lines.append(
                f"Several labels an example: {(counts == 0).sum():,} {dataset.noun} have no class, "
                f"{(counts == 1).sum():,} have one, and {(counts > 1).sum():,} have more."
            )
        return lines + super().describe(dataset)

    def warnings(self, dataset: Dataset) -> list[str]:
        return list(scarcity.warnings(dataset))

    def preview(self, dataset: Dataset) -> tuple[preview.Preview, Sequence[str]]:
        return preview.of(dataset), self.names

    def predicted_header(self, calibrated: bool) -> Sequence[str]:
        return "label", "probability" if calibrated else "score"

    def predicted_rows(self, outputs: np.ndarray, top_k: int | None) -> Iterator[Sequence[str]]:
        """Several labels each have their own answer, so all are printed."""
        count = top_k or (None if self.task.several else 1)
        for label in np.argsort(-outputs, kind="stable")[:count]:
            yield self.names[label], f"{outputs[label]:.6f}"

    def evidence(self, logits: np.ndarray, output: int) -> np.ndarray:
        if self.task.several:
            return logits[:, output]
        return logits[:, output] - scipy.special.logsumexp(np.delete(logits, output, 1), 1)

    def explained(self, logits: np.ndarray, calibrated: bool) -> tuple[list[dict[int, str]], str]:
        """The predicted class and the runner-up; or as many as any example was given, up to six."""
        count = int(np.clip((logits > 0).sum(1).max(), 2, 6)) if self.task.several else 2
        form = "{:.1%}" if calibrated else "score {:.2f}"
        captions = [
            {int(i): form.format(row[i]) for i in np.argsort(-row)[:count]}
            for row in self.task.outputs(logits)
        ]
        return captions, "log-odds lost if hidden"

    def csv_columns(self, answers: Answers) -> dict[str, Any] | None:
        if (probabilities := answers.columns.get("probabilities")) is None:
            return None
        prefix = "p" if answers.calibrated else "score"
        return {
            "label": self.task.as_text(answers["labels"]),
            "predicted": self.task.as_text(answers["predicted"]),
            **{f"{prefix}_{name}": x for name, x in zip(self.names, probabilities.T, strict=True)},
        }

    def headline(self, scores: Scores, noun: str) -> list[str]:
        low, high = scores["interval_95"]
        return [
            f"Accuracy {scores['accuracy']:.2%} on {scores['examples']:,} {noun} "
            f"(95% interval {low:.2%} to {high:.2%})",
            f"Balanced accuracy {scores['balanced_accuracy']:.2%}",
        ]

    def method(self, scores: Scores) -> list[str]:
        return class_tables.method(scores)

    def tables(self, scores: Scores, intervals: bool) -> dict[str, Table]:
        found = {"By class": class_tables.class_table(scores, intervals)}
        if not self.task.several:
            found["Confusion matrix"] = class_tables.confusions(scores)
        return found

    def figures(self, answers: Answers, scores: Scores) -> dict[str, "Figure"]:
        from widecaps_jax.reports import curves  # Matplotlib is slow to import.

        return curves.curves(self.task.predictions(answers), scores)

    def tiles(self, answers: Answers) -> tuple[str, list[Tile]]:
        rows, confidence = answers.shown_rows, answers["confidence"][answers.shown_rows]
        said, right = (self.task.as_text(answers[name][rows]) for name in ("predicted", "labels"))
        return "Most confident mistakes", [
            Tile(
                answers.shown_images[i],
                [
                    f"said {said[i] or 'nothing'} ({confidence[i]:.0%})",
                    f"is {right[i] or 'nothing'}",
                ],
                answers["names"][rows[i]],
            )
            for i in np.argsort(-confidence, kind="stable")[:SHOWN]
        ]

    def worst(self, answers: Answers) -> np.ndarray:
        wrong = np.flatnonzero(~self.task.predictions(answers).right)
        return wrong[np.argsort(-answers["confidence"][wrong], kind="stable")]
