"""One or several numbers for each example, on any scale."""

import functools
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from widecaps_jax import errors, layers
from widecaps_jax.data import Dataset, Split
from widecaps_jax.routing.spec import RouterSpec
from widecaps_jax.tasks import base, jackknife
from widecaps_jax.tasks.answers import Answers, Metric, Scores


def _measured(labels: np.ndarray, predicted: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric for each number, and last its mean over the numbers."""
    errors_, spread = predicted[rows] - labels[rows], labels[rows].var(0)
    squared = np.square(errors_).mean(0)
    r2 = 1 - squared / np.where(spread > 0, spread, np.nan)
    each = {"mae": np.abs(errors_).mean(0), "rmse": np.sqrt(squared), "r2": r2}
    return {name: np.append(values, values.mean()) for name, values in each.items()}


class Numbers(base.Task):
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
    def fitted(cls, dataset: Dataset, settings: base.Settings) -> base.Task:
        mean, std = dataset.train.labels.mean(0), dataset.train.labels.std(0)
        details = {"mean": mean.tolist(), "std": np.where(std > 0, std, 1).tolist()}
        return cls(dataset.class_names, details | cls.windows(dataset, settings))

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

    def last_layers(self, router: RouterSpec | None, own_loss: str | None) -> dict[str, Any]:
        return {"readout": layers.Readout()}

    def standardized(self, labels: np.ndarray) -> np.ndarray:
        """On the host, since float32 could not hold a large number's small changes."""
        return ((labels - self.details["mean"]) / self.details["std"]).astype(np.float32)

    def batches(self, split: Split, *arguments: Any) -> base.TrainingBatches:
        return super().batches(Split(split.images, self.standardized(split.labels)), *arguments)

    def encoded(self, labels: Array) -> Array:
        return labels

    def batch_metrics(self, logits: Array, targets: Array) -> dict[str, Array]:
        return {"mae": jnp.mean(jnp.abs(logits - targets) * np.float32(self.details["std"]))}

    def outputs(self, logits: Any) -> Any:
        return logits * np.array(self.details["std"]) + np.array(self.details["mean"])

    def answers(
        self, forward: base.Forward, split: Split, calibrated: bool, detail: base.Detail
    ) -> Answers:
        logits = np.concatenate(list(forward(split.images, self.standardized(split.labels))))
        columns = {"labels": split.labels, "predicted": self.outputs(logits)}
        return Answers(base.described(split) | columns)

    def score(
        self, answers: Answers, positive_class: str | None = None, intervals: bool = True
    ) -> Scores:
        of_rows = functools.partial(_measured, answers["labels"], answers["predicted"])
        values = of_rows(np.arange(len(answers)))
        ends = jackknife.intervals(of_rows, len(answers), answers.groups) if intervals else {}
        ends = {k: x.clip(max=1) if k == "r2" else x.clip(0) for k, x in ends.items()}
        return jackknife.as_scores(values, ends, self.names, "numbers") | {
            "examples": len(answers),
            "groups": base.group_count(answers),
        }
