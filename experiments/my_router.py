"""Two routers of one's own, as docs/routing.md walks through them.

widecaps check-routing experiments/my_router.py:route
widecaps --config=quickstart --config.model.routing=experiments/my_router.py:route
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from widecaps_jax import ops, routing


def route(
    votes: jax.Array, sharpness: float | jax.Array = 4.0, mask: jax.Array | None = None
) -> routing.Routed:
    """Each child backs the parents whose mean vote points the way that its own does."""
    votes = votes.astype(jnp.float32)  # [..., children, parents, dim]
    consensus = ops.normalize(votes.mean(-3, keepdims=True))
    coupling = nn.softmax(sharpness * jnp.sum(ops.normalize(votes) * consensus, -1))
    coupling = routing.coupled(coupling)  # So that its control can hold them equal.
    pose = jnp.sum(coupling[..., None] * votes, -3) / routing.count_children(votes, mask) ** 0.5
    return routing.Routed.from_logit(pose, ops.length(pose), coupling)


class Tempered(routing.Router):
    """The same, with a learned sharpness for each parent."""

    @nn.compact
    def __call__(self, votes: jax.Array, children: routing.Children, train: bool) -> routing.Routed:
        sharpness = self.param("sharpness", nn.initializers.constant(4.0), (children.parents,))
        return route(votes, sharpness, children.mask)
