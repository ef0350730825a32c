"""Dynamic routing (Sabour, Frosst and Hinton 2017), and its first round as a control."""

import functools

import chex
import jax
import jax.numpy as jnp

from widecaps_jax import ops
from widecaps_jax.ops.contractions import agreement, weighted_sum
from widecaps_jax.routing.base import Routed, Votes, checked


@functools.partial(jax.jit, static_argnames="iterations")
def dynamic_routing(votes: Votes, iterations: int = 3) -> Routed:
    """From b = 0, repeats: c = softmax(b) over parents; s = squash(Σ_i c·v); b += v·s.

    The activation is ‖s‖. Gradients flow through every round.
    """
    chex.assert_scalar_positive(iterations)
    votes = checked(votes)
    parents = votes.shape[-2]
    coupling = jnp.full(votes.shape[:-1], 1 / parents)
    pose = poses_so_far = ops.squash(votes.sum(-3) / parents)
    for _ in range(iterations - 1):
        coupling = jax.nn.softmax(agreement(votes, poses_so_far))  # b is linear in the poses.
        pose = ops.squash(weighted_sum(coupling, votes))
        poses_so_far += pose
    return Routed.from_activation(pose, ops.length(pose), coupling)


@jax.jit
def uniform_routing(votes: Votes) -> Routed:
    """No routing at all: every child gives each of J parents 1/J of its vote."""
    return dynamic_routing(votes, iterations=1)


dynamic_routing.loss = uniform_routing.loss = "margin"  # type: ignore[attr-defined]
