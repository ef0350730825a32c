"""Measures of how right a set of answers is. They are scikit-learn's, where it has them."""

import math
import warnings
from typing import Any

import numpy as np

from widecaps_jax.runs import bootstrap
from widecaps_jax.runs.predictions import Predictions

Scores = dict[str, Any]
# The figures of a whole set, as tables name them.
TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
    "average_precision": "Average precision",
    "f1": "F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "calibration_error": "Calibration error",
    "brier_score": "Brier score",
    "labels_found": "Labels found",
    "all_labels_found": "All labels found",
}
_LARGEST_DENSE = 5000


def top_k_accuracy(scores: np.ndarray, labels: np.ndarray, k: int) -> float:
    return float(np.mean((np.argpartition(-scores, k - 1)[:, :k] == labels[:, None]).any(-1)))


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval of a share of `count` examples."""
    z = 1.959964
    centre = share + z * z / (2 * count)
    radius = z * math.sqrt(share * (1 - share) / count + z * z / (4 * count * count))
    low, high = ((centre + sign * radius) / (1 + z * z / count) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def _by_class(found: Predictions) -> dict[str, np.ndarray]:
    from sklearn import metrics  # Slow to import.

    answers, classes = (found.labels, found.predicted), np.arange(len(found.class_names))
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        *answers, labels=classes, zero_division=np.nan
    )
    negatives = metrics.multilabel_confusion_matrix(*answers, labels=classes)[:, 0]
    auc, average = np.full((2, len(classes)), np.nan)
    if (scores := found.probabilities) is not None:
        truth = found.marks(found.labels)
        for i in np.flatnonzero(support):
            average[i] = metrics.average_precision_score(truth[:, i], scores[:, i])
            auc[i] = metrics.roc_auc_score(truth[:, i], scores[:, i])
    return {
        "examples": support.astype(int),
        "precision": precision,
        "sensitivity": recall,
        "specificity": negatives[:, 0] / negatives.sum(1),
        "f1": f1,
        "auc": auc,
        "average_precision": average,
    }


def _overall(each: bootstrap.Figures, multilabel: bool, positive: int | None) -> bootstrap.Figures:
    """Means over the last axis, of the classes for which a figure exists."""
    means = ("auc", "average_precision", "f1", "sensitivity", "specificity")
    overall = {name: np.nanmean(each[name], -1) for name in means}
    balanced = (
        (each["sensitivity"] + each["specificity"]) / 2 if multilabel else each["sensitivity"]
    )
    if each["auc"].shape[-1] == 2 and not multilabel:  # Equal, but for ties that rounding makes.
        overall["auc"] = each["auc"][..., 1]
    if positive is not None:
        overall |= {name: each[name][..., positive] for name in ("sensitivity", "specificity")}
    return overall | {"balanced_accuracy": np.nanmean(balanced, -1)}


def _of_probabilities(found: Predictions, probabilities: np.ndarray) -> dict[str, Any]:
    from sklearn import metrics

    resampler, truth = bootstrap.Resampler(found), found.marks(found.labels)
    figures = {"calibration_error": resampler.calibration_error(np.ones((resampler.groups, 1)))[0]}
    if not found.multilabel:
        classes = np.arange(truth.shape[1])
        return figures | {
            "brier_score": metrics.brier_score_loss(found.labels, probabilities, labels=classes)
        }
    # As if told how many labels each image has.
    ranks = np.argsort(np.argsort(-probabilities, 1, kind="stable"), 1)
    missed = truth & (ranks >= truth.sum(1, keepdims=True))
    return figures | {
        "brier_score": metrics.brier_score_loss(truth.ravel(), probabilities.ravel()),
        "labels_found": 1 - missed.sum() / truth.sum(),
        "all_labels_found": 1 - missed.any(1).mean(),
    }


def _confusions(found: Predictions) -> Scores:
    if found.multilabel:
        return {"confusion": None, "confusions": []}
    count = len(found.class_names)
    cells = found.labels.astype(np.int64) * count + found.predicted
    cells, times = np.unique(cells, return_counts=True)
    pairs = np.stack([*np.divmod(cells, count), times], 1)[np.argsort(-times, kind="stable")]
    confusion = None
    if count <= _LARGEST_DENSE:
        confusion = np.zeros((count, count), int)
        confusion[pairs[:, 0], pairs[:, 1]] = pairs[:, 2]
    return {
        "confusion": None if confusion is None else confusion.tolist(),
        "confusions": pairs[pairs[:, 0] != pairs[:, 1]].tolist(),
    }


def _plain(number: Any) -> float | None:
    return None if np.isnan(number) else np.asarray(number).item()


def _positive(found: Predictions, name: str | None) -> int | None:
    if name is not None:
        return found.class_names.index(name)
    return 1 if len(found.class_names) == 2 and not found.multilabel else None


def score(found: Predictions, positive_class: str | None = None, intervals: bool = True) -> Scores:
    """What `eval --json` prints. A figure that does not exist, such as a share of nothing, is None.

    Sensitivity and specificity are those of `positive_class`. Without one, they are the second's of
    two classes, or else means over the classes.
    """
    positive, accuracy = _positive(found, positive_class), found.right.mean()
    with warnings.catch_warnings(action="ignore"):
        each = _by_class(found)
        overall = {"accuracy": accuracy, **_overall(each, found.multilabel, positive)}
        resampled: bootstrap.Figures = {}
        spread: bootstrap.Figures = {}
        if found.probabilities is not None:
            overall |= _of_probabilities(found, found.probabilities)
            resampler = bootstrap.Resampler(found)
            if intervals and resampler.groups > 1:
                resampled = resampler.resampled()
                spread = resampled | _overall(resampled, found.multilabel, positive)
    ends = {name: bootstrap.interval(spread[name]) for name in TITLES if name in spread}
    classes = [
        {
            "name": name,
            **{key: _plain(values[i]) for key, values in each.items()},
            "recall": _plain(each["sensitivity"][i]),
            "intervals": {
                k: bootstrap.interval(resampled[k][:, i]) for k in each if k in resampled
            },
        }
        for i, name in enumerate(found.class_names)
    ]
    groups = None if found.groups is None else len(np.unique(found.groups))
    return {
        **{name: _plain(overall[name]) for name in TITLES if name in overall},
        "interval_95": (groups and ends.get("accuracy")) or wilson_interval(accuracy, len(found)),
        "intervals": ends,
        "examples": len(found),
        "groups": groups,
        "multilabel": found.multilabel,
        "positive_class": None if positive is None else found.class_names[positive],
        "classes": classes,
        **_confusions(found),
    }


def as_result(scores: Scores, prefix: str) -> dict[str, Any]:
    """The figures of the whole set, under the names of `result.json`."""
    result = {}
    for name in (name for name in TITLES if scores.get(name) is not None):
        result[f"{prefix}_{name}"] = scores[name]
        if ends := scores["intervals"].get(name):
            result |= {f"{prefix}_{name}_low": ends[0], f"{prefix}_{name}_high": ends[1]}
    return result | ({"positive_class": p} if (p := scores["positive_class"]) is not None else {})
