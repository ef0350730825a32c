"""The twin of `ops.grid.attention_pool`, which stores only the second convolution's output, y.

A batch norm needs the whole batch before anything can follow it. So there are four stages, each
one pass over tiles of 16 images, `[tiles, groups, channels, pixels, 16]`: the statistics for the
first norm, up to y, the statistics for the last norm, and from y to the end. The backward pass
computes all else again. A stage hands on the large array that the next one also reads, so that its
gradient is added up in place.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax, nn

from widecaps_jax._fast import batch_last, grid, native
from widecaps_jax._fast.derivatives import Arrays, accelerated
from widecaps_jax.ops.grid import Layer, Pooled, pooled

_TILE, _PIXELS, _WIDTH = 16, 16, 4


def _call(
    kernel: str, inputs: Arrays, outputs: Arrays, y: Any, sums: Sequence[Sequence[int]], **how: Any
) -> list[Array]:
    """The kernel's outputs, and then its sums, which have these shapes for each network."""
    (tiles, networks), sizes = y.shape[:2], list(map(math.prod, sums))
    shares = min(max(tiles // 4, 1), 16)
    *results, totals = native.call(
        kernel, inputs, [*outputs, (shares, networks, sum(sizes))], **how
    )
    parts = lax.split(totals.sum(0), sizes, 1) if sizes else []
    return results + [x.reshape(networks, *shape) for x, shape in zip(parts, sums, strict=True)]


def _pointwise(x: Array, weights: Array, bias: Array) -> Array:
    x = jnp.repeat(x, len(weights) // x.shape[1], 1)
    return jnp.einsum("tnipl,nio->tnopl", x, weights) + bias[..., None, None]


def _rectified(y: Array, norm: Array) -> Array:
    return nn.leaky_relu(y * norm[:, 0, :, None, None] + norm[:, 1, :, None, None])


def _plain_tiles(images: Array) -> Arrays:
    """x, which is the images in tiles, and the sums of x xᵀ and of x."""
    images = jnp.pad(images, [(0, -len(images) % _TILE), (0, 0), (0, 0), (0, 0)])
    x = images.reshape(-1, _TILE, *images.shape[1:]).transpose(0, 3, 2, 4, 1)
    return x, jnp.einsum("tgipl,tgopl->gio", x, x), x.sum((0, 3, 4))


def _tiles(images: Array) -> Arrays:
    x, channels = jax.eval_shape(_plain_tiles, images)[0], images.shape[1]
    return tuple(_call("pool_tiles", [images], [x], x, [(channels, channels), (channels,)]))


def _tiles_gradient(inputs: Arrays, outputs: Arrays, d: Arrays, _: Any) -> Arrays:
    x = outputs[0]
    return _call("pool_tiles_gradient", [x, d[0], d[1] + d[1].mT, d[2]], inputs, x, [])


def _plain_hidden(x: Array, first: Array, bias: Array, second: Array, valid: Array) -> Arrays:
    """x, y, and the sums of y and of y²."""
    h, taps = nn.leaky_relu(_pointwise(x, first, bias)), grid.taps(math.isqrt(x.shape[3]), 3)
    y = jnp.einsum("tnipl,nkio,kpq->tnoql", h, second, taps)
    return x, y, jnp.einsum("stnopl,tl->nso", jnp.stack([y, y * y]), valid)


def _hidden(*inputs: Array) -> Arrays:
    x, _, bias, *_ = inputs
    y = jax.ShapeDtypeStruct((len(x), *bias.shape, *x.shape[3:]), x.dtype)
    return x, *_call("pool_hidden", inputs, [y], y, [(2, bias.shape[1])])


def _hidden_gradient(inputs: Arrays, outputs: Arrays, d: Arrays, _: Any) -> Arrays:
    (x, first, bias, second, _), y = inputs, outputs[1]
    sums = [first.mT.shape[1:], bias.shape[1:], second.shape[1:]]
    given = [d[0], *inputs, y, *d[1:]]
    dx, dfirst, *rest = _call("pool_hidden_gradient", given, [x], y, sums, in_place=True)
    return dx, dfirst.mT, *rest, None


def _plain_moments(y: Array, norm: Array, valid: Array) -> Arrays:
    """y, and the sums of h hᵀ and of h, where h is y after its norm and activation."""
    h = _rectified(y, norm) * valid[:, None, None, None]
    return y, jnp.einsum("tnipl,tnopl->nio", h, h), h.sum((0, 3, 4))


def _moments(*inputs: Array) -> Arrays:
    y, width = inputs[0], inputs[0].shape[2]
    return y, *_call("pool_moments", inputs, [], y, [(width, width), (width,)])


def _moments_gradient(inputs: Arrays, _: Arrays, d: Arrays, __: Any) -> Arrays:
    (y, norm, _), given = inputs, [d[0], *inputs, d[1] + d[1].mT, d[2]]
    return *_call("pool_moments_gradient", given, [y], y, [norm.shape[1:]], in_place=True), None


def _attend_for(batch: int) -> Callable[..., Pooled]:
    def plain(x: Array, y: Array, norm: Array, last: Array, bias: Array, _: Array) -> Pooled:
        attention = nn.sigmoid(_pointwise(_rectified(y, norm), last, bias))
        return pooled(*(native.rows(jnp.moveaxis(z, 4, 1), 3)[:batch] for z in (x, attention)))

    def forward(*inputs: Array) -> Pooled:
        (channels, pixels), y = inputs[0].shape[2:4], inputs[1]
        shapes = [(batch, y.shape[1], size) for size in (pixels, pixels, channels)]
        return Pooled(*_call("pool_attend", inputs, shapes, y, []))

    def backward(inputs: Arrays, _: Pooled, d: Pooled, __: Any) -> Arrays:
        x, y, *weights, _ = inputs
        sums = [w.shape[1:] for w in weights]
        return *_call("pool_attend_gradient", [*inputs, *d], [x, y], y, sums), None

    return accelerated(plain, forward, backward)


_native_tiles = accelerated(_plain_tiles, _tiles, _tiles_gradient)
_native_hidden = accelerated(_plain_hidden, _hidden, _hidden_gradient)
_native_moments = accelerated(_plain_moments, _moments, _moments_gradient)


def attention_pool(
    _: Callable,
    kernels: str,
    x: Array,
    layers: Sequence[Layer],
    activations: Sequence[Callable],
    train: bool,
) -> Pooled | None:
    if jax.default_backend() == "gpu" and x.dtype == jnp.float32:
        return batch_last.attention_pool(x, layers, activations, train)
    weights = [w for w, _ in layers]
    if not (
        tuple(activations) == (nn.leaky_relu, nn.leaky_relu, nn.sigmoid)
        and [w.shape[1] for w in weights] == [1, 9, 1]
        and weights[1].shape[2] == weights[1].shape[3] <= _WIDTH
        and len({len(w) for w in weights}) == 1
        and (weights[2].shape[3], _PIXELS) == x.shape[1::2]
        and x.size
        and native.serves(kernels, x, *weights)
        and native.available("attention_pool")
    ):
        return None
    first, (second, second_norm), last = layers
    batch, count = len(x), len(x) * x.shape[3]
    valid = jnp.pad(jnp.ones(batch, x.dtype), (0, -batch % _TILE)).reshape(-1, _TILE)
    width, moments = second.shape[3], None

    def widened(z: Array, *axes: int) -> Array:
        return jnp.pad(z, [(0, (_WIDTH - width) * (axis in axes)) for axis in range(z.ndim)])

    x, products, sums = _native_tiles(x)
    if train:
        moments = [products / count, sums / count]
    w, bias = grid.folded(*first, moments)
    x, y, sums = _native_hidden(x, widened(w, 2), widened(bias, 1), widened(second, 2, 3), valid)
    scale_shift = second_norm(sums[..., :width].swapaxes(0, 1) / count if train else None)
    norm = widened(jnp.stack(scale_shift, 1), 2)
    if train:
        y, products, sums = _native_moments(y, norm, valid)
        moments = [products[:, :width, :width] / count, sums[:, :width] / count]
    w, bias = grid.folded(*last, moments)
    return _attend_for(batch)(x, y, norm, widened(w, 1), bias, valid)
