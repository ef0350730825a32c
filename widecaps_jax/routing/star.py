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
from widecaps_jax.ops import grid
from widecaps_jax.ops.maps import reshaped
from widecaps_jax.ops.norm import BatchNorm
from widecaps_jax.routing import base
from widecaps_jax.routing.couplings import coupled

_OPEN = 3.0  # A gate's initial logit: open 95% of the time under the noise.


def straight_through_gate(logits: Array, key: Array | None = None) -> Array:
    """Exactly 1 where the logit, plus Gumbel noise if there is a key, is above 0, and else 0.

    Its gradient is the sigmoid's.
    """
    if key is not None:
        logits += jax.random.logistic(key, logits.shape)  # The difference of two Gumbel draws.
    soft = nn.sigmoid(logits)
    return (logits > 0) + (soft - jax.lax.stop_gradient(soft))


def _parents(pose: base.Poses, gates: base.PerPair | None) -> base.Routed:
    return base.Routed.from_activation(pose, nn.sigmoid(pose).mean(-1), gates)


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
    *leading, parents = gate_logits.shape
    chex.assert_shape(a, (*leading, parents, ...))
    chex.assert_shape(v, (*leading, {1, parents}, *a.shape[gate_logits.ndim :]))
    window = tuple(range(gate_logits.ndim, a.ndim - 1))
    delta = coupled(straight_through_gate(ops.at_least_float32(gate_logits), key), 1)
    numerator = ops.weighted_sum(delta, jnp.sum(v * a, window))
    denominator = ops.weighted_sum(delta, jnp.sum(a, window))
    any_open = denominator > base.TINY
    pose = jnp.where(any_open, numerator / jnp.where(any_open, denominator, 1), 0)
    return _parents(pose, delta)


class GridConv(nn.Module):
    """`count` convolutions with batch norm, each with weights of its own."""

    count: int
    inputs: int
    outputs: int
    size: int

    @nn.compact
    def __call__(self) -> grid.Layer:
        shape = (self.count, self.size**2, self.inputs, self.outputs)
        init = nn.initializers.normal((2 / (shape[1] * shape[2])) ** 0.5)
        norm = BatchNorm((self.count, self.outputs), name="norm")
        return self.param("kernels", init, shape), norm


class AttentionEstimators(nn.Module):
    """A = T(V): one small network for each pair of child type and parent type, all run at once.

    The window's positions are the channels of an image as large as the pose matrix. The last
    activation is a sigmoid, which keeps the rule's division safe.

    One gate serves a whole window, so the rule needs only the window's total attention and its
    attention-weighted mean vote. Those are returned in the place of A.
    """

    pairs: int
    width: int

    @nn.compact
    def __call__(
        self,
        votes: Float[Array, "batch positions votes dim"],
        train: bool,
        mask: Array | None = None,
    ) -> grid.Pooled:
        positions = votes.shape[1]
        layers = (
            GridConv(self.pairs, positions, self.width, 1, name="reduce")(),
            GridConv(self.pairs, self.width, self.width, 3, name="mix")(),
            GridConv(self.pairs, self.width, positions, 1, name="expand")(),
        )
        activations = (nn.leaky_relu, nn.leaky_relu, nn.sigmoid)
        if mask is None:
            return grid.attention_pool(votes, layers, activations, train)
        return grid.masked_attention_pool(votes, layers, activations, train, mask)


class GateLogits(nn.Module):
    """Two dense layers for each pair, from the mean attention at each window position."""

    units: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch pairs positions"]) -> Float[Array, "batch pairs"]:
        pairs, positions = x.shape[1:]
        shape = (pairs, positions, self.units)
        first = self.param("first", nn.initializers.normal(positions**-0.5), shape)
        first_bias = self.param("first_bias", nn.initializers.zeros, (pairs, self.units))
        last = self.param("last", nn.initializers.normal(0.1), (pairs, self.units))
        last_bias = self.param("last_bias", nn.initializers.constant(_OPEN), (pairs,))
        hidden = nn.leaky_relu(ops.grouped_product(x, first) + first_bias)
        return jnp.sum(hidden * last, -1) + last_bias


