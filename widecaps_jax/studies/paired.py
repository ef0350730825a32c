"""Differences between two rows of a study, paired by seed and fold."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats


class Difference(NamedTuple):
    """The mean of the pairs' differences, its standard error, and how many pairs there are."""

    mean: float
    error: float
    pairs: int

    @property
    def is_testable(self) -> bool:
        """Two pairs say too little of the spread, and so do differences that happen to be tied."""
        return self.pairs > 2 and self.error > 1e-9 * abs(self.mean)

    def radius(self, comparisons: int = 1) -> float:
        """Of Student's interval. So many such intervals hold together at 95% (Bonferroni)."""
        return float(scipy.stats.t.isf(0.025 / comparisons, self.pairs - 1) * self.error)

    @property
    def p_value(self) -> float:
        if not self.is_testable:
            return 1.0
        return float(2 * scipy.stats.t.sf(abs(self.mean) / self.error, self.pairs - 1))


def difference(
    a: Mapping[Hashable, float], b: Mapping[Hashable, float], folds: int = 1
) -> Difference | None:
    """Over the repeats that both have. None with fewer than two.

    Folds share most of their training data, so their variance is corrected as Nadeau and Bengio
    (2003) propose.
    """
    gaps = np.array([a[repeat] - b[repeat] for repeat in a if repeat in b])
    if len(gaps) < 2:
        return None
    share = 1 / len(gaps) + (1 / (folds - 1) if folds > 1 else 0)
    return Difference(float(gaps.mean()), float(np.sqrt(share * gaps.var(ddof=1))), len(gaps))


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected for there being several."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    steps = np.take(p_values, order) * np.arange(len(order), 0, -1)
    corrected[order] = np.maximum.accumulate(steps).clip(max=1)
    return corrected.tolist()
