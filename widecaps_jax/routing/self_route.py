"""Self-routing (Hahn, Pyeon and Kim 2019)."""

from typing import ClassVar

import chex
import flax.linen as nn
import jax

from widecaps_jax.ops import at_least_float32, grouped_product, weighted_sum
from widecaps_jax.routing import base
from widecaps_jax.routing.couplings import coupled


@jax.jit
def self_routing(
    votes: base.Votes, child_activation: base.PerChild, route_logits: base.PerPair
) -> base.Routed:
    """Each child chooses its parents alone: c = softmax(route_logits) over parents.

    pose = Σ_i c·a·v / Σ_i c·a, and activation = Σ_i c·a / Σ_i a.
    """
    votes = base.checked(votes)
    chex.assert_shape(child_activation, votes.shape[:-2])
    chex.assert_shape(route_logits, votes.shape[:-1])
    coupling = coupled(nn.softmax(at_least_float32(route_logits)))
    weights = coupling * child_activation[..., None]
    mass = weights.sum(-2)
    pose = weighted_sum(weights, votes) / (mass[..., None] + base.TINY)
    activation = mass / (mass.sum(-1, keepdims=True) + base.TINY)
    return base.Routed.from_activation(pose, activation, coupling)


class SelfRouter(base.Router):
    """Learns a linear map from each child's pose to its route logits.

    Attributes:
        zero_start: The map starts at zero, as its authors' does. Otherwise it starts at random, and
            is multiplied by the pose's size: from squashed poses, confident logits grow slowly.
    """

    loss: ClassVar[str] = "negative_log"
    gives: ClassVar[str] = "activation"
    logit_reads_votes: ClassVar[bool] = False
    zero_start: bool = False

    @nn.compact
    def __call__(self, votes: base.Votes, children: base.Children, train: bool) -> base.Routed:
        dim = children.pose.shape[-1]
        start = nn.initializers.zeros if self.zero_start else nn.initializers.normal(0.1)
        weights = self.per_pair("weights", start, children, dim) * (1 if self.zero_start else dim)
        bias = self.per_pair("bias", nn.initializers.zeros, children)
        logits = grouped_product(children.pose, weights) + bias
        return self_routing(votes, children.activation, logits)