class StarRouter(base.Router):
    """The first three options are the supplement's ablations. It leaves the others open.

    Attributes:
        router: False leaves every gate open.
        separate_weights: A vote weight for each child and parent, not one for each child.
        attention: False weighs all votes alike; the gates then read the votes themselves.
        width: Channels inside an estimator.
        gate_units: Hidden units of the network that opens a gate.
        noise: Whether training adds Gumbel noise to the gates.
        offsets: Above 0, the votes' norm has a shift for each position of the window, which starts
            with this deviation. All parents average the same votes, so without it they start alike.
        pose_norm: Batch norm on each number of each parent's pose, before its activation.
        sharpness: Above 0, it gives a logit, which is this multiple of the mean of sigmoid(P).
    """

    coupling_means: ClassVar[str] = "open gates"
    router: bool = True
    separate_weights: bool = False
    attention: bool = True
    width: int = 4
    gate_units: int = 4
    noise: bool = True
    offsets: float = 0.0
    pose_norm: bool = False
    sharpness: float = 0.0

    @property
    def gives(self) -> str:  # type: ignore[override]
        return "logit" if self.sharpness else "activation"

    @property
    def loss(self) -> str:  # type: ignore[override]
        return "cross_entropy" if self.sharpness else "spread"

    @property
    def vote_per_parent(self) -> bool:
        return self.separate_weights

    @nn.nowrap
    def _check(self, children: base.Children, dim: int) -> None:
        if math.isqrt(dim) ** 2 != dim:
            raise errors.UserError(
                f"The router 'star' needs a square pose, and model.capsule_dim={dim} is no square."
            )
        for name, least in {"width": 1, "gate_units": 1, "offsets": 0, "sharpness": 0}.items():
            if not (value := getattr(self, name)) >= least:
                raise errors.UserError(
                    f"The router 'star' needs a {name} of {least} or more, not {value}."
                )
        if symmetry := children.orbits.group.name:
            raise errors.UserError(
                f"The router 'star' cannot keep the symmetry {symmetry}: its estimators have their "
                "own weights for each position of a window, and convolve over the pose, whose rows "
                "a turn permutes. Choose another model.routing, or leave model.symmetry unset."
            )

    @nn.compact
    def __call__(self, votes: base.Votes, children: base.Children, train: bool) -> base.Routed:
        *leading, _, voted_for, dim = votes.shape
        types, positions, parents = children.types, children.positions, children.parents
        self._check(children, dim)
        batch, pairs = math.prod(leading), types * parents
        votes = reshaped(base.checked(votes), (batch, positions, types * voted_for, dim))
        if self.offsets:
            init = nn.initializers.normal(1)
            votes += self.offsets * self.param("vote_bias", init, (positions, 1, dim))
        mask = children.mask
        if mask is not None:
            mask = jnp.repeat(mask.reshape(batch, positions, types), voted_for, 2)
            votes *= mask[..., None]
        if self.attention:
            estimators = AttentionEstimators(pairs, self.width, name="estimators")
            votes, attention, evidence = estimators(votes, train, mask)
        else:
            counted = (
                jnp.ones_like(votes) if mask is None else jnp.ones_like(votes) * mask[..., None]
            )
            votes, counted = votes.swapaxes(1, 2), counted.swapaxes(1, 2)
            evidence = jnp.repeat(votes.mean(3), parents // voted_for, 1)
            votes, attention, _ = grid.pooled(votes, jnp.repeat(counted, parents // voted_for, 1))
        shape = (batch, types, parents, dim)
        if self.router:
            logits = GateLogits(self.gate_units, name="gates")(evidence).reshape(shape[:3])
            key = self.make_rng("routing") if train and self.noise else None
        else:
            logits, key = jnp.ones(shape[:3], votes.dtype), None

        routed = straight_through_routing(
            votes.reshape(shape), attention.reshape(shape), logits, key
        )
        if self.pose_norm:
            moments = jnp.stack([routed.pose, jnp.square(routed.pose)]).mean(1) if train else None
            scale, shift = BatchNorm((parents, dim), name="pose_norm")(moments)
            routed = _parents(routed.pose * scale + shift, routed.coupling)
        if self.sharpness:
            logit = self.sharpness * routed.activation
            routed = base.Routed.from_logit(routed.pose, logit, routed.coupling)
        self.sow("diagnostics", "open_gates", routed.coupling.mean())
        routed = routed._replace(coupling=jnp.tile(routed.coupling, (1, positions, 1)))
        return jax.tree.map(lambda x: reshaped(x, (*leading, *x.shape[1:])), routed)
