"""Losses of class capsules, one value for each example.

Each takes what a head or a router returns, and `targets` of shape `[batch, classes]` that sum to 1,
such as `jax.nn.one_hot(labels, classes)`. A loss of your own has the same form. With several labels
an image each target is 0 or 1, which `margin_loss` and `binary_cross_entropy_loss` take.

A last `CapsuleLayer`'s grid of one position is dropped. Any other mismatch of shapes is an error.
"""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec

import chex
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from widecaps_jax.routing import Routed
from widecaps_jax.routing.base import TINY

__all__ = [
    "absolute_error_loss",
    "binary_cross_entropy_loss",
    "cross_entropy_loss",
    "dice_cross_entropy_loss",
    "margin_loss",
    "negative_log_loss",
    "spread_loss",
    "squared_error_loss",
    "tightening_margin_loss",
]

Targets = Float[Array, "batch classes"]
_SHAPES = "The targets need the shape of the logits, as one-hot labels have."
PerExample = Float[Array, " batch"]


P = ParamSpec("P")
Loss = Callable[Concatenate[Routed, Array, P], Array]


def _checks_shapes(loss: Loss[P]) -> Loss[P]:
    """So that the capsules are never broadcast against the targets."""

    @functools.wraps(loss)
    def checked(routed: Routed, targets: Array, *args: P.args, **kwargs: P.kwargs) -> Array:
        grid = tuple(range(1, jnp.ndim(routed.logit) - 1))
        if jnp.ndim(targets) == 2 and {routed.logit.shape[axis] for axis in grid} == {1}:
            routed = jax.tree.map(lambda x: x.squeeze(grid), routed)
        for values in (routed.logit, routed.activation):
            if values is not None:
                chex.assert_equal_shape([values, targets], custom_message=_SHAPES)
        return loss(routed, targets, *args, **kwargs)

    return checked  # type: ignore[return-value]


@_checks_shapes
def cross_entropy_loss(routed: Routed, targets: Targets, smoothing: float = 0) -> PerExample:
    """−Σ_j t_j · log softmax(logit)_j, with that share of the targets spread over all classes."""
    return optax.softmax_cross_entropy(routed.logit, optax.smooth_labels(targets, smoothing))


@_checks_shapes
def negative_log_loss(routed: Routed, targets: Targets, smoothing: float = 0) -> PerExample:
    """−Σ_j t_j · log a_j, for activations that sum to 1 already."""
    return -jnp.sum(optax.smooth_labels(targets, smoothing) * jnp.log(routed.activation + TINY), -1)


@_checks_shapes
def binary_cross_entropy_loss(
    routed: Routed, targets: Targets, smoothing: float = 0, present_weights: Array | float = 1
) -> PerExample:
    """−Σ_j (w_j · t_j · log σ(logit_j) + (1 − t_j) · log σ(−logit_j)): each class by itself."""
    weights = 1 + (present_weights - 1) * targets
    smoothed = targets + smoothing * (0.5 - targets)
    return jnp.sum(weights * optax.sigmoid_binary_cross_entropy(routed.logit, smoothed), -1)


@_checks_shapes
def margin_loss(routed: Routed, targets: Targets, present_weights: Array | float = 1) -> PerExample:
    """Sabour et al. 2017: a present class's activation should pass 0.9, and no other 0.1."""
    present = present_weights * jnp.square(jax.nn.relu(0.9 - routed.activation))
    absent = jnp.square(jax.nn.relu(routed.activation - 0.1))
    return jnp.sum(targets * present + 0.5 * (1 - targets) * absent, -1)


@_checks_shapes
def tightening_margin_loss(
    routed: Routed,
    targets: Targets,
    progress: Array | float = 1,
    present_weights: Array | float = 1,
) -> PerExample:
    """DeepCaps': `margin_loss` for half of training, then margins of 0.95 and 0.05 and λ = 0.8."""
    present = present_weights * jnp.square(jax.nn.relu(0.95 - routed.activation))
    absent = jnp.square(jax.nn.relu(routed.activation - 0.05))
    hard = jnp.sum(targets * present + 0.8 * (1 - targets) * absent, -1)
    return jnp.where(progress < 0.5, margin_loss(routed, targets, present_weights), hard)


@_checks_shapes
def spread_loss(routed: Routed, targets: Targets, progress: Array | float = 1) -> PerExample:
    """Hinton et al. 2018: the right class's activation should lead every other by a margin.

    The margin rises from 0.2 to 0.9 as `progress` runs from 0 to 1 over training.
    """
    margin = 0.2 + 0.7 * progress
    lead = jnp.sum(targets * routed.activation, -1, keepdims=True) - routed.activation
    return jnp.sum((1 - targets) * jnp.square(jax.nn.relu(margin - lead)), -1)


@_checks_shapes
def dice_cross_entropy_loss(routed: Routed, targets: Array) -> PerExample:
    """For masks `[batch, *space, classes]`: the mean cross-entropy, plus 1 − the mean soft Dice.

    Both are over the labelled pixels: the targets of the others are all 0.
    """
    space, labelled = tuple(range(1, targets.ndim - 1)), targets.sum(-1, keepdims=True)
    log_shares = jax.nn.log_softmax(routed.logit)
    entropy = -jnp.sum(targets * log_shares, (*space, -1)) / jnp.maximum(
        labelled.sum((*space, -1)), 1
    )
    shares = jnp.exp(log_shares) * labelled
    dice = (2 * jnp.sum(shares * targets, space) + 1) / (jnp.sum(shares + targets, space) + 1)
    return entropy + 1 - dice.mean(-1)


@_checks_shapes
def squared_error_loss(routed: Routed, targets: Targets) -> PerExample:
    """For numbers, which the logits are: the mean of their squared errors."""
    return jnp.square(routed.logit - targets).mean(-1)


@_checks_shapes
def absolute_error_loss(routed: Routed, targets: Targets) -> PerExample:
    """The mean of their absolute errors, which outliers sway less."""
    return jnp.abs(routed.logit - targets).mean(-1)


BUILT_IN: dict[str, Callable[..., PerExample]] = {
    "cross_entropy": cross_entropy_loss,
    "margin": margin_loss,
    "tightening_margin": tightening_margin_loss,
    "spread": spread_loss,
    "negative_log": negative_log_loss,
    "binary_cross_entropy": binary_cross_entropy_loss,
    "dice_cross_entropy": dice_cross_entropy_loss,
    "squared_error": squared_error_loss,
    "absolute_error": absolute_error_loss,
}
# Those in which the classes compete, each with the one that takes its place for several labels.
FOR_SEVERAL = {
    "cross_entropy": "binary_cross_entropy",
    "negative_log": "binary_cross_entropy",
    "spread": "margin",
}
