"""One class for each example."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array
from ml_collections import ConfigDict

from widecaps_jax import errors
from widecaps_jax.data import Dataset, Split, preview, splitting
from widecaps_jax.data.table import labels_as_text
from widecaps_jax.log import caveat
from widecaps_jax.routing import Routed
from widecaps_jax.targets import base
from widecaps_jax.targets.answers import Answers, Scores, Table, Tile
from widecaps_jax.targets.classification import calibration, evaluation, scarcity, tables
from widecaps_jax.targets.classification.predictions import Predictions, chosen, is_right

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LISTED = 30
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


class Classes(base.Target):
    """The network gives a logit for each class, and the probabilities are their softmax."""

    NAME = "class"
    METRICS = tables.METRICS
    LOSSES = (
        "cross_entropy",
        "margin",
        "tightening_margin",
        "spread",
        "negative_log",
        "binary_cross_entropy",
    )
    several = False

    @classmethod
    def fitted(cls, dataset: Dataset, config: ConfigDict) -> base.Target:
        from widecaps_jax.targets.label_sets import LabelSets

        has_several = dataset.multilabel or config.data.task == "overlap"
        return (LabelSets if has_several else Classes)(
            dataset.class_names, cls.windows(dataset, config)
        )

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

    def counts(self, dataset: Dataset) -> dict[str, list[int]]:
        splits, count = dataset.splits.items(), len(self.names)
        return {name: splitting.counts(split.labels, count).tolist() for name, split in splits}

    def describe(self, dataset: Dataset) -> list[str]:
        each = zip(self.names, *self.counts(dataset).values(), strict=True)
        listed = errors.listed((f"{name} {'/'.join(map(str, n))}" for name, *n in each), _LISTED)
        return [
            f"{len(self.names)} classes ({'/'.join(dataset.splits)}): {listed}.",
            *super().describe(dataset),
        ]

    def warnings(self, dataset: Dataset) -> list[str]:
        return list(scarcity.warnings(dataset))

    def preview(self, dataset: Dataset) -> tuple[preview.Preview, Sequence[str]]:
        return preview.of(dataset), self.names

    def check(self, config: ConfigDict, dataset: Dataset) -> None:
        if (name := config.train.positive_class) not in (None, *self.names):
            raise errors.unknown_name("train.positive_class", name, self.names)

    def loss_name(self, name: str, was_chosen: bool) -> str:
        return super().loss_name(name, was_chosen=True)

    def class_weights(self, config: ConfigDict, dataset: Dataset) -> np.ndarray | None:
        if (given := config.loss.class_weights) == "balanced":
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

    def predicted_header(self, calibrated: bool) -> Sequence[str]:
        return "label", "probability" if calibrated else "score"

    def predicted_rows(self, outputs: np.ndarray, top_k: int | None) -> Iterator[Sequence[str]]:
        """Several labels each have their own answer, so all are printed."""
        for label in np.argsort(-outputs, kind="stable")[: top_k or (None if self.several else 1)]:
            yield self.names[label], f"{outputs[label]:.6f}"

    def evidence(self, logits: np.ndarray, output: int) -> np.ndarray:
        return logits[:, output] - scipy.special.logsumexp(np.delete(logits, output, 1), 1)

    def explained(self, logits: np.ndarray, calibrated: bool) -> tuple[list[dict[int, str]], str]:
        """The predicted class and the runner-up; or as many as any example was given, up to six."""
        count = int(np.clip((logits > 0).sum(1).max(), 2, 6)) if self.several else 2
        form = "{:.1%}" if calibrated else "score {:.2f}"
        captions = [
            {int(i): form.format(row[i]) for i in np.argsort(-row)[:count]}
            for row in self.outputs(logits)
        ]
        return captions, "log-odds lost if hidden"

    def answers(
        self, forward: base.Forward, split: Split, calibrated: bool, detail: base.Detail
    ) -> Answers:
        logits, whole = forward(split.images, split.labels), detail == base.Detail.all_outputs
        found = Predictions.of(logits, split, [*self.names], whole)
        columns = {name: x for name in _COLUMNS if (x := getattr(found, name)) is not None}
        wrong = np.flatnonzero(~found.right)
        worst = wrong[np.argsort(-columns["confidence"][wrong], kind="stable")[: base.SHOWN]]
        return Answers(
            base.described(split) | columns, worst, base.pictures(split, worst), calibrated
        )

    def predictions(self, answers: Answers) -> Predictions:
        columns: Any = {name: answers.columns.get(name) for name in (*_COLUMNS, "names", "groups")}
        return Predictions([*self.names], **columns, calibrated=answers.calibrated)

    def score(self, answers: Answers, config: ConfigDict, intervals: bool = True) -> Scores:
        return evaluation.score(self.predictions(answers), config.train.positive_class, intervals)

    def validated(self, answers: Answers, config: ConfigDict) -> Mapping[str, float | None]:
        if config.train.select_by in (None, "accuracy", "loss"):  # All metrics would take longer.
            return {"accuracy": float(self.predictions(answers).right.mean())}
        return super().validated(answers, config)

    def as_result(self, scores: Scores, prefix: str) -> dict[str, Any]:
        return evaluation.as_result(scores, prefix)

    def _flip_averaged(self, forward: base.Forward, split: Split) -> float:
        pairs = zip(forward(split.images), forward(split.images, mirror=True), strict=True)
        sums = (self.outputs(plain) + self.outputs(mirrored) for plain, mirrored in pairs)
        predicted = np.concatenate([chosen(x - self.several, self.several) for x in sums])
        return float(is_right(predicted, split.labels).mean())

    def tested(
        self,
        result: dict[str, Any],
        answers: Answers,
        forward: base.Forward,
        dataset: Dataset,
        config: ConfigDict,
    ) -> dict[str, Any]:
        if len(self.names) > 10 and "rank" in answers.columns:
            result["test_top5_accuracy"] = float(np.mean(answers["rank"] < 5))
        if config.train.flip_average:
            result["test_accuracy_flip_averaged"] = self._flip_averaged(forward, dataset.test)
        counts = self.counts(dataset)
        each = zip(self.names, counts["train"], counts["test"], strict=True)
        if not (absent := [repr(name) for name, trained, tested in each if trained and not tested]):
            return result
        is_fold = config.data.folds
        outcome = (
            "the fold has no means over the classes" if is_fold else "the means leave them out"
        )
        caveat(f"These classes have no test example, so {outcome}: {errors.listed(absent)}.")
        return _without_class_means(result) if is_fold else result

    def of_fold(self, result: dict[str, Any], own: Answers, pooled: Answers) -> dict[str, Any]:
        kinds = {np.count_nonzero(splitting.counts(x["labels"], 0)) for x in (own, pooled)}
        return result if len(kinds) == 1 else _without_class_means(result)

    def csv_columns(self, answers: Answers) -> dict[str, Any] | None:
        if (probabilities := answers.columns.get("probabilities")) is None:
            return None
        prefix = "p" if answers.calibrated else "score"
        return {
            "label": self.as_text(answers["labels"]),
            "predicted": self.as_text(answers["predicted"]),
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
        return tables.method(scores)

    def tables(self, scores: Scores, intervals: bool) -> dict[str, Table]:
        found = {"By class": tables.class_table(scores, intervals)}
        return found if self.several else found | {"Confusion matrix": tables.confusions(scores)}

    def figures(self, answers: Answers, scores: Scores) -> dict[str, "Figure"]:
        from widecaps_jax.targets.classification import curves  # Matplotlib is slow to import.

        return curves.curves(self.predictions(answers), scores)

    def tiles(self, answers: Answers) -> tuple[str, list[Tile]]:
        rows, confidence = answers.shown_rows, answers["confidence"][answers.shown_rows]
        said, right = (self.as_text(answers[name][rows]) for name in ("predicted", "labels"))
        return "Most confident mistakes", [
            Tile(
                answers.shown_images[i],
                [
                    f"said {said[i] or 'nothing'} ({confidence[i]:.0%})",
                    f"is {right[i] or 'nothing'}",
                ],
                answers["names"][rows[i]],
            )
            for i in np.argsort(-confidence, kind="stable")[: base.SHOWN]
        ]
