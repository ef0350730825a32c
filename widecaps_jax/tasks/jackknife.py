"""95% intervals for metrics that are not shares: Student's, from the jackknife's variance."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import scipy

from widecaps_jax.tasks.answers import Scores, plain

_MOST_UNITS = 100  # More examples, or groups, are left out in bundles.
Metrics = Mapping[str, np.ndarray]


def intervals(
    of_rows: Callable[[np.ndarray], Metrics], count: int, groups: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Each metric's ends, on a last axis. A group is left out as a whole. NaN with only one."""
    _, unit = np.unique(np.arange(count) if groups is None else groups, return_inverse=True)
    unit = np.random.default_rng(0).permutation(unit.max() + 1)[unit] % _MOST_UNITS
    units, whole = unit.max() + 1, of_rows(np.arange(count))
    if units < 2:
        return {name: np.full((*np.shape(x), 2), np.nan) for name, x in whole.items()}
    without = [of_rows(np.flatnonzero(unit != left_out)) for left_out in range(units)]
    found = {}
    for name, value in whole.items():
        error = np.sqrt((units - 1) * np.var([each[name] for each in without], 0))
        radius = scipy.special.stdtrit(units - 1, 0.975) * error
        found[name] = np.stack([value - radius, value + radius], -1)
    return found


def as_scores(values: Metrics, ends: Metrics, names: Sequence[str], key: str) -> Scores:
    """From metrics that have a value for each name, and then one for all."""

    def entry(i: int) -> Scores:
        known = {name: x[i].tolist() for name, x in ends.items() if np.isfinite(x[i]).all()}
        return {name: plain(x[i]) for name, x in values.items()} | {"intervals": known}

    return entry(-1) | {key: [{"name": name, **entry(i)} for i, name in enumerate(names)]}
