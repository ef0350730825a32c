"""Temperature scaling (Guo et al. 2017), for losses that do not train probabilities.

The margin and spread losses train activations to clear a margin. The softmax of their logits ranks
the classes, but it is no probability until the logits are divided by a fitted temperature.
"""

from collections.abc import Iterable

import numpy as np
import scipy

from widecaps_jax.tasks.classification.predictions import MOST_PROBABILITIES, with_rows

_LIKELIHOODS = ("cross_entropy", "binary_cross_entropy", "negative_log")
_LOG_BOUNDS = (-7, 7)


def temperature_of(loss: str, fitted: float | None = None) -> float | None:
    """What the logits are divided by to give probabilities. None: they give only scores."""
    return 1.0 if loss in _LIKELIHOODS else fitted


def fit(batches: Iterable[np.ndarray], labels: np.ndarray, classes: int) -> float:
    """The T for which softmax(logits / T) has the least cross-entropy; for label sets, the sigmoid.

    As in Platt scaling, each of n labels is taken to be wrong with probability 1 / (n + 2).
    Otherwise a few examples that are all right would drive T to 0, and every answer to 100%.
    """
    kept = np.arange(len(labels)) % -(-len(labels) * classes // MOST_PROBABILITIES) == 0
    logits = np.concatenate([x[kept[rows]] for rows, x in with_rows(batches)]).astype(float)
    labels, doubt = labels[kept], 1 / (len(logits) + 2)
    if labels.ndim == 2:  # Each class is then a choice between two.
        logits = np.stack([np.zeros(logits.size), logits.ravel()], 1)
    right = logits[np.arange(len(logits)), labels.ravel().astype(int)]
    wrong = (logits.sum(1) - right) / max(logits.shape[1] - 1, 1)
    target = np.mean((1 - doubt) * right + doubt * wrong)

    def cross_entropy(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return scipy.special.logsumexp(scale * logits, 1).mean() - scale * target

    return float(np.exp(scipy.optimize.minimize_scalar(cross_entropy, bounds=_LOG_BOUNDS).x))
