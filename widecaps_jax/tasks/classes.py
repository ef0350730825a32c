"""One class for each example."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from widecaps_jax import errors
from widecaps_jax.data import Dataset, Split, splitting
from widecaps_jax.data.table import labels_as_text
from widecaps_jax.log import caveat
from widecaps_jax.routing import Routed
from widecaps_jax.tasks import base
from widecaps_jax.tasks.answers import Answers, Scores
from widecaps_jax.tasks.classification import calibration, evaluation
from widecaps_jax.tasks.classification.predictions import (
    MOST_PROBABILITIES,
    Predictions,
    chosen,
    columns_of,
    is_right,
)

_CLASS_MEANS = ("balanced_accuracy", "auc", "average_precision", "f1")
_COLUMNS = ("labels", "predicted", "probabilities", "confidence", "rank")


def checked_weights(given: Any, names: Sequence[str]) -> np.ndarray:
    if np.shape(given) != (len(names),) or isinstance(given[0], str) or not any(given):
        raise errors.UserError(
            f"loss.class_weights must be balanced, or {len(names)} numbers, not all 0, for "
            f"{errors.listed(map(repr, names))} in that order; not {given!r}."
        )
    return np.array(given, np.float32)


def balanced(counts: np.ndarray) -> np.ndarray:
    """Weights that give every class the same in all."""
    return (counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)


def _without_class_means(result: dict[str, Any]) -> dict[str, Any]:
    """For a fold that lacks a class: a mean over fewer classes is not the other folds' metric."""
    names = _CLASS_MEANS + evaluation.OF_POSITIVE * ("positive_class" not in result)
    keys = {f"test_{name}{end}" for name in names for end in ("", "_low", "_high")}
    return {key: value for key, value in result.items() if key not in keys}


