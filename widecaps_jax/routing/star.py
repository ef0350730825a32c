"""Straight-through attentive routing (STAR-Caps; Ahmed and Torresani, NeurIPS 2019).

The routing rule is the one in the paper's supplement. The inside of the attention estimator and of
the router are our reconstruction.
"""

import math
from typing import ClassVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax import errors
from widecaps_jax.ops.contractions import weighted_sum
from widecaps_jax.ops.grid import GridConv
from widecaps_jax.ops.votes import attention_sums, grouped_product
from widecaps_jax.routing import base

_BOTTLENECK = 4  # Channels inside an estimator, and hidden units of a router.
_OPEN = 3.0  # A gate's initial logit: open 95% of the time under the noise.


def straight_through_gate(logits: Array, key: Array | None = None) -> Array:
    """Exactly 1 where the logit, plus Gumbel noise if there is a key, is above 0, and else 0.

    Its gradient is the sigmoid's.
    """
    if key is not None:
        logits += jax.random.logistic(key, logits.shape)  # The difference of two Gumbel draws.
    soft = nn.sigmoid(logits)
    return (logits > 0) + (soft - jax.lax.stop_gradient(soft))


def _parents(weighted_votes: base.Poses, weights: base.Poses, gates: base.PerPair) -> base.Routed:
    """A parent whose gates are all shut has pose zero."""
    any_open = weights > base.TINY
    pose = jnp.where(any_open, weighted_votes / jnp.where(any_open, weights, 1), 0)
    return base.Routed.from_activation(pose, nn.sigmoid(pose).mean(-1), gates)


@jax.jit
def straight_through_routing(
    votes: base.Votes, attention: base.Votes, gate_logits: base.PerPair, key: Array | None = None
) -> base.Routed:
    """P[j] = Σ_i δ[i,j] · V[i] ⊙ A[i,j] / Σ_i δ[i,j] · A[i,j], with binary gates δ.

    The votes' parent axis may have size 1, and the attention is positive. The activation is the
    mean of sigmoid(P), and the coupling is δ.
    """
    votes, attention = base.checked(votes), base.checked(attention)
    chex.assert_shape(votes, (*attention.shape[:-2], {1, attention.shape[-2]}, attention.shape[-1]))
    chex.assert_shape(gate_logits, attention.shape[:-1])
    gates = straight_through_gate(gate_logits.astype(jnp.float32), key)
    return _parents(weighted_sum(gates, attention * votes), weighted_sum(gates, attention), gates)


Pairs = Float[Array, "batch pairs features"]  # Features are window positions × the pose's numbers.


class AttentionEstimators(nn.Module):
    """One small network for each pair of child type and parent type, all run at once.

    The window's positions are the channels of an image as large as the pose matrix. The
    attention is the sigmoid of the result, which keeps the rule's division safe.
    """

    side: int
    positions: int

    @nn.compact
    def __call__(
        self, votes: Float[Array, "batch groups features"], pairs: int, train: bool
    ) -> Pairs:
        x = GridConv(pairs, self.side, _BOTTLENECK, 1, True, name="reduce")(votes, train)
        x = GridConv(pairs, self.side, _BOTTLENECK, 3, True, name="mix")(x, train)
        return GridConv(pairs, self.side, self.positions, 1, name="expand")(x, train)


class GateLogits(nn.Module):
    """Two dense layers for each pair, from the mean attention at each window position."""

    @nn.compact
    def __call__(self, x: Float[Array, "batch pairs positions"]) -> Float[Array, "batch pairs"]:
        pairs, positions = x.shape[1:]
        shape = (pairs, positions, _BOTTLENECK)
        first = self.param("first", nn.initializers.normal(positions**-0.5), shape)
        first_bias = self.param("first_bias", nn.initializers.zeros, (pairs, _BOTTLENECK))
        last = self.param("last", nn.initializers.normal(0.1), (pairs, _BOTTLENECK))
        last_bias = self.param("last_bias", nn.initializers.constant(_OPEN), (pairs,))
        hidden = nn.leaky_relu(grouped_product(x, first) + first_bias)
        return jnp.sum(hidden * last, -1) + last_bias


class StarRouter(base.Router):
    """The options are the supplement's ablations.

    Attributes:
        router: False leaves every gate open.
        separate_weights: A vote weight for each child and parent, not one for each child.
        attention: False weighs all votes alike; the gates then read the votes themselves.
    """

    loss: ClassVar[str] = "spread"
    router: bool = True
    separate_weights: bool = False
    attention: bool = True

    @property
    def vote_per_parent(self) -> bool:
        return self.separate_weights

    @nn.compact
    def __call__(self, votes: base.Votes, children: base.Children, train: bool) -> base.Routed:
        *leading, _, voted_for, dim = votes.shape
        types, positions, parents = children.types, children.positions, children.parents
        if (side := math.isqrt(dim)) ** 2 != dim:
            raise errors.UserError(
                f"The router 'star' needs a square pose, and model.capsule_dim={dim} is no square."
            )
        batch, pairs = math.prod(leading), types * parents
        votes = base.checked(votes).reshape(batch, positions, types, voted_for, dim)
        votes = votes.transpose(0, 2, 3, 1, 4)  # [batch, types, parents or 1, positions, dim]
        shape = (batch, types, parents, positions, dim)

        if self.attention:
            estimators = AttentionEstimators(side, positions, name="estimators")
            scores = estimators(
                votes.reshape(batch, types * voted_for, positions * dim), pairs, train
            )
            weighted, weights, evidence = attention_sums(scores.reshape(shape), votes)
        else:
            votes = jnp.broadcast_to(votes, shape)
            weighted, evidence = votes.sum(-2), votes.sum(-1)
            weights = jnp.full_like(weighted, positions)
        gates = jnp.ones(shape[:3])
        if self.router:
            logits = GateLogits(name="gates")(evidence.reshape(batch, pairs, positions) / dim)
            key = self.make_rng("routing") if train else None
            gates = straight_through_gate(logits, key).reshape(shape[:3])
        self.sow("diagnostics", "open_gates", gates.mean())

        # `straight_through_routing`, with each window summed first: its positions share one gate.
        sums = weighted_sum(gates, weighted), weighted_sum(gates, weights)
        routed = _parents(*sums, jnp.tile(gates, (1, positions, 1)))
        return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), routed)
