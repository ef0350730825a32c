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

from widecaps_jax import errors, ops
from widecaps_jax.ops.contractions import window_sums
from widecaps_jax.ops.grid import Images, normed_grid_conv
from widecaps_jax.ops.norm import BatchNorm
from widecaps_jax.routing import base

_BOTTLENECK = 4  # Channels inside an estimator, and hidden units of a router.
_LEAK = 0.01
_OPEN = 3.0  # A gate's initial logit: open 95% of the time under the noise.


def straight_through_gate(logits: Array, key: Array | None = None) -> Array:
    """Exactly 1 where the logit, plus Gumbel noise if there is a key, is above 0, and else 0.

    Its gradient is the sigmoid's.
    """
    if key is not None:
        logits += jax.random.logistic(key, logits.shape)  # The difference of two Gumbel draws.
    soft = nn.sigmoid(logits)
    return (logits > 0) + (soft - jax.lax.stop_gradient(soft))


@jax.jit
def straight_through_routing(
    votes: base.Votes, attention: base.Votes, gate_logits: base.PerPair, key: Array | None = None
) -> base.Routed:
    """STAR-Caps' rule, with binary gates δ and positive attention A.

        P[j] = Σ_i δ[i,j] · V[i] ⊙ A[i,j] / Σ_i δ[i,j] · A[i,j]

    The activation is the mean of sigmoid(P), and the coupling is δ. A parent whose gates are all
    shut has pose zero.

    Args:
        votes: V, `[..., children, parents or 1, dim]`. Where one gate serves a child's whole
            window, V and A have an axis of positions before `dim`, which the sums also run over.
        attention: A, `[..., children, parents, dim]`.
        gate_logits: `[..., children, parents]`.
        key: For the gates' noise, in training.
    """
    v, a = base.checked(votes), base.checked(attention)
    if a.ndim == gate_logits.ndim + 1:
        v, a = v[..., None, :], a[..., None, :]
    chex.assert_shape(gate_logits, a.shape[:-2])
    chex.assert_shape(v, (*a.shape[:-3], {1, a.shape[-3]}, *a.shape[-2:]))
    delta = straight_through_gate(ops.at_least_float32(gate_logits), key)
    attended_votes, total_attention = window_sums(a, v)
    numerator = ops.weighted_sum(delta, attended_votes)
    denominator = ops.weighted_sum(delta, total_attention)
    any_open = denominator > base.TINY
    pose = jnp.where(any_open, numerator / jnp.where(any_open, denominator, 1), 0)
    return base.Routed.from_activation(pose, nn.sigmoid(pose).mean(-1), delta)


class GridConv(nn.Module):
    """`count` convolutions with batch norm, each with weights of its own."""

    count: int
    features: int
    size: int

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Images:
        shape = (self.count, self.size**2, x.shape[2], self.features)
        init = nn.initializers.normal((2 / (shape[1] * shape[2])) ** 0.5)
        norm = BatchNorm((self.count, self.features), name="norm")
        return normed_grid_conv(x, self.param("kernels", init, shape), norm, train)


class AttentionEstimators(nn.Module):
    """One small network for each pair of child type and parent type, all run at once.

    The window's positions are the channels of an image as large as the pose matrix. The
    attention is the sigmoid of the result, which keeps the rule's division safe.
    """

    pairs: int

    @nn.compact
    def __call__(self, votes: Images, train: bool) -> Images:
        x = ops.relu(GridConv(self.pairs, _BOTTLENECK, 1, name="reduce")(votes, train), _LEAK)
        x = ops.relu(GridConv(self.pairs, _BOTTLENECK, 3, name="mix")(x, train), _LEAK)
        return nn.sigmoid(GridConv(self.pairs, votes.shape[2], 1, name="expand")(x, train))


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
        hidden = nn.leaky_relu(ops.grouped_product(x, first) + first_bias)
        return jnp.sum(hidden * last, -1) + last_bias


class StarRouter(base.Router):
    """The options are the supplement's ablations.

    Attributes:
        router: False leaves every gate open.
        separate_weights: A vote weight for each child and parent, not one for each child.
        attention: False weighs all votes alike; the gates then read the votes themselves.
    """

    loss: ClassVar[str] = "spread"
    gives: ClassVar[str] = "activation"
    coupling_means: ClassVar[str] = "open gates"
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
        if math.isqrt(dim) ** 2 != dim:
            raise errors.UserError(
                f"The router 'star' needs a square pose, and model.capsule_dim={dim} is no square."
            )
        if symmetry := children.orbits.group.name:
            raise errors.UserError(
                f"The router 'star' cannot keep the symmetry {symmetry}: its estimators have their "
                "own weights for each position of a window, and convolve over the pose, whose rows "
                "a turn permutes. Choose another model.routing, or leave model.symmetry unset."
            )
        batch, pairs = math.prod(leading), types * parents
        votes = base.checked(votes).reshape(batch, positions, types, voted_for, dim)
        votes = votes.transpose(0, 2, 3, 1, 4)  # [batch, types, parents or 1, positions, dim]
        shape = (batch, types, parents, positions, dim)

        if self.attention:
            images = votes.reshape(batch, types * voted_for, positions, dim)
            attention = AttentionEstimators(pairs, name="estimators")(images, train).reshape(shape)
            evidence = attention.mean(-1)
        else:
            attention = jnp.ones(shape, votes.dtype)
            evidence = jnp.broadcast_to(votes.mean(-1), shape[:-1])
        if self.router:
            logits = GateLogits(name="gates")(evidence.reshape(batch, pairs, positions))
            logits, key = logits.reshape(shape[:3]), self.make_rng("routing") if train else None
        else:
            logits, key = jnp.ones(shape[:3], votes.dtype), None

        routed = straight_through_routing(votes, attention, logits, key)
        self.sow("diagnostics", "open_gates", routed.coupling.mean())
        routed = routed._replace(coupling=jnp.tile(routed.coupling, (1, positions, 1)))
        return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), routed)