class Classes(base.Task):
    """The network gives a logit for each class, and the probabilities are their softmax."""

    NAME = "class"
    METRICS = evaluation.METRICS
    LOSSES = (
        "cross_entropy",
        "margin",
        "tightening_margin",
        "spread",
        "negative_log",
        "binary_cross_entropy",
    )
    UNUSED_KEYS = ("train.objective",)
    several = False

    def _places(self, origin: str, names: list[str], labels: np.ndarray) -> np.ndarray:
        index = {name: i for i, name in enumerate(self.names)}
        present = np.flatnonzero(splitting.counts(labels, len(names)))
        if unknown := [repr(names[i]) for i in present if names[i] not in index]:
            raise errors.UserError(
                f"{origin} has classes that the model lacks: {errors.listed(unknown)}. The model's "
                f"are {errors.listed(map(repr, self.names), 20)}."
            )
        return np.array([index.get(name, -1) for name in names], int)

    def matched(self, origin: str, names: list[str], labels: np.ndarray) -> np.ndarray:
        places = self._places(origin, names, labels)
        if labels.ndim == 2:
            raise errors.UserError(
                f"{origin} gives {(labels.sum(1) != 1).sum():,} images several classes or none, "
                "but the model chooses one class an image. Leave them out, or train on such data."
            )
        return places[labels]

    def given(self, labels: Any) -> np.ndarray:
        """Names, or indices of `names`."""
        values, rows = np.unique(np.ravel(labels), return_inverse=True)
        names = [f"{x:g}" if isinstance(x, float) else str(x) for x in values.tolist()]
        names = names if set(names) <= set(self.names) else list(map(str, values))
        if values.dtype.kind not in "iu" or not np.isin(values, range(len(self.names))).all():
            return self.matched("y", names, rows)
        if set(names) <= set(self.names) and names != [self.names[i] for i in values]:
            raise errors.UserError(
                f"The labels {errors.listed(names)} could be the classes' names or their indices. "
                "Pass the names as strings."
            )
        return values[rows]

    def as_text(self, labels: np.ndarray) -> np.ndarray:
        return labels_as_text(labels, self.names)

    def loss_name(self, name: str, was_chosen: bool) -> str:
        return super().loss_name(name, was_chosen=True)

    def class_weights(self, given: Any, dataset: Dataset) -> np.ndarray | None:
        if given == "balanced":
            return balanced(np.bincount(dataset.train.labels, minlength=len(self.names)))
        return None if given is None else checked_weights(given, self.names)

    def encoded(self, labels: Array) -> Array:
        if labels.ndim == 2:
            return labels.astype(jnp.float32)
        return jax.nn.one_hot(labels, len(self.names))

    def chosen(self, targets: Array) -> Array:
        return chosen(targets - 0.5, self.several)

    def losses(
        self, loss: Callable[..., Array], routed: Routed, targets: Array, weights: Array | None
    ) -> Array:
        each = loss(routed, targets)
        if weights is not None and jnp.shape(each) != targets.shape[:1]:
            raise errors.UserError(
                "With loss.class_weights, a loss must give one value for each example."
            )
        return each if weights is None else each * (targets * weights).sum(-1)

    def batch_metrics(self, logits: Array, targets: Array) -> dict[str, Array]:
        return {"accuracy": jnp.mean(is_right(chosen(logits, self.several), self.chosen(targets)))}

    def temperature(self, loss: str, fitted: float | None) -> float | None:
        return calibration.temperature_of(loss, fitted)

    def fit_temperature(self, forward: base.Forward, split: Split) -> float:
        return calibration.fit(forward(split.images), split.labels, len(self.names))

    def outputs(self, logits: Any) -> Any:
        return base.special_for(logits).softmax(logits, axis=-1)

    def mean_logits(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.logsumexp(scipy.special.log_softmax(logits, 1), 0)

    def answers(
        self, forward: base.Forward, split: Split, calibrated: bool, detail: base.Detail
    ) -> Answers:
        fit = len(split) * len(self.names) <= MOST_PROBABILITIES
        logits = forward(split.images, split.labels)
        columns = columns_of(logits, split.labels, fit or detail == base.Detail.all_outputs)
        return Answers(base.described(split) | columns, calibrated)

    def predictions(self, answers: Answers) -> Predictions:
        columns: Any = {name: answers.columns.get(name) for name in (*_COLUMNS, "names", "groups")}
        return Predictions([*self.names], **columns, calibrated=answers.calibrated)

    def score(
        self, answers: Answers, positive_class: str | None = None, intervals: bool = True
    ) -> Scores:
        return evaluation.score(self.predictions(answers), positive_class, intervals)

    def validated(
        self, answers: Answers, metric: str | None, positive_class: str | None
    ) -> Mapping[str, float | None]:
        if metric in (None, "accuracy", "loss"):  # All metrics would take longer.
            return {"accuracy": float(self.predictions(answers).right.mean())}
        return super().validated(answers, metric, positive_class)

    def as_result(self, scores: Scores, prefix: str) -> dict[str, Any]:
        return evaluation.as_result(scores, prefix)

    def flip_averaged(self, forward: base.Forward, split: Split) -> float:
        pairs = zip(forward(split.images), forward(split.images, mirror=True), strict=True)
        sums = (self.outputs(plain) + self.outputs(mirrored) for plain, mirrored in pairs)
        predicted = np.concatenate([chosen(x - self.several, self.several) for x in sums])
        return float(is_right(predicted, split.labels).mean())

    def tested(
        self, result: dict[str, Any], answers: Answers, dataset: Dataset, is_fold: bool
    ) -> dict[str, Any]:
        if len(self.names) > 10 and "rank" in answers.columns:
            result["test_top5_accuracy"] = float(np.mean(answers["rank"] < 5))
        counts = (
            splitting.counts(x.labels, len(self.names)) for x in (dataset.train, dataset.test)
        )
        each = zip(self.names, *counts, strict=True)
        if not (absent := [repr(name) for name, trained, tested in each if trained and not tested]):
            return result
        outcome = (
            "the fold has no means over the classes" if is_fold else "the means leave them out"
        )
        caveat(f"These classes have no test example, so {outcome}: {errors.listed(absent)}.")
        return _without_class_means(result) if is_fold else result

    def of_fold(self, result: dict[str, Any], own: Answers, pooled: Answers) -> dict[str, Any]:
        kinds = {np.count_nonzero(splitting.counts(x["labels"], 0)) for x in (own, pooled)}
        return result if len(kinds) == 1 else _without_class_means(result)
