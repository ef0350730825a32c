"""The two sums over votes that iterative routing repeats. Each is the other's gradient.

Given a `centre` for each parent, both sum (v − centre)² in the place of v.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax.ops import backend, native

Votes = Float[Array, "*batch children parents dim"]
PerPair = Float[Array, "*batch children parents"]
Poses = Float[Array, "*batch parents dim"]


def _terms(votes: Votes, centre: Poses | None) -> Votes:
    return votes if centre is None else jnp.square(votes - centre[..., None, :, :])


def weighted_sum(weights: PerPair, votes: Votes, centre: Poses | None = None) -> Poses:
    """Σ_i w[i,j] · v[i,j]."""
    if backend.current_kernels(votes.dtype) == "native":
        return _native_weighted_sum(weights, votes, centre)
    return jnp.sum(weights[..., None] * _terms(votes, centre), -3)


def agreement(votes: Votes, poses: Poses, centre: Poses | None = None) -> PerPair:
    """v[i,j] · p[j]."""
    if backend.current_kernels(votes.dtype) == "native":
        return _native_agreement(poses, votes, centre)
    return jnp.sum(_terms(votes, centre) * poses[..., None, :, :], -1)


def _call(kernel: str, other: Array, votes: Array, centre: Any, shape: tuple[int, ...]) -> Array:
    return native.call(kernel, [other, native.rows(votes, 3), centre], [shape])[0]


@jax.custom_vjp
def _native_weighted_sum(weights: Array, votes: Array, centre: Any) -> Array:
    return _call("weighted_sum", weights, votes, centre, (*votes.shape[:-3], *votes.shape[-2:]))


@jax.custom_vjp
def _native_agreement(poses: Array, votes: Array, centre: Any) -> Array:
    return _call("agreement", poses, votes, centre, votes.shape[:-1])


def _gradients(weights: PerPair, poses: Poses, votes: Votes, centre: Any) -> tuple[Array, Any]:
    """Of Σ w · p · term, for the votes and the centre."""
    outer = weights[..., None] * poses[..., None, :, :]
    if centre is None:
        return outer, None
    offsets = _native_weighted_sum(weights, votes, None) - centre * weights.sum(-2)[..., None]
    return 2 * outer * (votes - centre[..., None, :, :]), -2 * poses * offsets


_native_weighted_sum.defvjp(
    lambda *inputs: (_native_weighted_sum(*inputs), inputs),
    lambda inputs, d: (_native_agreement(d, *inputs[1:]), *_gradients(inputs[0], d, *inputs[1:])),
)
_native_agreement.defvjp(
    lambda *inputs: (_native_agreement(*inputs), inputs),
    lambda inputs, d: (_native_weighted_sum(d, *inputs[1:]), *_gradients(d, *inputs)),
)
