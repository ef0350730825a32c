"""Accuracy under attack: an image counts as right only if it survives each of several searches.

They are those of AutoAttack (Croce and Hein, arXiv 2003.01690), with FGSM and a transfer attack in
the place of its FAB.
"""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jax import Array

from widecaps_jax import errors, layers
from widecaps_jax.analysis import adversaries
from widecaps_jax.analysis.adversaries import Victim
from widecaps_jax.data import Split
from widecaps_jax.data.scale import as_scaled
from widecaps_jax.log import log
from widecaps_jax.runs.model import Predictor

Logits = Callable[[Array], Array]  # Of pixels in 0..1.
Search = Callable[[np.ndarray, np.ndarray], np.ndarray]  # From pixels and labels to worse pixels.
EXAMPLES, STEPS, TARGETS = 1000, 100, 9
_BATCH, _SUBSTITUTE_STEPS = 50, 400
_VALUES_AT_ONCE = 2**23  # A search keeps about ten copies of its pixels.
_NOISE = 0.01  # An attack without the model's gradient may win by this much by chance.


class _Substitute(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        halvings = (max(x.shape[1:3]) // 32).bit_length()
        for width, stride in [*[(16, 2)] * halvings, (16, 1), (32, 2)]:
            x = nn.relu(layers.Conv(width, 3, stride, norm=False)(x))
        return nn.Dense(self.classes)(x.reshape(len(x), -1))


def _substitute_for(model: Predictor, images: np.ndarray) -> Logits:
    """A small plain network that has learned the model's answers, and has none of its gradients."""
    network, optimizer = _Substitute(len(model.class_names)), optax.adam(0.003)
    answers = model.logits(as_scaled(images)).argmax(-1)

    def logits(params: Any, pixels: Array) -> Any:
        return network.apply(params, model.info.normalized(pixels))

    @jax.jit
    def step(params: Any, state: Any, images: Array, labels: Array) -> Any:
        loss = optax.softmax_cross_entropy_with_integer_labels
        gradients = jax.grad(lambda p: loss(logits(p, images / 255), labels).mean())(params)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), state

    params = jax.jit(network.init)(jax.random.key(0), images[:1] / 255)
    state = optimizer.init(params)
    for rows in np.random.default_rng(0).integers(len(images), size=(_SUBSTITUTE_STEPS, _BATCH)):
        params, state = step(params, state, images[rows], answers[rows])
    return lambda pixels: logits(params, pixels)


def _logits_of(model: Predictor) -> Logits:
    return lambda pixels: model.apply(model.variables, pixels).classes.logit


class Attacker:
    """`source` is the model that the transfer attack is made on. None: a substitute is trained."""

    def __init__(self, model: Predictor, examples: Split, source: Predictor | None = None) -> None:
        model.info.require_image_classes("attack")
        shared = [
            (m.class_names, m.info.input_shape, m.multilabel) for m in (model, source or model)
        ]
        if shared[0] != shared[1]:
            raise errors.UserError("--source must have the model's classes and image size.")
        self._images, self._labels = np.asarray(model.info.framed(examples.images)), examples.labels
        self._victim = Victim(_logits_of(model))
        self._source = Victim(
            _logits_of(source) if source else _substitute_for(model, self._images)
        )
        self._wrong_classes = len(model.class_names) - 1
        self._clean = model.logits(as_scaled(self._images)).argmax(-1) == self._labels

    def _survivors(self, standing: np.ndarray, search: Search) -> np.ndarray:
        """Of the images that are still `standing`, those that stay right. No other is attacked."""
        rows, left = np.flatnonzero(standing), standing.copy()
        size = max(_VALUES_AT_ONCE // self._images[0].size, 8)
        for start in range(0, len(rows), size):
            chosen = rows[start : start + size]
            pixels, labels = self._images[chosen] / np.float32(255), self._labels[chosen]
            left[chosen] = self._victim.logits(search(pixels, labels)).argmax(-1) == labels
        return left

    def measure(self, epsilon: float, steps: int = STEPS) -> dict[str, Any]:
        """What `attack --json` prints. With one step, both networks are attacked by FGSM alone."""
        victim, source, rng = self._victim, self._source, np.random.default_rng(0)
        fgsm = functools.partial(adversaries.fgsm, epsilon=epsilon)
        apgd = functools.partial(adversaries.apgd, epsilon=epsilon, steps=steps, rng=rng)
        standing, stages = self._clean, {}

        def attack(stage: str, search: Search) -> None:
            nonlocal standing
            if standing.any():
                log.info("%s, on the %d images that are still right.", stage, standing.sum())
            standing = self._survivors(standing, search)
            stages[stage] = float(standing.mean())

        def targeted(rank: int, pixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
            return apgd(victim, pixels, labels, targets=np.argsort(-victim.logits(pixels))[:, rank])

        attack("FGSM", functools.partial(fgsm, victim))
        if steps > 1:
            attack("APGD-CE", functools.partial(apgd, victim))
            for rank in range(1, 1 + min(TARGETS, self._wrong_classes)):
                attack("APGD-T", functools.partial(targeted, rank))
        by_gradient = standing.mean()
        made_on = fgsm if steps == 1 else functools.partial(apgd, stop_early=False)
        transfer = self._survivors(self._clean, functools.partial(made_on, source))
        standing = standing & transfer
        stages["Transfer"] = float(standing.mean())
        if steps > 1:
            queries = adversaries.QUERIES * steps // STEPS
            attack("Square", lambda x, y: adversaries.square(victim, x, y, epsilon, queries, rng))
        without_gradient = transfer.mean() if steps == 1 else standing.mean()
        return {
            "accuracy": float(by_gradient if steps == 1 else standing.mean()),
            "clean_accuracy": float(self._clean.mean()),
            "transfer_accuracy": float(transfer.mean()),
            "worst_accuracy": float(standing.mean()),
            "stages": stages,
            "masked_gradients": bool(without_gradient < by_gradient - _NOISE),
            "epsilon": epsilon,
            "steps": steps,
            "examples": len(standing),
        }
