"""Factorization-machine routing: agreement between all pairs of votes, in one pass."""

import functools

import jax
import jax.numpy as jnp

from widecaps_jax import ops
from widecaps_jax.ops.contractions import agreement
from widecaps_jax.ops.votes import unit_sums
from widecaps_jax.routing.base import Routed, Votes, checked

_LARGEST_EXPONENT = 30.0  # exp(b) overflows from 90 agreeing children.


@functools.partial(jax.jit, static_argnames="raw_pose")
def fm_routing(votes: Votes, raw_pose: bool = False) -> Routed:
    """Modified FM routing: Algorithm 1 of WideCaps (arXiv 2108.03627).

        u[i,j] = v[i,j] / ‖v[i,j]‖
        H[j]   = ((Σ_i u[i,j])² − Σ_i u[i,j]²) / 2n   =   Σ_{i<k} u[i,j] ⊙ u[k,j] / n

    The pose is H / ‖H‖, or H itself with `raw_pose`. The logit is Σ_d H[j,d], which lies in
    [−1/2, (n − 1)/2], and the activation is its softmax. The coupling is each child's share of the
    logit, u[i,j] · Σ_{k≠i} u[k,j] / 2n.
    """
    votes = checked(votes)
    twice_n = 2 * votes.shape[-3]
    total, squares = unit_sums(votes)
    pairs = (jnp.square(total) - squares) / twice_n
    u = ops.normalize(votes)
    coupling = (agreement(u, total) - jnp.square(u).sum(-1)) / twice_n
    return Routed.from_logit(pairs if raw_pose else ops.normalize(pairs), pairs.sum(-1), coupling)


@functools.partial(jax.jit, static_argnames="raw_pose")
def fm_original_routing(votes: Votes, raw_pose: bool = False) -> Routed:
    """FM routing as Zhao et al. (arXiv 2004.00272) coded it: H is divided by n instead of 2n, and
    the activation is exp(logit), clamped.
    """
    pose, logit, _, coupling = fm_routing(votes, raw_pose)
    activation = jnp.exp(jnp.minimum(2 * logit, _LARGEST_EXPONENT))
    return Routed(2 * pose if raw_pose else pose, 2 * logit, activation, 2 * coupling)
