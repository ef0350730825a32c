"""Inverted dot-product attention routing (Tsai et al. 2020)."""

import functools
import math
from collections.abc import Callable

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from widecaps_jax.ops.contractions import agreement, weighted_sum
from widecaps_jax.routing import base
from widecaps_jax.routing.couplings import coupled


def _rounds(
    votes: base.Votes,
    iterations: int,
    norm: Callable[[Array], Array],
    mask: base.Mask | None = None,
) -> base.Routed:
    chex.assert_scalar_positive(iterations)
    votes = base.checked(votes, mask)
    parents, dim = votes.shape[-2:]
    total = votes.sum(-3)
    coupling = jnp.full(votes.shape[:-1], 1 / parents, votes.dtype)
    pose = norm(total / parents)
    for _ in range(iterations - 1):
        coupling = coupled(nn.softmax(agreement(votes, pose / math.sqrt(dim))))
        pose = norm(weighted_sum(coupling, votes))
    logit = jnp.sum(total * pose / base.count_children(votes, mask), -1) / math.sqrt(dim)
    return base.Routed.from_logit(pose, logit, coupling)


def _layer_norm(x: base.Poses) -> base.Poses:
    return jax.nn.standardize(x, epsilon=1e-5)


@functools.partial(jax.jit, static_argnames="iterations")
def inverted_dot_routing(
    votes: base.Votes, iterations: int = 3, mask: base.Mask | None = None
) -> base.Routed:
    """From r = 1/J, repeats: p = LayerNorm(Σ_i r·v); r = softmax(v·p / √D) over parents.

    The logit is the mean of v·p / √D over the children.
    """
    return _rounds(votes, iterations, _layer_norm, mask)


class InvertedDotRouter(base.Router):
    """Reads the logit from the pose with one linear map that all parents share, as the paper does.

    The map has no bias, which the softmax would cancel.

    Attributes:
        learned_norm: LayerNorm has a scale and a bias, as in its authors' code.
    """

    iterations: int = 3
    learned_norm: bool = False

    @nn.compact
    def __call__(self, votes: base.Votes, children: base.Children, train: bool) -> base.Routed:
        if self.learned_norm:
            scale = self.per_number("scale", nn.initializers.ones, children, votes.shape[-1])
            bias = self.per_number("bias", nn.initializers.zeros, children, votes.shape[-1])
            routed = _rounds(votes, self.iterations, lambda x: _layer_norm(x) * scale + bias)
        else:
            routed = inverted_dot_routing(votes, self.iterations)
        invariant = children.orbits.of_poses.pool(routed.pose)
        logit = nn.Dense(1, use_bias=False, name="readout")(invariant)[..., 0]
        return base.Routed.from_logit(routed.pose, logit, routed.coupling)
