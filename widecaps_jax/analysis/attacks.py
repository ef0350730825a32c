"""Accuracy under attack, and a check on whether the gradient could be trusted."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from widecaps_jax import devices, errors, layers
from widecaps_jax.data import Split, batches
from widecaps_jax.runs.model import Model

Logits = Callable[[Array], Array]  # Of pixels in 0..1.
EXAMPLES, STEPS = 1000, 20
_BATCH, _SUBSTITUTE_STEPS = 50, 400
_NOISE = 0.01  # A transfer attack may win by this much by chance.


def _margin(logits: Array, labels: Array) -> Array:
    """By how much the best wrong class leads. Unlike a cross-entropy, it does not saturate."""
    right = jax.nn.one_hot(labels, logits.shape[-1], dtype=bool)
    return jnp.where(right, -jnp.inf, logits).max(-1) - jnp.where(right, logits, 0).sum(-1)


def attacked(logits: Logits, pixels: Array, labels: Array, epsilon: float, steps: int) -> Array:
    """Each image's worst point, of itself and the steps of PGD (Madry et al. 2018) from it.

    One step is FGSM (Goodfellow et al. 2015).
    """
    size = epsilon * min(1, 2.5 / steps)
    least, most = (pixels - epsilon).clip(0, 1), (pixels + epsilon).clip(0, 1)

    def step(_: Array, carry: Any) -> Any:
        x, worst, lead = carry
        margins, back = jax.vjp(lambda x: _margin(logits(x), labels), x)
        worst = jnp.where((margins > lead)[:, None, None, None], x, worst)
        direction = jnp.sign(jnp.nan_to_num(back(jnp.ones_like(margins))[0]))
        return (x + size * direction).clip(least, most), worst, jnp.fmax(margins, lead)

    return lax.fori_loop(0, steps + 1, step, (pixels, pixels, jnp.full(len(pixels), -jnp.inf)))[1]


class _Substitute(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for width, stride in [(16, 2)] * (max(x.shape[1:3]) // 32).bit_length() + [
            (16, 1),
            (32, 2),
        ]:
            x = nn.relu(layers.Conv(width, 3, stride, norm=False)(x))
        return nn.Dense(self.classes)(x.reshape(len(x), -1))


def _substitute_for(model: Model, images: np.ndarray) -> Logits:
    """A small plain network that has learned the model's answers, and has none of its gradients."""
    network, optimizer = _Substitute(len(model.class_names)), optax.adam(0.003)
    answers = model.logits(images).argmax(-1)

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


def _logits_of(model: Model) -> Logits:
    return lambda pixels: model.apply(model.variables, pixels).classes.logit


class Attacker:
    """`source` is the model that the transfer attack is made on. None: a substitute is trained."""

    def __init__(self, model: Model, examples: Split, source: Model | None = None) -> None:
        if model.multilabel:
            raise errors.UserError("attack needs a model that gives each image one class.")
        shared = [
            (m.class_names, m.info.input_shape, m.multilabel) for m in (model, source or model)
        ]
        if shared[0] != shared[1]:
            raise errors.UserError("--source must have the model's classes and image size.")
        self._images, self._labels = np.asarray(model.info.framed(examples.images)), examples.labels
        self._target = _logits_of(model)
        self._source = _logits_of(source) if source else _substitute_for(model, self._images)
        self._clean = model.logits(self._images).argmax(-1) == self._labels

    def _survivors(self, guide: Logits, epsilon: float, steps: int) -> np.ndarray:
        @jax.jit
        def right(images: Array, labels: Array) -> Array:
            pixels = attacked(guide, images / 255, labels, epsilon, steps)
            return self._target(pixels).argmax(-1) == labels

        padded = (batches.padded(x, _BATCH) for x in (self._images, self._labels))
        found = [np.asarray(right(*batch)) for batch in zip(*padded, strict=True)]
        return self._clean & devices.joined(found, len(self._labels))

    def measure(self, epsilon: float, steps: int = STEPS) -> dict[str, Any]:
        """What `attack --json` prints."""
        direct = self._survivors(self._target, epsilon, steps)
        transfer = self._survivors(self._source, epsilon, steps)
        return {
            "accuracy": float(direct.mean()),
            "clean_accuracy": float(self._clean.mean()),
            "transfer_accuracy": float(transfer.mean()),
            "worst_accuracy": float((direct & transfer).mean()),
            "masked_gradients": bool(transfer.mean() < direct.mean() - _NOISE),
            "epsilon": epsilon,
            "steps": steps,
            "examples": len(direct),
        }
