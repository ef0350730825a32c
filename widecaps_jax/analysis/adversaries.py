"""Searches for a misclassified image within ε of each given one, in the L∞ norm.

Each takes pixels in 0..1, `[images, height, width, channels]`, and returns the worst point that it
found for each. An image leaves a search as soon as it is misclassified.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from widecaps_jax import devices
from widecaps_jax.data import batches

QUERIES = 5000
_MOMENTUM, _RISING = 0.25, 0.75
_FIRST_AREA, _HALVINGS = 0.8, (10, 50, 200, 500, 1000, 2000, 4000)


def _margin(logits: Array, right: Array, _: Array) -> Array:
    """By how much the best wrong class leads. Above 0, the image is misclassified."""
    return jnp.where(right, -jnp.inf, logits).max() - logits @ right


def _cross_entropy(logits: Array, right: Array, _: Array) -> Array:
    """log(exp(CE) − 1). Its gradient has the cross-entropy's direction, and cannot round to 0."""
    return jax.nn.logsumexp(logits, where=~right) - logits @ right


def _targeted_ratio(logits: Array, right: Array, target: Array) -> Array:
    """The difference of logits ratio: (z_t − z_y) / (z_π1 − (z_π3 + z_π4) / 2), π sorting z."""
    lead = logits[target] - logits @ right
    if len(logits) < 4:
        return lead
    top = lax.top_k(logits, 4)[0]
    return lead / (top[0] - (top[2] + top[3]) / 2 + 1e-12)


_LOSSES = (_margin, _cross_entropy, _targeted_ratio)


