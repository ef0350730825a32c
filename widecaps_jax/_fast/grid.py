"""The twin of `ops/grid.py`: 1×1 convolutions with their norm folded in, wider ones as matrices."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from widecaps_jax._fast import affine, native
from widecaps_jax._fast.derivatives import Arrays, accelerated
from widecaps_jax.ops import grouped_product


def _plain_mix(x: Array, weights: Array, bias: Array) -> Array:
    return jnp.einsum("bgip,gio->bgop", x, weights) + bias[..., None]


def _mix(x: Array, weights: Array, bias: Array) -> Array:
    return native.call("mix", [x, weights, bias], [(len(x), *bias.shape, x.shape[3])])[0]


def _products(x: Array, y: Array) -> tuple[Array, Array]:
    """Σ x yᵀ and Σ y, summed first in shares of the batch, which threads can take."""
    batch, groups, inputs, _ = x.shape
    shares, outputs = min(max(batch // 32, 1), 32), y.shape[2]
    shapes = [(shares, groups, inputs, outputs), (shares, groups, outputs)]
    products, sums = native.call("mix_products", [x, y], shapes)
    return products.sum(0), sums.sum(0)


def _mix_gradient(inputs: Arrays, _: Array, dy: Array, __: Any) -> Arrays:
    x, weights, _ = inputs
    return _mix(dy, weights.mT, jnp.zeros_like(weights[..., 0])), *_products(x, dy)


def _plain_sums(x: Array) -> tuple[Array, Array]:
    """Σ x xᵀ and Σ x of the channels, over the batch and the pixels."""
    return jnp.einsum("bgip,bgop->gio", x, x, precision="highest"), x.sum((0, 3))


_native_mix = accelerated(_plain_mix, _mix, _mix_gradient)
_native_sums = accelerated(
    _plain_sums, lambda x: _products(x, x), lambda xs, _, d, __: [_mix(xs[0], d[0] + d[0].mT, d[1])]
)


def folded(weights: Array, norm: Callable, moments: Arrays | None) -> tuple[Array, Array]:
    """A 1×1 convolution and its norm, as weights `[count, inputs, outputs]` and a bias.

    The output's statistics follow from each group's E[x xᵀ] and E[x], given in training.
    """
    count, _, inputs, outputs = weights.shape
    if moments is not None:
        products, means = moments
        grouped = weights.reshape(len(means), -1, inputs, outputs)
        mean = jnp.sum(means[:, None, :, None] * grouped, 2)
        square = jnp.sum(jnp.matmul(products[:, None], grouped, precision="highest") * grouped, 2)
        scale, shift = norm(jnp.stack([mean, square]).reshape(2, count, outputs))
    else:
        scale, shift = norm(None)
    return weights[:, 0] * scale[:, None], shift


def _pointwise(kernels: str, x: Array, weights: Array, norm: Callable, train: bool) -> Array:
    batch, groups, inputs, pixels = x.shape
    count, _, _, outputs = weights.shape
    in_cpp = native.serves(kernels, x)
    mix, sums = (_native_mix, _native_sums) if in_cpp else (_plain_mix, _plain_sums)
    moments = [total / (batch * pixels) for total in sums(x)] if train else None
    weights, bias = folded(weights, norm, moments)
    weights = weights.reshape(groups, -1, inputs, outputs).swapaxes(1, 2)
    y = mix(x, weights.reshape(groups, inputs, -1), bias.reshape(groups, -1))
    return y.reshape(batch, count, outputs, pixels)


def taps(side: int, size: int) -> np.ndarray:
    """`[tap, from, to]`: 1 where that tap of a zero-padded convolution links two pixels."""
    line = np.stack([np.eye(side, k=size // 2 - tap, dtype=np.float32) for tap in range(size)])
    return np.einsum("ayv,bxw->abyxvw", line, line).reshape(size**2, side**2, side**2)


def _dense(kernels: str, x: Array, weights: Array, norm: Callable, train: bool) -> Array:
    """On so few pixels a wider convolution is quickest as one dense matrix."""
    batch, groups, inputs, pixels = x.shape
    count, area, _, outputs = weights.shape
    links = taps(math.isqrt(pixels), math.isqrt(area))
    dense = jnp.einsum("gntio,tpq->gipnoq", weights.reshape(groups, -1, *weights.shape[1:]), links)
    flat = x.reshape(batch, groups, inputs * pixels)
    dense = dense.reshape(groups, inputs * pixels, -1)
    y = grouped_product(flat, dense)

    # Rows of the batch take the place of pixels, in a few blocks that threads can share.
    blocks = math.gcd(batch, 8) if isinstance(batch, int) else 1
    y = y.reshape(blocks, batch // blocks, count * outputs * pixels)
    moments = None
    if train:
        sums = jnp.stack(affine.channel_sums(y, kernels)).reshape(2, blocks, count, outputs, pixels)
        moments = sums.sum((1, 4)) / (batch * pixels)
    scale, shift = (jnp.repeat(part.ravel(), pixels) for part in norm(moments))
    return (y * scale + shift).reshape(batch, count, outputs, pixels)


def normed_grid_conv(
    _: Callable, kernels: str, x: Array, weights: Array, norm: Callable, train: bool
) -> Array | None:
    if x.dtype != jnp.float32 or weights.dtype != jnp.float32:
        return None
    return (_pointwise if weights.shape[1] == 1 else _dense)(kernels, x, weights, norm, train)
