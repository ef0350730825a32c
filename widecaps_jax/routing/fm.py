"""Factorization-machine routing: agreement between all pairs of votes, in one pass."""

import functools

import jax
import jax.numpy as jnp

from widecaps_jax import ops
from widecaps_jax.ops.contractions import agreement, squared_lengths, weighted_squares, weighted_sum
from widecaps_jax.ops.vectors import EPSILON
from widecaps_jax.routing.base import SHARES, Mask, Routed, Votes, checked, count_children, declares

_LARGEST_EXPONENT = 30.0  # exp(b) overflows from 90 agreeing children.


@declares(coupling_means=SHARES, largest_lead=lambda children: children / 2)
@functools.partial(jax.jit, static_argnames="raw_pose")
def fm_routing(votes: Votes, raw_pose: bool = False, mask: Mask | None = None) -> Routed:
    """Modified FM routing: Algorithm 1 of WideCaps (arXiv 2108.03627).

        u[i,j] = v[i,j] / ‖v[i,j]‖
        H[j]   = ((Σ_i u[i,j])² − Σ_i u[i,j]²) / 2n   =   Σ_{i<k} u[i,j] ⊙ u[k,j] / n

    The pose is H / ‖H‖, or H itself with `raw_pose`. The logit is `Σ_d H[j,d]`, which lies between
    −1/2 and (n − 1)/2, and the activation is its softmax. The coupling is each child's share of the
    logit, `u[i,j] · Σ_{k≠i} u[k,j] / 2n`. With a `mask`, n counts the children that are present.
    """
    votes = checked(votes, mask)
    n, squared = count_children(votes, mask), squared_lengths(votes)
    # u = scale · v. Weighting the sums, and never forming u, is several times faster on a CPU.
    scale = jax.lax.rsqrt(squared + EPSILON)
    total = weighted_sum(scale, votes)  # Σ_i u
    squares = weighted_squares(scale**2, votes)  # Σ_i u²
    h = (jnp.square(total) - squares) / (2 * n)
    shares = (scale * agreement(votes, total) - scale**2 * squared) / (2 * n)
    return Routed.from_logit(h if raw_pose else ops.normalize(h), h.sum(-1), shares)


@declares(coupling_means=SHARES, largest_lead=lambda children: children)
@functools.partial(jax.jit, static_argnames="raw_pose")
def fm_original_routing(votes: Votes, raw_pose: bool = False, mask: Mask | None = None) -> Routed:
    """FM routing as Zhao et al. (arXiv 2004.00272) coded it: H is divided by n instead of 2n.

    Their logit goes straight to the cross-entropy. The activation here is exp(logit), clamped,
    which is the WideCaps paper's account of it, and which no default loss reads.
    """
    pose, logit, _, shares = fm_routing(votes, raw_pose, mask)
    activation = jnp.exp(jnp.minimum(2 * logit, _LARGEST_EXPONENT))
    return Routed(2 * pose if raw_pose else pose, 2 * logit, activation, 2 * shares)
