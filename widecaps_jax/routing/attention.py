"""Self-attention routing (Efficient-CapsNet; Mazzia, Salvetti and Chiaberge 2021)."""

import math
from typing import ClassVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax import ops
from widecaps_jax.ops.contractions import agreement, weighted_sum
from widecaps_jax.routing import base
from widecaps_jax.routing.couplings import coupled


@jax.jit
def attention_routing(votes: base.Votes, bias: Float[Array, "children parents"]) -> base.Routed:
    """c = softmax(v[i,j] · Σ_k v[k,j] / √D) over parents, and s = Σ_i (c + bias)·v.

    The pose is (1 − exp(−‖s‖)) · s / ‖s‖, and the activation is its length.
    """
    votes = base.checked(votes)
    chex.assert_shape(bias, votes.shape[-3:-1])
    coupling = coupled(nn.softmax(agreement(votes, votes.sum(-3) / math.sqrt(votes.shape[-1]))))
    total = weighted_sum(coupling + bias, votes)
    activation = -jnp.expm1(-ops.length(total))
    pose = activation[..., None] * ops.normalize(total)
    return base.Routed.from_activation(pose, activation, coupling)


class AttentionRouter(base.Router):
    """Learns the bias."""

    loss: ClassVar[str] = "margin"
    gives: ClassVar[str] = "activation"
    scale_votes: ClassVar[bool] = True

    @nn.compact
    def __call__(self, votes: base.Votes, children: base.Children, train: bool) -> base.Routed:
        bias = self.per_pair("bias", nn.initializers.zeros, children)
        return attention_routing(votes, bias)
