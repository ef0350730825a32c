"""Twins of `ops/contractions.py`. The weighted sum and the agreement are each other's gradient."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from widecaps_jax._fast import native
from widecaps_jax._fast.derivatives import Arrays, accelerated
from widecaps_jax.ops import contractions


def _product(x: Array, weights: Array) -> Array:
    return native.call("grouped_product", [x, weights], [(*x.shape[:2], weights.shape[2])])[0]


def grouped_outer(x: Array, y: Array) -> Array:
    """Σ x yᵀ over the rows, for each group."""
    return native.call("grouped_outer", [x, y], [(*x.shape[1:], y.shape[2])])[0]


def _product_gradient(inputs: Arrays, _: Array, dy: Array, __: Any) -> Arrays:
    x, weights = inputs
    return _product(dy, weights.mT), grouped_outer(x, dy)


def grouped_product(plain: Callable, kernels: str, x: Array, weights: Array) -> Array | None:
    if not native.serves(kernels, x, weights) or x.shape[-2:] != weights.shape[:2]:
        return None
    y = accelerated(plain, _product, _product_gradient)(native.rows(x, 2), weights)
    return y.reshape(*x.shape[:-1], weights.shape[-1])


def pose_product(_: Any, kernels: str, poses: Array, weights: Array) -> Array | None:
    """As block-diagonal matrices: more arithmetic, but no transposes and whole vectors."""
    if not native.serves(kernels, poses, weights):
        return None
    *leading, rows, inner = poses.shape
    children, parents, _, columns = weights.shape
    blocks = jnp.einsum("xa,ijyz->ixyjaz", jnp.eye(rows, dtype=weights.dtype), weights)
    flat, blocks = poses.reshape(*leading, rows * inner), blocks.reshape(children, rows * inner, -1)
    return contractions.grouped_product(flat, blocks).reshape(*leading, parents, rows * columns)


def _per_parent(votes: Array) -> tuple[int, ...]:
    return (*votes.shape[:-3], *votes.shape[-2:])


def _sum(weights: Array, votes: Array, centre: Array | None = None) -> Array:
    inputs = [weights, native.rows(votes, 3), centre]
    return native.call("weighted_sum", inputs, [_per_parent(votes)])[0]


def _dot(votes: Array, poses: Array, centre: Array | None = None) -> Array:
    return native.call("agreement", [poses, native.rows(votes, 3), centre], [votes.shape[:-1]])[0]


def _gradients(weights: Array, poses: Array, votes: Array, centre: Array | None = None) -> Arrays:
    """Of Σ w · p · v, or of Σ w · p · (v − centre)², for the votes and the centre."""
    outer = weights[..., None] * poses[..., None, :, :]
    if centre is None:
        return [outer]
    offsets = _sum(weights, votes) - centre * weights.sum(-2)[..., None]
    return [2 * outer * (votes - centre[..., None, :, :]), -2 * poses * offsets]


def _sum_gradient(inputs: Arrays, _: Array, d: Array, __: Any) -> Arrays:
    weights, votes, *centre = inputs
    return [_dot(votes, d, *centre), *_gradients(weights, d, votes, *centre)]


def _dot_gradient(inputs: Arrays, _: Array, d: Array, __: Any) -> Arrays:
    votes, poses, *centre = inputs
    dvotes, *dcentre = _gradients(d, poses, votes, *centre)
    return [dvotes, _sum(d, votes, *centre), *dcentre]


def _fit(kernels: str, votes: Array, *per_parent: Array) -> bool:
    """The kernels do not broadcast."""
    same = all(jnp.shape(x) == _per_parent(votes) for x in per_parent)
    return same and votes.ndim > 2 and native.serves(kernels, votes, *per_parent)


def weighted_sum(
    plain: Callable, kernels: str, weights: Array, votes: Array, *centre: Array
) -> Any:
    if (
        _fit(kernels, votes, *centre)
        and native.serves(kernels, weights)
        and weights.shape == votes.shape[:-1]
    ):
        return accelerated(plain, _sum, _sum_gradient)(weights, votes, *centre)
    return None


def agreement(plain: Callable, kernels: str, votes: Array, poses: Array, *centre: Array) -> Any:
    if _fit(kernels, votes, poses, *centre):
        return accelerated(plain, _dot, _dot_gradient)(votes, poses, *centre)
    return None
