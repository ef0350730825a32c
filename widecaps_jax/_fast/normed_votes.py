"""The twin of `normed_pose_product`, which writes the votes once and reads their gradient once.

Votes are linear in the poses. So their statistics follow from the poses' second moments, and the
norm folds into the weights, even in training.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from widecaps_jax._fast import native, votes
from widecaps_jax._fast.derivatives import Arrays, accelerated
from widecaps_jax.ops import grouped_product

# `[k, row, column, inner]`: 1 where rolling a pose's rows by k brings `inner` to `column`.
_ROLLS = np.stack([np.tile(np.roll(np.eye(4, dtype="f4"), k, 1), (4, 1, 1)) for k in range(4)])


def _terms(x: Array) -> Array:
    """`[..., 5, 16]`: the four rolls of a flat 4×4 pose, and ones."""
    square = x.reshape(*x.shape[:-1], 4, 4)
    rolled = [jnp.roll(square, -k, -1).reshape(x.shape) for k in range(4)]
    return jnp.stack([*rolled, jnp.ones_like(x)], -2)


def _votes(x: Array, weights: Array) -> Array:
    return native.call("matrix_votes", [x, weights], [(*x.shape[:2], weights.shape[1], 16)])[0]


def _gradients(x: Array, weights: Array | None, d: Array) -> Arrays:
    shape = (min(max(len(x) // 128, 1), 16), *d.shape[1:3], 5, 16)
    dx = None if weights is None else x
    dx, shares = native.call("matrix_votes_gradient", [x, weights, d], [dx, shape])
    return dx, shares.sum(0)


def _products_gradient(inputs: Arrays, _: Array, d: Array, __: Any) -> Arrays:
    square = d.reshape(-1, 5, 4, 4)
    mirrored = [jnp.roll(square[:, -k % 4], -k, -1) for k in range(4)]
    weights = square + jnp.stack([*mirrored, jnp.zeros_like(square[:, 4])], 1)
    return [_votes(inputs[0], weights.reshape(-1, 1, 5, 16))[:, :, 0]]


_matrix_votes = accelerated(
    lambda x, weights: jnp.einsum("nikd,ijkd->nijd", _terms(x), weights),
    _votes,
    lambda inputs, _, d, __: _gradients(inputs[0], inputs[1], d),
)
_matrix_products = accelerated(
    lambda x: jnp.einsum("nikd,nid->ikd", _terms(x), x),
    lambda x: _gradients(x, None, x[:, :, None])[1][:, 0],
    _products_gradient,
)
_vector_products = accelerated(
    lambda x: jnp.einsum("nia,nib->iab", x, x),
    lambda x: votes.grouped_outer(x, x),
    lambda inputs, _, d, __: [grouped_product(inputs[0], d + d.mT)],
)


def _moments(products: Array, sums: Array, weights: Array, count: int) -> Array:
    """E[v] and E[v²], from Σ p pᵀ and Σ p of each row p of each child's pose."""
    first = jnp.einsum("ixa,ijaz->xz", sums, weights)
    second = jnp.einsum("ixab,iabz->xz", products, jnp.einsum("ijaz,ijbz->iabz", weights, weights))
    return jnp.stack([first, second]).reshape(2, -1) / (count * weights.shape[0] * weights.shape[1])


def _of_matrices(x: Array, weights: Array, norm: Callable, train: bool) -> Array:
    moments = None
    if train:
        totals = _matrix_products(x).reshape(-1, 5, 4, 4)
        products = jnp.einsum("ikxa,kxab->ixab", totals[:, :4], _ROLLS)
        moments = _moments(products, totals[:, 4], weights, len(x))
    scale, shift = norm(moments)
    rolled = jnp.einsum("ijaz,kxza->ijkxz", weights, _ROLLS).reshape(*weights.shape[:2], 4, 16)
    shift = jnp.broadcast_to(shift, (*weights.shape[:2], 1, 16))
    return _matrix_votes(x, jnp.concatenate([rolled * scale, shift], 2))


def _of_vectors(x: Array, weights: Array, norm: Callable, train: bool) -> Array:
    children, parents, inner, columns = weights.shape
    x, moments = jnp.pad(x, [(0, 0), (0, 0), (0, 1)], constant_values=1), None  # For the shift.
    if train:
        totals = _vector_products(x)[:, None, :, :inner]
        moments = _moments(totals[:, :, :inner], totals[:, :, inner], weights, len(x))
    scale, shift = norm(moments)
    shift = jnp.broadcast_to(shift, (children, parents, 1, columns))
    weights = jnp.concatenate([weights * scale, shift], 2).swapaxes(1, 2)
    return grouped_product(x, weights.reshape(children, inner + 1, parents * columns))


def normed_pose_product(
    __: Callable, kernels: str, poses: Array, weights: Array, norm: Callable, train: bool
) -> Array | None:
    *leading, rows, inner = poses.shape
    _, parents, _, columns = weights.shape
    form = (
        _of_matrices if (rows, inner, columns) == (4, 4, 4) else _of_vectors if rows == 1 else None
    )
    if not (form and poses.size and native.serves(kernels, poses, weights)):
        return None
    x = native.rows(poses.reshape(*leading, rows * inner), 2)
    return form(x, weights, norm, train).reshape(*leading, parents, rows * columns)
