"""95% intervals that hold for few images, rare classes and few groups.

A bootstrap's own percentiles do not: if five images of five are right, so is every resample. Here
the bootstrap gives only a metric's variance. That becomes a number of independent observations,
and the interval is Wilson's for a share of so many, as is usual for clustered surveys.
"""

from typing import Any

import numpy as np
import scipy

from widecaps_jax.tasks.classification import bootstrap
from widecaps_jax.tasks.classification.bootstrap import Metrics, Resampler
from widecaps_jax.tasks.classification.predictions import Predictions

_Z = scipy.special.ndtri(0.975)
_FEW = 3
_SHARES = ("accuracy", "precision", "sensitivity", "specificity")


@np.errstate(invalid="ignore", divide="ignore")
def of_share(share: Any, count: Any) -> np.ndarray:
    """Wilson's interval, `[..., 2]`. The count need not be whole.

    Near 0 and 1 Wilson's comes too close to the share, and its coverage falls to 84% (Brown, Cai
    and DasGupta 2001). So with up to three on one side, that end is Clopper and Pearson's.
    """

    def lower(share: Any) -> np.ndarray:
        hits = share * count
        radius = _Z * np.sqrt(hits * (1 - share) + _Z**2 / 4)
        wilson = (hits + _Z**2 / 2 - radius) / (count + _Z**2)
        exact = scipy.special.betaincinv(hits, count - hits + 1, 0.025)
        return np.where(hits <= _FEW + 1e-9, np.fmin(wilson, exact), wilson).clip(0, share)

    share = np.clip(share, 0, 1)
    return np.stack([lower(share), 1 - lower(1 - share)], -1)


def effective_count(value: Any, variance: Any, units: Any) -> np.ndarray:
    """How many independent observations a metric in 0..1 is worth.

    It rests on so many `units`: images or groups. If each unit were wholly right or wholly wrong,
    the variance would be value · (1 − value) / units. The count is the units divided by the ratio
    of the measured variance to that one. Few units, or few errors, say little about the ratio, so
    one more unit with a ratio of 1 is added to the evidence.
    """
    evidence = 4 * (units - 1) * value * (1 - value)
    return units * (evidence + 1) / (4 * variance * units**2 + 1)


def of_mean(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For the mean of independent values, from their own intervals (Zou and Donner 2008).

    On each side the distances to the ends add up as standard errors do. NaN is left out.
    """
    known = ~np.isnan(values)
    distances = np.sqrt(np.square(ends[known] - values[known, None]).sum(0)) / known.sum()
    return values[known].mean() + np.array([-1, 1]) * distances


def _variances(
    resampler: Resampler, each: Metrics, overall: Metrics, multilabel: bool
) -> list[Metrics]:
    """Mean squared distances of the resamples from the values, so a bias counts as well."""
    sums: list[dict[str, Any]] = [dict.fromkeys(values, 0) for values in (each, overall)]
    for drawn in map(resampler.metrics, resampler.resamples()):
        both = drawn, drawn | bootstrap.means(drawn, multilabel)
        for total, values, resampled in zip(sums, (each, overall), both, strict=True):
            for name, value in values.items():
                squares = np.square(resampled[name] - value)
                total[name] += np.stack([np.nansum(squares, 0), np.isfinite(squares).sum(0)])
    return [{name: squares / count for name, (squares, count) in total.items()} for total in sums]


def _of_calibration_error(resampler: Resampler, least_radius: float) -> np.ndarray:
    """The error is biased upwards, but is never further off than the bins' gaps are together."""
    gaps = resampler.calibration_gaps(np.ones((resampler.groups, 1)))
    drifts = [np.abs(resampler.calibration_gaps(c) - gaps).sum(1) for c in resampler.resamples()]
    radius = max(np.quantile(np.concatenate(drifts), 0.95), least_radius)
    return np.clip(np.abs(gaps).sum() + np.array([-radius, radius]), 0, 1)


def intervals_of(found: Predictions, each: Metrics, overall: Metrics) -> tuple[Metrics, Metrics]:
    """For the metrics of each class, `[classes, 2]`, and for those of the whole set."""
    resampler, several = Resampler(found), found.multilabel
    units, has_calibration = resampler.units(), "calibration_error" in overall
    units["balanced_accuracy"] = units["auc" if several else "sensitivity"]
    each, overall = ({k: x for k, x in values.items() if k in units} for values in (each, overall))
    of_each, of_overall = _variances(resampler, each, overall, several)

    def of_metric(name: str, value: Any, variance: Any, units: Any) -> np.ndarray:
        is_binomial = name in _SHARES and found.groups is None
        return of_share(value, units if is_binomial else effective_count(value, variance, units))

    by_class = {
        name: of_metric(name, x, of_each[name], units[name][:-1]) for name, x in each.items()
    }
    share = overall.pop("accuracy")
    whole = {"accuracy": of_metric("accuracy", share, of_overall["accuracy"], units["accuracy"][0])}
    balanced = ["sensitivity", "specificity"] if several else ["sensitivity"]
    for name, value in overall.items():
        # Resampling sees how the classes move together; their own intervals see a rare class.
        resampled = of_share(value, effective_count(value, of_overall[name], units[name][-1]))
        parts = balanced if name == "balanced_accuracy" else [name]
        combined = of_mean(*(np.concatenate([x[k] for k in parts]) for x in (each, by_class)))
        whole[name] = np.array([min(resampled[0], combined[0]), max(resampled[1], combined[1])])
    if has_calibration:
        # Resamples of a few answers are all alike, but the error is no surer than the accuracy.
        ends = whole["accuracy"]
        if several:
            share = found.labels.mean()
            ends = of_share(share, found.labels.shape[1] * units["accuracy"][0])
        whole["calibration_error"] = _of_calibration_error(resampler, np.abs(ends - share).max())
    return by_class, whole
