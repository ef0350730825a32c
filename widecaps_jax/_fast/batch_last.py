"""The GPU's twin of `ops.grid.attention_pool`: the batch is the last axis, and each layer a matrix.

Arrays are `[groups, channels, pixels, batch]`, so that every layer is one batched product whose
long side is the batch. Between the layers they have the network's type, and sums are in float32.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array

from widecaps_jax._fast import grid
from widecaps_jax._fast.derivatives import accelerated
from widecaps_jax.ops import twins
from widecaps_jax.ops.grid import LEAST_TOTAL, Layer, Pooled


def _plain_products(x: Array) -> Array:
    return jnp.einsum("gab,gcb->gac", x, x, preferred_element_type=jnp.float32)


# With its own gradient, or that product would be in float32.
_products = accelerated(
    _plain_products,
    _plain_products,
    lambda inputs, _, d, __: [(d + d.mT).astype(inputs[0].dtype) @ inputs[0]],
)


def _moments(x: Array) -> list[Array]:
    """E[x xᵀ] and E[x] of the channels, over the pixels and the batch."""
    groups, channels, pixels, batch = x.shape
    products = _products(x.reshape(groups, -1, batch)).reshape(groups, *(channels, pixels) * 2)
    return [jnp.einsum("gapbp->gab", products) / (pixels * batch), x.mean((2, 3), jnp.float32)]


def _convolved(x: Array, kernels: Array) -> Array:
    groups, inputs, pixels, batch = x.shape
    links = grid.taps(math.isqrt(pixels), math.isqrt(kernels.shape[1]))
    dense = jnp.einsum("ktio,tpq->koqip", kernels, links, precision="highest").astype(x.dtype)
    y = dense.reshape(groups, -1, inputs * pixels) @ x.reshape(groups, -1, batch)
    return y.reshape(len(kernels), -1, pixels, batch).astype(jnp.float32)


def _layer(x: Array, layer: Layer, train: bool) -> Array:
    kernels, norm = layer
    if kernels.shape[1] == 1:
        weights, bias = grid.folded(kernels, norm, _moments(x) if train else None)
        return _convolved(x, weights[:, None]) + bias[..., None, None]
    y = _convolved(x, kernels)
    scale, shift = norm(jnp.stack([y.mean((2, 3)), jnp.square(y).mean((2, 3))]) if train else None)
    return y * scale[..., None, None] + shift[..., None, None]


def attention_pool(
    x: Array, layers: Sequence[Layer], activations: Sequence[Callable], train: bool
) -> Pooled:
    dtype = twins.compute_type()
    attention = images = x.astype(dtype).transpose(2, 1, 3, 0)
    for layer, activation in zip(layers, activations, strict=True):
        attention = activation(_layer(attention.astype(dtype), layer, train))
    grouped = attention.reshape(len(images), -1, *images.shape[1:])
    total = attention.sum(1) + LEAST_TOTAL
    mean = jnp.sum(grouped * images[:, None], 2).reshape(total.shape) / total
    return Pooled(*(y.transpose(2, 0, 1) for y in (mean, total, attention.mean(2))))
