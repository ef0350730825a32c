"""Dynamic routing (Sabour, Frosst and Hinton 2017), and its first round as a control."""

import functools
from typing import ClassVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from widecaps_jax import ops
from widecaps_jax.routing.base import Children, Routed, Router, Votes, checked, declares
from widecaps_jax.routing.couplings import coupled


def _rounds(
    votes: Votes,
    iterations: int,
    sharpness: float = 1,
    bias: jax.Array | float = 0,
    leaky: bool = False,
    cosine: bool = False,
) -> Routed:
    chex.assert_scalar_positive(iterations)
    votes = checked(votes)
    b = jnp.zeros(votes.shape[-2], votes.dtype)  # At first the same for every child.
    for _ in range(iterations):
        c = jax.nn.softmax(jnp.insert(b, 0, 0, -1))[..., 1:] if leaky else jax.nn.softmax(b)
        c = coupled(jnp.broadcast_to(c, votes.shape[:-1]), 1 / (votes.shape[-2] + leaky))
        s = ops.weighted_sum(c, votes)
        v = ops.squash(s + bias)
        if cosine:
            b += ops.agreement(votes, ops.normalize(v)) / ops.length(votes)
        else:
            b += ops.agreement(votes, sharpness * v)
    return Routed.from_activation(v, ops.length(v), c)


@declares(loss="margin", gives="activation", scale_votes=True)
@functools.partial(jax.jit, static_argnames=("iterations", "sharpness"))
def dynamic_routing(votes: Votes, iterations: int = 3, sharpness: float = 1.0) -> Routed:
    """Procedure 1 of Sabour et al. (arXiv 1710.09829). From b = 0, it repeats:

        c[i]   = softmax(b[i])                  over the parents
        v[j]   = squash(Σ_i c[i,j] · û[i,j])    where û are the votes
        b[i,j] = b[i,j] + û[i,j] · v[j]

    The pose is v, and the activation is ‖v‖. Gradients flow through every round. `sharpness` is
    not in the paper: it multiplies what is added to b, which short votes leave near 0.
    """
    return _rounds(votes, iterations, sharpness)


@declares(loss="margin", gives="activation", scale_votes=True)
@jax.jit
def uniform_routing(votes: Votes) -> Routed:
    """No routing at all: every child gives each of J parents 1/J of its vote."""
    return dynamic_routing(votes, iterations=1)


class CapsNetRouter(Router):
    """Dynamic routing as its authors coded it, with a learned bias before the squash.

    Attributes:
        leaky: The softmax has one more parent, which stands for none of the others.
        cosine: Agreement is the cosine between a vote and its parent, as in 3D-UCaps.
    """

    loss: ClassVar[str] = "margin"
    gives: ClassVar[str] = "activation"
    scale_votes: ClassVar[bool] = True
    iterations: int = 3
    leaky: bool = False
    cosine: bool = False

    @nn.compact
    def __call__(self, votes: Votes, children: Children, train: bool) -> Routed:
        of_parents, of_poses = children.orbits.of_parents, children.orbits.of_poses
        shape = (of_parents.types(children.parents), of_poses.types(votes.shape[-1]))
        bias = of_poses.tile(self.param("bias", nn.initializers.constant(0.1), shape))
        bias = of_parents.tile(bias.T).T
        return _rounds(votes, self.iterations, bias=bias, leaky=self.leaky, cosine=self.cosine)
