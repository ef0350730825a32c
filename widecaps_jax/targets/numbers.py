"""One or several numbers for each example, on any scale."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from widecaps_jax import errors, layers
from widecaps_jax.data import Dataset, Split, preview
from widecaps_jax.routing.spec import RouterSpec
from widecaps_jax.targets import base, jackknife
from widecaps_jax.targets.answers import Answers, Metric, Scores, Table, Tile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PLOTS, _RANGES = 6, 5


def _measured(labels: np.ndarray, predicted: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric for each number, and last its mean over the numbers."""
    errors_, spread = predicted[rows] - labels[rows], labels[rows].var(0)
    squared = np.square(errors_).mean(0)
    r2 = 1 - squared / np.where(spread > 0, spread, np.nan)
    each = {"mae": np.abs(errors_).mean(0), "rmse": np.sqrt(squared), "r2": r2}
    return {name: np.append(values, values.mean()) for name, values in each.items()}


class Numbers(base.Target):
    """The network predicts each number less its training mean, in units of its deviation."""

    NAME = "number"
    METRICS: ClassVar = {
        "mae": Metric("MAE", ".4g", -1),
        "rmse": Metric("RMSE", ".4g", -1),
        "r2": Metric("R²"),
    }
    LOSSES = ("squared_error", "absolute_error")
    OUTPUT = "numbers"

    @classmethod
    def fitted(cls, dataset: Dataset, config: ConfigDict) -> base.Target:
        mean, std = dataset.train.labels.mean(0), dataset.train.labels.std(0)
        details = {"mean": mean.tolist(), "std": np.where(std > 0, std, 1).tolist()}
        return cls(dataset.class_names, details | cls.windows(dataset, config))

    def matched(self, origin: str, names: list[str], labels: np.ndarray) -> np.ndarray:
        if set(names) >= set(self.names):
            return labels[:, [names.index(name) for name in self.names]]
        if len(names) != len(self.names):
            raise errors.UserError(
                f"{origin} has {len(names)} number(s) for each example, and the model predicts "
                f"{errors.listed(self.names)}."
            )
        return labels

    def given(self, labels: Any) -> np.ndarray:
        values = np.asarray(labels, float).reshape(len(labels), -1)
        if not np.isfinite(values).all():
            raise errors.UserError("y has numbers that are missing or not finite.")
        return self.matched("y", [""] * values.shape[1], values)

    def describe(self, dataset: Dataset) -> list[str]:
        ends = (
            self.spelt(x, 4) for x in (dataset.train.labels.min(0), dataset.train.labels.max(0))
        )
        ranges = map("{} from {} to {}".format, self.names, *ends)
        return [f"Numbers in training: {errors.listed(ranges, 10)}.", *super().describe(dataset)]

    def spelt(self, numbers: Iterable[float], digits: int) -> list[str]:
        """With so many digits of what varies, however far that lies from 0."""
        shared = np.log10(np.abs(self.details["mean"]) / self.details["std"] + 1).astype(int)
        return [f"{x:.{min(digits + n, 17)}g}" for x, n in zip(numbers, shared, strict=False)]

    def preview(self, dataset: Dataset) -> tuple[preview.Preview, Sequence[str]]:
        starts = np.unique(np.quantile(dataset.train.labels[:, 0], np.arange(_RANGES) / _RANGES))
        shown = preview.of(dataset, lambda labels: np.digitize(labels[:, 0], starts[1:]))
        return shown, [f"{self.names[0]} from {self.spelt([start], 4)[0]}" for start in starts]

    def network_fields(self, router: RouterSpec | None, own_loss: str | None) -> dict[str, Any]:
        return {"readout": layers.Readout()}

    def standardized(self, labels: np.ndarray) -> np.ndarray:
        """On the host, since float32 could not hold a large number's small changes."""
        return ((labels - self.details["mean"]) / self.details["std"]).astype(np.float32)

    def batches(self, split: Split, config: ConfigDict, share: slice) -> base.TrainingBatches:
        return super().batches(Split(split.images, self.standardized(split.labels)), config, share)

    def encoded(self, labels: Array) -> Array:
        return labels

    def batch_metrics(self, logits: Array, targets: Array) -> dict[str, Array]:
        return {"mae": jnp.mean(jnp.abs(logits - targets) * np.float32(self.details["std"]))}

    def outputs(self, logits: Any) -> Any:
        return logits * np.array(self.details["std"]) + np.array(self.details["mean"])

    def predicted_header(self, calibrated: bool) -> Sequence[str]:
        return self.names

    def predicted_rows(self, outputs: np.ndarray, top_k: int | None) -> Iterator[Sequence[str]]:
        yield self.spelt(outputs, 9)

    def evidence(self, logits: np.ndarray, output: int) -> np.ndarray:
        return self.outputs(logits)[:, output]

    def explained(self, logits: np.ndarray, calibrated: bool) -> tuple[list[dict[int, str]], str]:
        rows = self.outputs(logits)[:, :_MOST_PLOTS]
        return [dict(enumerate(self.spelt(row, 4))) for row in rows], "fall if hidden"

    def answers(
        self, forward: base.Forward, split: Split, calibrated: bool, detail: base.Detail
    ) -> Answers:
        logits = np.concatenate(list(forward(split.images, self.standardized(split.labels))))
        columns = {"labels": split.labels, "predicted": self.outputs(logits)}
        worst = np.argsort(-self._errors(columns), kind="stable")[: base.SHOWN]
        return Answers(base.described(split) | columns, worst, base.pictures(split, worst))

    def _errors(self, columns: Any) -> np.ndarray:
        return np.abs((columns["predicted"] - columns["labels"]) / self.details["std"]).sum(1)

    def score(self, answers: Answers, config: ConfigDict, intervals: bool = True) -> Scores:
        of_rows = functools.partial(_measured, answers["labels"], answers["predicted"])
        values = of_rows(np.arange(len(answers)))
        ends = jackknife.intervals(of_rows, len(answers), answers.groups) if intervals else {}
        ends = {k: x.clip(max=1) if k == "r2" else x.clip(0) for k, x in ends.items()}
        return jackknife.as_scores(values, ends, self.names, "numbers") | {
            "examples": len(answers),
            "groups": base.group_count(answers),
        }

    def csv_columns(self, answers: Answers) -> dict[str, Any]:
        return {
            f"{prefix}{name}": answers[column][:, i]
            for i, name in enumerate(self.names)
            for prefix, column in (("true_", "labels"), ("predicted_", "predicted"))
        }

    def method(self, scores: Scores) -> list[str]:
        means = ["Each metric is a mean over the numbers."] * (len(self.names) > 1)
        return [*means, *super().method(scores)]

    def tables(self, scores: Scores, intervals: bool) -> dict[str, Table]:
        if len(self.names) == 1:
            return {}
        return {"By number": jackknife.table("Number", scores["numbers"], self.METRICS, intervals)}

    def figures(self, answers: Answers, scores: Scores) -> dict[str, "Figure"]:
        from widecaps_jax import plots  # Matplotlib is slow to import.

        each = zip(
            self.names[:_MOST_PLOTS], answers["labels"].T, answers["predicted"].T, strict=False
        )
        return {
            f"predicted_against_true{f'_{i + 1}' * (len(self.names) > 1)}": plots.against(*values)
            for i, values in enumerate(each)
        }

    def tiles(self, answers: Answers) -> tuple[str, list[Tile]]:
        def said(column: str, row: int) -> str:
            return errors.listed(self.spelt(answers[column][row], 4), 3)

        order = np.argsort(-self._errors(answers)[answers.shown_rows], kind="stable")[: base.SHOWN]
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
