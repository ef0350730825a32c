"""Variational Bayes routing (De Sousa Ribeiro, Leontidis and Kollias, arXiv 1905.11455)."""

import functools
import math
from typing import ClassVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma

from widecaps_jax.ops.contractions import squared_distance, weighted_sum, weighted_variance
from widecaps_jax.ops.norm import BatchNorm
from widecaps_jax.routing import base
from widecaps_jax.routing.couplings import coupled


@functools.partial(jax.jit, static_argnames="iterations")
def vb_routing(
    votes: base.Votes, child_activation: base.PerChild, iterations: int = 3
) -> base.Routed:
    """Fits a Bayesian mixture of Gaussians, with diagonal covariances, to the votes.

    The priors are α₀ = κ₀ = 1, m₀ = 0, Ψ₀ = I and ν₀ = D + 1. From R = 1/J, it repeats:

        r = R·a      N = Σ_i r      μ = Σ_i r·V / N      α = κ = 1 + N      ν = ν₀ + N
        m = N·μ / κ                 S = 1 + Σ_i r·(V − μ)² + N·μ² / κ
        P = ψ(α) − ψ(Σ_j α)         L = Σ_d ψ((ν − d) / 2) + D·ln 2 − Σ_d ln S
        R = softmax(P + L/2 − D / 2κ − (ν/2)·Σ_d (V − m)² / S)      over the parents

    The pose is m. The logit is −exp(P)·H, where H = (D/2)·ln 2πe − L/2 is the parent's entropy.
    """
    chex.assert_scalar_positive(iterations)
    votes = base.checked(votes)
    chex.assert_shape(child_activation, votes.shape[:-2])
    parents, dim = votes.shape[-2:]
    assignment = jnp.full(votes.shape[:-1], 1 / parents, votes.dtype)
    for round_ in range(1, iterations + 1):
        r = assignment * child_activation[..., None]
        n = r.sum(-2)
        mean = weighted_sum(r, votes) / (n[..., None] + base.TINY)
        kappa, nu = 1 + n, dim + 1 + n
        m = (n / kappa)[..., None] * mean
        scatter = 1 + weighted_variance(r, votes, mean) + m * mean
        log_weight = digamma(kappa) - digamma(kappa.sum(-1, keepdims=True))
        gammas = digamma((nu[..., None] - jnp.arange(dim)) / 2)
        log_precision = jnp.sum(gammas + math.log(2) - jnp.log(scatter), -1)
        if round_ < iterations:
            distance = squared_distance(votes, nu[..., None] / (2 * scatter), m)
            prior = log_weight + log_precision / 2 - dim / (2 * kappa)
            assignment = coupled(nn.softmax(prior[..., None, :] - distance))
    entropy = dim / 2 * math.log(2 * math.pi * math.e) - log_precision / 2
    logit = -jnp.exp(log_weight) * entropy
    return base.Routed(m, logit, nn.sigmoid(logit), assignment)


class VBRouter(base.Router):
    """Normalises each parent type's pose and logit over the batch, and learns β_a and β_u.

    The authors' code adds β_a − β_u before that norm, which cancels it, and gives the sigmoid to
    the cross-entropy as if it were a logit. Here they come after the norm, and the logit is used.

    Votes of unit variance would swamp the prior Ψ₀ = I. The entropy would then be positive, and a
    parent that wins more children would get a lower logit. So normalised votes are scaled down.
    """

    iterations: int = 3
    scale_votes: ClassVar[bool] = True

    @nn.nowrap
    def _normalised(self, x: Array, children: base.Children, train: bool, name: str) -> Array:
        """x is `[..., parents, numbers]`."""
        group, others = children.orbits.of_parents, (*range(x.ndim - 2), -1)
        moments = group.pool(jnp.stack([x.mean(others), jnp.square(x).mean(others)]))
        norm = BatchNorm(moments.shape[1:], affine=False, name=name)
        scale, shift = map(group.tile, norm(moments if train else None))
        return x * scale[:, None] + shift[:, None]

    @nn.compact
    def __call__(self, votes: base.Votes, children: base.Children, train: bool) -> base.Routed:
        beta_a = self.per_parent("beta_a", nn.initializers.zeros, children)
        beta_u = self.per_parent("beta_u", nn.initializers.zeros, children)
        pose, logit, _, assignment = vb_routing(votes, children.activation, self.iterations)
        pose = self._normalised(pose, children, train, "pose_norm")
        logit = self._normalised(logit[..., None], children, train, "logit_norm")[..., 0]
        logit += beta_a - beta_u
        return base.Routed(pose, logit, nn.sigmoid(logit), assignment)
