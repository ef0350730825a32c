"""Accuracy, per-class figures and the confusion matrix, on a run's test split or other data."""

from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import Split, loading
from widecaps_jax.training import datasets, evaluation
from widecaps_jax.training.model import Model


def examples_for(model: Model, path: str | None) -> Split:
    """The run's test split, or the data at `path`, with its classes matched by name."""
    if path is None:
        try:
            dataset, info = datasets.load_for(model.config)
        except errors.UserError as error:
            raise errors.UserError(
                f"{error} If the run's data has moved, give --data=PATH."
            ) from error
        if info.fingerprint != model.info.fingerprint:
            raise errors.UserError(
                f"{model.config.data.path} has changed since training, so its test split is not "
                "the run's. To evaluate on it anyway, give it as --data=PATH."
            )
        return dataset.test
    names, split = loading.load_examples(path, model.input_shapes, model.config.data.name)
    index = {name: i for i, name in enumerate(model.class_names)}
    if unknown := [repr(names[i]) for i in np.unique(split.labels) if names[i] not in index]:
        raise errors.UserError(
            f"{path} has classes that the model lacks: {errors.listed(unknown)}. The model's are "
            f"{errors.listed(map(repr, model.class_names), 20)}."
        )
    return Split(split.images, np.array([index.get(name, -1) for name in names])[split.labels])


def score(labels: np.ndarray, predicted: np.ndarray, class_names: list[str]) -> dict[str, Any]:
    """The confusion matrix has a row for each true class. A share of nothing is None."""
    count = len(class_names)
    confusion = np.bincount(labels.astype(int) * count + predicted, minlength=count**2).reshape(
        count, count
    )
    hits, actual, claimed = (
        x.tolist() for x in (confusion.diagonal(), confusion.sum(1), confusion.sum(0))
    )
    accuracy = sum(hits) / len(labels)
    return {
        "accuracy": accuracy,
        "interval_95": evaluation.wilson_interval(accuracy, len(labels)),
        "balanced_accuracy": evaluation.balanced_accuracy(predicted, labels),
        "examples": len(labels),
        "classes": [
            {
                "name": name,
                "examples": n,
                "precision": hit / m if m else None,
                "recall": hit / n if n else None,
            }
            for name, hit, n, m in zip(class_names, hits, actual, claimed, strict=True)
        ],
        "confusion": confusion.tolist(),
    }


def commonest_confusions(scores: dict[str, Any], count: int = 20) -> list[tuple[str, str, int]]:
    """True class, predicted class and how often: for when the matrix is too large to show."""
    confusion, names = np.array(scores["confusion"]), [c["name"] for c in scores["classes"]]
    np.fill_diagonal(confusion, 0)
    cells = sorted(np.argwhere(confusion).tolist(), key=lambda cell: -confusion[cell[0], cell[1]])
    return [(names[i], names[j], int(confusion[i, j])) for i, j in cells[:count]]


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"
