"""Measures of how right a set of answers is. They are scikit-learn's, where it has them."""

import warnings
from typing import Any

import numpy as np

from widecaps_jax.tasks.answers import Metric, Scores, plain, result_entries
from widecaps_jax.tasks.classification import bootstrap
from widecaps_jax.tasks.classification.intervals import intervals_of
from widecaps_jax.tasks.classification.predictions import Predictions

# The metrics of a whole set, as tables name them.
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
OF_POSITIVE = ("sensitivity", "specificity")
# As journals print them: a share of images in percent, an area or an error as a fraction.
_ERRORS = ("calibration_error", "brier_score")
_FRACTIONS = ("auc", "average_precision", "f1", *_ERRORS)
METRICS = {
    name: Metric(title, ".3f" if name in _FRACTIONS else ".1%", -1 if name in _ERRORS else 1)
    for name, title in TITLES.items()
}


def _by_class(found: Predictions) -> dict[str, np.ndarray]:
    from sklearn import metrics  # Slow to import.

    answers, classes = (found.labels, found.predicted), np.arange(len(found.class_names))
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        *answers, labels=classes, zero_division=np.nan
    )
    negatives = metrics.multilabel_confusion_matrix(*answers, labels=classes)[:, 0]
    auc, average = np.full((2, len(classes)), np.nan)
    if (scores := found.probabilities) is not None:
        truth = found.multi_hot(found.labels)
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


def _calibration(found: Predictions, probabilities: np.ndarray) -> dict[str, Any]:
    from sklearn import metrics

    resampler, truth = bootstrap.Resampler(found), found.multi_hot(found.labels)
    gaps = resampler.calibration_gaps(np.ones((resampler.groups, 1)))
    if found.multilabel:
        brier = metrics.brier_score_loss(truth.ravel(), probabilities.ravel())
    else:
        classes = np.arange(truth.shape[1])
        brier = metrics.brier_score_loss(found.labels, probabilities, labels=classes)
    return {"calibration_error": np.abs(gaps).sum(), "brier_score": brier}


def _labels_found(found: Predictions, probabilities: np.ndarray) -> dict[str, Any]:
    """As if told how many labels each image has."""
    truth = found.multi_hot(found.labels)
    ranks = np.argsort(np.argsort(-probabilities, 1, kind="stable"), 1)
    missed = truth & (ranks >= truth.sum(1, keepdims=True))
    return {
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


def _positive(found: Predictions, name: str | None) -> int | None:
    """Only the classes 0 and 1 say by themselves which is positive."""
    if name is None and sorted(found.class_names) == ["0", "1"] and not found.multilabel:
        name = "1"
    return None if name is None else found.class_names.index(name)


def _pair(ends: np.ndarray) -> list[float] | None:
    return None if np.isnan(ends).any() else ends.tolist()


def score(found: Predictions, positive_class: str | None = None, intervals: bool = True) -> Scores:
    """What `eval --json` prints. A metric that does not exist, such as a share of nothing, is None.

    Sensitivity and specificity are those of the positive class. Without one, they are means over
    the classes; but two classes have only their own, since both means are the balanced accuracy.
    """
    positive = _positive(found, positive_class)
    with warnings.catch_warnings(action="ignore"):
        each = _by_class(found)
        overall = {"accuracy": found.right.mean(), **bootstrap.means(each, found.multilabel)}
        if found.probabilities is not None:
            overall |= _calibration(found, found.probabilities) if found.calibrated else {}
            overall |= _labels_found(found, found.probabilities) if found.multilabel else {}
        ends_of_each, ends = intervals_of(found, each, overall) if intervals else ({}, {})
    for name in OF_POSITIVE:
        if positive is not None:
            overall[name] = each[name][positive]
            ends |= {name: ends_of_each[name][positive]} if intervals else {}
        elif len(found.class_names) == 2 and not found.multilabel:
            overall[name] = np.nan
            ends.pop(name, None)
    classes = [
        {
            "name": name,
            **{key: plain(values[i]) for key, values in each.items()},
            "recall": plain(each["sensitivity"][i]),
            "intervals": {key: _pair(values[i]) for key, values in ends_of_each.items()},
        }
        for i, name in enumerate(found.class_names)
    ]
    return {
        **{name: plain(overall[name]) for name in TITLES if name in overall},
        "interval_95": _pair(ends["accuracy"]) if intervals else None,
        "intervals": {name: _pair(ends[name]) for name in TITLES if name in ends},
        "examples": len(found),
        "groups": None if found.groups is None else len(np.unique(found.groups)),
        "multilabel": found.multilabel,
        "calibrated": found.calibrated,
        "positive_class": None if positive is None else found.class_names[positive],
        "classes": classes,
        **_confusions(found),
    }


def lacks_positive_class(scores: Scores) -> bool:
    """Whether there are two classes, and nothing says which one is positive."""
    is_binary = len(scores["classes"]) == 2 and not scores["multilabel"]
    return is_binary and scores["positive_class"] is None


def as_result(scores: Scores, prefix: str) -> dict[str, Any]:
    """The metrics of the whole set, under the names of `result.json`.

    Of two classes with no positive one, each has its own: `test_sensitivity[cancer]`.
    """
    result = result_entries(scores, TITLES, prefix)
    for entry in scores["classes"] if lacks_positive_class(scores) else ():
        result |= result_entries(entry, OF_POSITIVE, prefix, f"[{entry['name']}]")
    return result | ({"positive_class": p} if (p := scores["positive_class"]) is not None else {})
