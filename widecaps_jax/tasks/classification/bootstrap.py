"""Metrics of resamples of the images, or of whole groups.

A resample is a count for each group, so each metric is a few matrix products for many resamples at
once. Calling scikit-learn for each would take minutes; the tests hold these to its values.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from widecaps_jax.tasks.classification.predictions import Predictions

RESAMPLES = 1000
_AT_ONCE, _MOST_CELLS = 100, 2**20
BINS = 10
Metrics = dict[str, np.ndarray]  # By name: `[resamples]`, or `[resamples, classes]`.


def claims(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """What calibration is judged on, `[images, claims]`: probabilities, and which came true.

    An image makes one claim, for its likeliest class; with several labels, one for each class.
    """
    assert predictions.probabilities is not None
    if predictions.multilabel:
        return predictions.probabilities, predictions.multi_hot(predictions.labels)
    return predictions.probabilities.max(1, keepdims=True), predictions.right[:, None]


def means(each: Metrics, multilabel: bool) -> Metrics:
    """Over the last axis, of the classes for which a metric exists."""
    names = ("auc", "average_precision", "f1", "sensitivity", "specificity")
    overall = {name: np.nanmean(each[name], -1) for name in names}
    balanced = (
        (each["sensitivity"] + each["specificity"]) / 2 if multilabel else each["sensitivity"]
    )
    if each["auc"].shape[-1] == 2 and not multilabel:  # Equal, but for ties that rounding makes.
        overall["auc"] = each["auc"][..., 1]
    return overall | {"balanced_accuracy": np.nanmean(balanced, -1)}


class Resampler:
    """Without groups, each image is a group of its own."""

    def __init__(self, predictions: Predictions) -> None:
        groups = np.arange(len(predictions)) if predictions.groups is None else predictions.groups
        distinct, self._group = np.unique(groups, return_inverse=True)
        self.groups, self._predictions = len(distinct), predictions
        self._sizes = np.bincount(self._group).astype(float)
        self._right = np.bincount(self._group, predictions.right)
        truth, said = map(self._multi_hot, (predictions.labels, predictions.predicted))
        members = scipy.sparse.csr_array(
            (np.ones(len(groups)), (np.arange(len(groups)), self._group))
        )
        # `[classes, groups]`: how many images were rightly given the class, have it, were given it.
        self._hits, self._actual, self._claimed = (x @ members for x in (truth * said, truth, said))

    def _multi_hot(self, labels: np.ndarray) -> "scipy.sparse.csr_array":
        """`[classes, images]`."""
        places = np.nonzero(labels.T) if labels.ndim == 2 else (labels, np.arange(len(labels)))
        shape = len(self._predictions.class_names), len(labels)
        return scipy.sparse.csr_array((np.ones(len(places[0])), places), shape)

    def _binned(self, counts: np.ndarray, bins: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`[resamples, bins]`: the sum of each bin's values. Both have a row for each image."""
        groups = np.broadcast_to(self._group[:, None], values.shape).ravel()
        bins = np.broadcast_to(bins, values.shape).ravel()
        shape = (bins.max() + 1, self.groups)
        table = scipy.sparse.coo_array((values.ravel().astype(float), (bins, groups)), shape)
        return (table @ counts).T

    def _ranking(self, counts: np.ndarray, scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """One class's AUC and average precision. Scores between two positives share a level."""
        steps = np.unique(-scores[truth])
        level = sum(np.searchsorted(steps, -scores, side) for side in ("left", "right"))
        bins = (2 * level + truth)[:, None]
        both = self._binned(counts, bins, np.ones(bins.shape))
        both = np.pad(both, [(0, 0), (0, both.shape[1] % 2)])
        negative, positive = both[:, ::2], both[:, 1::2]
        false, true = negative.cumsum(1), positive.cumsum(1)
        auc = (negative * (true - positive / 2)).sum(1) / (true[:, -1] * false[:, -1])
        precision = true / np.maximum(true + false, 1)
        return np.stack([auc, (positive * precision).sum(1) / true[:, -1]])

    def calibration_gaps(self, counts: np.ndarray) -> np.ndarray:
        """`[resamples, bins]`: probability less frequency, weighted by the bin's share."""
        stated, came_true = claims(self._predictions)
        bins = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], stated)
        total = stated.shape[1] * (self._sizes @ counts)
        return self._binned(counts, bins, stated - came_true) / total[:, None]

    @np.errstate(invalid="ignore", divide="ignore")
    def metrics(self, counts: np.ndarray) -> Metrics:
        """`counts` is `[groups, resamples]`. A share of nothing is NaN."""
        found, images = self._predictions, self._sizes @ counts
        hits, actual, claimed = ((x @ counts).T for x in (self._hits, self._actual, self._claimed))
        metrics = {
            "accuracy": self._right @ counts / images,
            "precision": hits / claimed,
            "sensitivity": hits / actual,
            "specificity": 1 - (claimed - hits) / (images[:, None] - actual),
            "f1": 2 * hits / (actual + claimed),
        }
        if found.probabilities is None:
            ranking = np.full((2, *hits.shape), np.nan)
        else:
            pairs = zip(found.probabilities.T, found.multi_hot(found.labels).T, strict=True)
            ranking = np.stack([self._ranking(counts, *pair) for pair in pairs], -1)
        return metrics | {"auc": ranking[0], "average_precision": ranking[1]}

    def resamples(self) -> Iterator[np.ndarray]:
        """Seeded counts, `[groups, resamples]`, as many at a time as take little memory."""
        rng, size = np.random.default_rng(0), self.groups
        step = np.clip(_MOST_CELLS // max(self._actual.shape), 1, _AT_ONCE)
        for start in range(0, RESAMPLES, step):
            drawn = rng.integers(size, size=(min(step, RESAMPLES - start), size))
            yield np.stack([np.bincount(row, minlength=size) for row in drawn], 1).astype(float)

    @np.errstate(invalid="ignore", divide="ignore")
    def _units(self, table: "scipy.sparse.csr_array", others: bool = False) -> np.ndarray:
        """Of each row's images, or of all the `others`; and last, of the mean over the rows."""
        base, table = (self._sizes, -table) if others else (0 * self._sizes, table)
        totals = base.sum() + table.sum(1)
        squares = base @ base + 2 * (table @ base) + (table * table).sum(1)
        scales = np.where(totals > 0, 1 / totals, 0)
        weights = scales.sum() * base + table.T @ scales
        return np.append(totals**2 / squares, weights.sum() ** 2 / (weights @ weights))

    def units(self) -> Metrics:
        """How many groups of one size each metric rests on: Kish's (Σw)² / Σw², of their weights.

        There is a number for each class, and a last one for the mean over the classes.
        """
        present, absent = self._units(self._actual), self._units(self._actual, others=True)
        return {
            "accuracy": np.array([self._sizes.sum() ** 2 / (self._sizes @ self._sizes)]),
            "precision": self._units(self._claimed),
            "sensitivity": present,
            "specificity": absent,
            "f1": self._units(self._actual + self._claimed - self._hits),
            "auc": np.minimum(present, absent),
            "average_precision": present,
        }
