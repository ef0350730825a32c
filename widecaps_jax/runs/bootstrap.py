"""Percentile intervals, from resamples of the images or of whole groups.

A resample is a count for each group, so each figure is a few matrix products for all resamples at
once. Calling scikit-learn for each would take minutes; the tests hold these to its values.
"""

import warnings

import numpy as np
import scipy.sparse

from widecaps_jax.runs.predictions import Predictions

RESAMPLES = 1000
_AT_ONCE = 100
BINS = 10
Figures = dict[str, np.ndarray]  # By name: `[resamples]`, or `[resamples, classes]`.


def claims(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """What calibration is judged on, `[images, claims]`: probabilities, and which came true.

    An image makes one claim, for its likeliest class; with several labels, one for each class.
    """
    assert predictions.probabilities is not None
    if predictions.multilabel:
        return predictions.probabilities, predictions.marks(predictions.labels)
    return predictions.probabilities.max(1, keepdims=True), predictions.right[:, None]


class Resampler:
    def __init__(self, predictions: Predictions) -> None:
        groups = np.arange(len(predictions)) if predictions.groups is None else predictions.groups
        distinct, self._group = np.unique(groups, return_inverse=True)
        self.groups, self._predictions = len(distinct), predictions

    def _binned(self, counts: np.ndarray, bins: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`[resamples, bins]`: the sum of each bin's values. Both have a row for each image."""
        groups = np.broadcast_to(self._group[:, None], values.shape).ravel()
        bins = np.broadcast_to(bins, values.shape).ravel()
        shape = (bins.max() + 1, self.groups)
        table = scipy.sparse.coo_array((values.ravel().astype(float), (bins, groups)), shape)
        return (table @ counts).T

    def _summed(self, counts: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self._binned(counts, np.arange(values.shape[1]), values)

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

    def calibration_error(self, counts: np.ndarray) -> np.ndarray:
        """The mean gap between probability and frequency, over bins of equal width."""
        stated, came_true = claims(self._predictions)
        bins = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], stated)
        gaps = np.abs(self._binned(counts, bins, stated - came_true)).sum(1)
        return gaps / self._summed(counts, np.ones(stated.shape)).sum(1)

    @np.errstate(invalid="ignore", divide="ignore")
    def figures(self, counts: np.ndarray) -> Figures:
        """`counts` is `[groups, resamples]`. A share of nothing is NaN."""
        found = self._predictions
        assert found.probabilities is not None
        truth, said = found.marks(found.labels), found.marks(found.predicted)
        hits, actual, claimed = (self._summed(counts, x) for x in (truth & said, truth, said))
        images = self._summed(counts, np.ones((len(found), 1)))
        pairs = zip(found.probabilities.T, truth.T, strict=True)
        auc, precision = np.stack([self._ranking(counts, *pair) for pair in pairs], -1)
        return {
            "accuracy": (self._summed(counts, found.right[:, None]) / images)[:, 0],
            "calibration_error": self.calibration_error(counts),
            "precision": hits / claimed,
            "sensitivity": hits / actual,
            "specificity": 1 - (claimed - hits) / (images - actual),
            "f1": 2 * hits / (actual + claimed),
            "auc": auc,
            "average_precision": precision,
        }

    def resampled(self) -> Figures:
        rng, size, parts = np.random.default_rng(0), self.groups, []
        for _ in range(RESAMPLES // _AT_ONCE):
            drawn = rng.integers(size, size=(_AT_ONCE, size))
            counts = np.stack([np.bincount(row, minlength=size) for row in drawn], 1)
            parts.append(self.figures(counts.astype(float)))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def interval(values: np.ndarray) -> list[float] | None:
    """The middle 95% of the resamples in which the figure exists."""
    with warnings.catch_warnings(action="ignore"):
        ends = np.nanpercentile(values, (2.5, 97.5))
    return None if np.isnan(ends).any() else ends.tolist()
