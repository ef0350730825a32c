"""The heavy steps of a capsule layer: forming the votes, and summing over them."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax.ops import affine, backend, native, vectors


def grouped_product(
    x: Float[Array, "*batch groups inputs"], weights: Float[Array, "groups inputs outputs"]
) -> Float[Array, "*batch groups outputs"]:
    """Multiplies each group's vector by that group's own matrix."""
    if backend.current_kernels(x.dtype) != "native":
        return jnp.einsum("...gi,gio->...go", x, weights)
    return _native_product(native.rows(x, 2), weights).reshape(*x.shape[:-1], weights.shape[-1])


def pose_product(
    poses: Float[Array, "*batch children rows inner"],
    weights: Float[Array, "children parents inner columns"],
) -> Float[Array, "*batch children parents dim"]:
    """Each child's pose matrix times its matrix for each parent, flattened."""
    *leading, rows, inner = poses.shape
    children, parents, _, columns = weights.shape
    if backend.current_kernels(poses.dtype) == "native":
        # As block-diagonal matrices: more arithmetic, but no transposes and whole vectors.
        blocks = jnp.einsum("xa,ijyz->ixyjaz", jnp.eye(rows), weights)
        flat = poses.reshape(*leading, rows * inner)
        votes = grouped_product(flat, blocks.reshape(children, rows * inner, -1))
    else:
        votes = jnp.einsum("...ixy,ijyz->...ijxz", poses, weights)
    return votes.reshape(*leading, parents, rows * columns)


def unit_sums(votes: Float[Array, "*batch children parents dim"]) -> affine.Sums:
    """Σ_i u and Σ_i u² over the children, for u = v / ‖v‖."""
    if backend.current_kernels(votes.dtype) != "native":
        u = vectors.normalize(votes)
        return affine.Sums(u.sum(-3), jnp.square(u).sum(-3))
    shape = (*votes.shape[:-3], *votes.shape[-2:])
    return affine.Sums(*(x.reshape(shape) for x in _native_unit_sums(native.rows(votes, 3))))


def attention_sums(
    scores: Float[Array, "*batch parents positions dim"],
    votes: Float[Array, "*batch #parents positions dim"],
) -> list[Array]:
    """For a = sigmoid(scores): Σ a ⊙ votes and Σ a over the positions, and Σ a over dim."""
    if backend.current_kernels(scores.dtype) != "native":
        a = jax.nn.sigmoid(scores)
        return [(a * votes).sum(-2), a.sum(-2), a.sum(-1)]
    sums = _native_attention_sums(native.rows(scores, 3), native.rows(votes, 3))
    return [x.reshape(*scores.shape[:-2], x.shape[-1]) for x in sums]


@jax.custom_vjp
def _native_product(x: Array, weights: Array) -> Array:
    return native.call("grouped_product", [x, weights], [(*x.shape[:2], weights.shape[2])])[0]


def _product_backward(saved: Any, dy: Array) -> tuple[Array, Array]:
    x, weights = saved
    [dweights] = native.call("grouped_outer", [x, dy], [weights.shape])
    return _native_product(dy, weights.swapaxes(1, 2)), dweights


_native_product.defvjp(lambda x, w: (_native_product(x, w), (x, w)), _product_backward)


@jax.custom_vjp
def _native_unit_sums(votes: Array) -> list[Array]:
    shape = (len(votes), *votes.shape[2:])
    return native.call("unit_sums", [votes], [shape, shape], number=vectors.EPSILON)


_native_unit_sums.defvjp(
    lambda votes: (_native_unit_sums(votes), votes),
    lambda votes, d: tuple(
        native.call("unit_sums_gradient", [votes, *d], [votes.shape], number=vectors.EPSILON)
    ),
)


@jax.custom_vjp
def _native_attention_sums(scores: Array, votes: Array) -> list[Array]:
    pooled = (*scores.shape[:2], scores.shape[3])
    return native.call("attention_sums", [scores, votes], [pooled, pooled, scores.shape[:3]])


_native_attention_sums.defvjp(
    lambda *inputs: (_native_attention_sums(*inputs), inputs),
    lambda inputs, d: tuple(
        native.call("attention_sums_gradient", [*inputs, *d], [x.shape for x in inputs])
    ),
)
