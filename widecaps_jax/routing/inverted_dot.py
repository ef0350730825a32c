"""Inverted dot-product attention routing (Tsai et al. 2020)."""

import functools
import math

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from widecaps_jax.ops.contractions import agreement, weighted_sum
from widecaps_jax.routing import base


def _layer_norm(x: base.Poses) -> base.Poses:
    return jax.nn.standardize(x, epsilon=1e-5)


@functools.partial(jax.jit, static_argnames="iterations")
def inverted_dot_routing(votes: base.Votes, iterations: int = 3) -> base.Routed:
    """From r = 1/J, repeats: p = LayerNorm(Σ_i r·v); r = softmax(v·p / √D) over parents.

    The logit is the mean of v·p / √D over the children.
    """
    chex.assert_scalar_positive(iterations)
    votes = base.checked(votes)
    children, parents, dim = votes.shape[-3:]
    total = votes.sum(-3)
    coupling = jnp.full(votes.shape[:-1], 1 / parents, votes.dtype)
    pose = _layer_norm(total / parents)
    for _ in range(iterations - 1):
        coupling = nn.softmax(agreement(votes, pose / math.sqrt(dim)))
        pose = _layer_norm(weighted_sum(coupling, votes))
    logit = jnp.sum(total * pose, -1) / (children * math.sqrt(dim))
    return base.Routed.from_logit(pose, logit, coupling)


class InvertedDotRouter(base.Router):
    """Reads the logit from the pose with one linear map that all parents share, as the paper does.

    The map has no bias, which the softmax would cancel.
    """

    iterations: int = 3

    @nn.compact
    def __call__(self, votes: base.Votes, children: base.Children, train: bool) -> base.Routed:
        routed = inverted_dot_routing(votes, self.iterations)
        invariant = children.orbits.of_poses.pool(routed.pose)
        logit = nn.Dense(1, use_bias=False, name="readout")(invariant)[..., 0]
        return base.Routed.from_logit(routed.pose, logit, routed.coupling)