class Victim:
    """A function from pixels to logits, compiled once for any number of images and every loss."""

    def __init__(self, logits: Callable[[Array], Array]) -> None:
        def losses(pixels: Array, labels: Array, targets: Array, kind: Any) -> Any:
            found = logits(pixels)
            given = found, jax.nn.one_hot(labels, found.shape[-1], dtype=bool), targets
            each = lax.switch(kind, [jax.vmap(loss) for loss in _LOSSES], *given)
            return each.sum(), (each, jax.vmap(_margin)(*given))

        self._logits, self._ascent = jax.jit(logits), jax.jit(jax.grad(losses, has_aux=True))

    @staticmethod
    def _batched(function: Callable[..., Any], pixels: np.ndarray, *others: np.ndarray) -> Any:
        size = 8 if math.prod(pixels.shape[1:3]) > 64 * 64 else 32
        padded = zip(*(batches.padded(x, size) for x in (pixels, *others)), strict=True)
        return devices.joined([function(*batch) for batch in padded], len(pixels))

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        return self._batched(self._logits, pixels)

    def margins(self, pixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
        logits = self.logits(pixels)
        right = labels[:, None] == np.arange(logits.shape[1])
        return np.where(right, -np.inf, logits).max(1) - logits[right]

    def ascent(
        self, loss: Callable, pixels: np.ndarray, labels: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sign of the loss's gradient, the loss, and the margin."""
        gradient, (value, margin) = self._batched(
            lambda *batch: self._ascent(*batch, _LOSSES.index(loss)), pixels, labels, targets
        )
        return np.sign(np.nan_to_num(gradient)), value, margin


def _within(x: np.ndarray, pixels: np.ndarray, epsilon: float) -> np.ndarray:
    return x.clip(pixels - epsilon, pixels + epsilon).clip(0, 1).astype(np.float32, copy=False)


def fgsm(victim: Victim, pixels: np.ndarray, labels: np.ndarray, epsilon: float) -> np.ndarray:
    """One step of ε up the margin (Goodfellow et al. 2015)."""
    direction, _, _ = victim.ascent(_margin, pixels, labels, labels)
    return _within(pixels + epsilon * direction, pixels, epsilon)


def _checkpoints(steps: int) -> list[int]:
    """After 22% of the steps; each gap is then 3% shorter than the last, down to 6%."""
    percents = np.cumsum([22, 19, 16, 13, 10, 7, 6])
    return sorted({0, *np.ceil(percents * steps / 100).astype(int).tolist()})


def apgd(
    victim: Victim,
    pixels: np.ndarray,
    labels: np.ndarray,
    epsilon: float,
    steps: int,
    rng: np.random.Generator,
    targets: np.ndarray | None = None,
    stop_early: bool = True,
) -> np.ndarray:
    """Auto-PGD: Algorithm 1 of Croce and Hein (arXiv 2003.01690), from a random point.

        z  = P(x + η · sign ∇f(x))
        x' = P(x + 0.75 · (z − x) + 0.25 · (x − x_before))

    P projects onto what is allowed. f is the cross-entropy, or with `targets` the difference of
    logits ratio. η starts at 2ε. At a checkpoint it is halved, and x returns to its best point, if
    f rose in under 75% of the steps since the last one, or if neither η nor the best f has changed.
    """
    loss = _cross_entropy if targets is None else _targeted_ratio
    targets = labels if targets is None else targets
    count, checkpoints = len(pixels), _checkpoints(steps)
    x = _within(pixels + rng.uniform(-epsilon, epsilon, pixels.shape), pixels, epsilon)
    direction, f, margin = victim.ascent(loss, x, labels, targets)
    before, best, best_direction, best_f, checked_f = (a.copy() for a in (x, x, direction, f, f))
    size = np.full((count, 1, 1, 1), 2 * epsilon, np.float32)
    rises, halved = np.zeros(count), np.zeros(count, bool)
    for step in range(1, steps + 1):
        going = np.flatnonzero(margin <= 0) if stop_early else np.arange(count)
        if not len(going):
            break
        here, origin = x[going], pixels[going]
        z = _within(here + size[going] * direction[going], origin, epsilon)
        if step > 1:
            z = here + (1 - _MOMENTUM) * (z - here) + _MOMENTUM * (here - before[going])
        before[going], x[going], last_f = here, _within(z, origin, epsilon), f.copy()
        direction[going], f[going], margin[going] = victim.ascent(
            loss, x[going], labels[going], targets[going]
        )
        rises += f > last_f
        up = (f > best_f) | (stop_early & (margin > 0))
        best[up], best_direction[up], best_f[up] = x[up], direction[up], f[up]
        if step in checkpoints:
            gap = step - checkpoints[checkpoints.index(step) - 1]
            halved = (rises < _RISING * gap) | (~halved & (best_f == checked_f))
            size[halved] /= 2
            for now, at_best in ((x, best), (direction, best_direction), (f, best_f)):
                now[halved] = at_best[halved]
            rises, checked_f = np.zeros(count), best_f.copy()
    return best


def square(
    victim: Victim,
    pixels: np.ndarray,
    labels: np.ndarray,
    epsilon: float,
    queries: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Square Attack (Andriushchenko et al., arXiv 1912.00049), which needs no gradient.

    From vertical stripes of ±ε, each query sets a random square to ±ε in each channel, and keeps
    that if the margin grew. The squares begin at 80% of the image, and their area halves in stages.
    """
    count, height, width, channels = pixels.shape
    least, most = (_within(pixels + shift, pixels, epsilon) for shift in (-epsilon, epsilon))
    best = np.where(rng.random((count, 1, width, channels)) < 0.5, least, most)
    margin = victim.margins(best, labels)
    for query in range(1, queries):
        if not len(going := np.flatnonzero(margin <= 0)):
            break
        area = _FIRST_AREA / 2 ** np.searchsorted(_HALVINGS, query * QUERIES / queries)
        side = np.clip(round(math.sqrt(area * height * width)), 1, min(height, width))
        rows, columns = (
            rng.integers(n - side + 1, size=(len(going), 1)) + np.arange(side)
            for n in (height, width)
        )
        place = rows[:, :, None], columns[:, None, :]
        old, low, high = (a[going[:, None, None], *place] for a in (best, least, most))
        lowered = rng.random((len(going), 1, 1, channels)) < 0.5
        # A query that would change nothing takes the other signs.
        lowered ^= (np.where(lowered, low, high) == old).all((1, 2, 3), keepdims=True)
        tried = best[going]
        tried[np.arange(len(going))[:, None, None], *place] = np.where(lowered, low, high)
        found = victim.margins(tried, labels[going])
        up = found > margin[going]
        best[going[up]], margin[going[up]] = tried[up], found[up]
    return best
