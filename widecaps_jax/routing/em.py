"""EM routing (Hinton, Sabour and Frosst 2018)."""

import functools
from typing import ClassVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax.ops.contractions import squared_distance, weighted_sum, weighted_variance
from widecaps_jax.routing import base
from widecaps_jax.routing.couplings import coupled


@functools.partial(jax.jit, static_argnames=("iterations", "sharpness", "variance_floor"))
def em_routing(
    votes: base.Votes,
    child_activation: base.PerChild,
    beta_a: Float[Array, " parents"],
    beta_u: Float[Array, " parents"],
    iterations: int = 3,
    sharpness: float = 1.0,
    variance_floor: float = 1e-4,
) -> base.Routed:
    """Fits one Gaussian per parent to the votes, from assignments r = 1/J.

    M step: with w = r·a, μ and σ² are the w-weighted mean and variance of the votes, and the
    activation is sigmoid(λ(β_a − Σ_d (β_u + log σ_d) · Σ_i w)), λ = 0.01(1 − 0.95^round).
    `sharpness` multiplies λ, and σ² is at least `variance_floor`.
    E step: r = softmax(log activation + log N(v; μ, σ²)) over parents.
    """
    chex.assert_scalar_positive(iterations)
    votes = base.checked(votes)
    chex.assert_shape(child_activation, votes.shape[:-2])
    chex.assert_shape([beta_a, beta_u], votes.shape[-2:-1])
    assignment = coupled(jnp.full(votes.shape[:-1], 1 / votes.shape[-2], votes.dtype))
    for round_ in range(1, iterations + 1):
        weights = assignment * child_activation[..., None]
        mass = weights.sum(-2)
        shares = weights / (mass[..., None, :] + base.TINY)
        mean = weighted_sum(shares, votes)
        variance = jnp.maximum(weighted_variance(shares, votes, mean), variance_floor)
        log_volume = 0.5 * jnp.log(variance).sum(-1)
        cost = (votes.shape[-1] * beta_u + log_volume) * mass
        score = sharpness * 0.01 * (1 - 0.95**round_) * (beta_a - cost)
        logit = nn.log_sigmoid(score)
        if round_ < iterations:
            distance = squared_distance(votes, 0.5 / variance, mean)
            assignment = coupled(nn.softmax((logit - log_volume)[..., None, :] - distance))
    return base.Routed(mean, logit, nn.sigmoid(score), assignment)


class EMRouter(base.Router):
    """Learns β_a and β_u for each parent type.

    Attributes:
        iterations: The paper has 3. On our heads the third round works on nearly hard assignments,
            and one seed in three then ends far behind the others.
    """

    loss: ClassVar[str] = "spread"
    gives: ClassVar[str] = "activation"
    iterations: int = 2
    sharpness: float = 1.0
    variance_floor: float = 1e-4

    @nn.compact
    def __call__(self, votes: base.Votes, children: base.Children, train: bool) -> base.Routed:
        beta_a = self.per_parent("beta_a", nn.initializers.zeros, children)
        beta_u = self.per_parent("beta_u", nn.initializers.zeros, children)
        options = (self.iterations, self.sharpness, self.variance_floor)
        return em_routing(votes, children.activation, beta_a, beta_u, *options)
