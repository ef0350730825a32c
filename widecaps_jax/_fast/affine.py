"""Twins of `ops/maps.py`: one pass over memory forward, and one with two sums backward."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widecaps_jax._fast import native
from widecaps_jax._fast.derivatives import Arrays, accelerated
from widecaps_jax.ops.maps import Moments, Scaled

Sums = tuple[Array, Array]  # Of x and of x² over each image's pixels, in float32.
_LANES = 16


def suits(*arrays: Any) -> bool:
    return all(getattr(x, "dtype", jnp.float32) in (jnp.float32, jnp.bfloat16) for x in arrays)


def pixel_count(x: Array) -> int:
    return math.prod(x.shape[1:-1])


def _flat(x: Array) -> Array:
    return x.reshape(x.shape[0], pixel_count(x), x.shape[-1])


def _over_pixels(per_image: Array, like: Array) -> Array:
    return jnp.expand_dims(per_image, tuple(range(1, like.ndim - 1)))


def plain_sums(x: Array) -> Sums:
    x, pixels = x.astype(jnp.float32), tuple(range(1, x.ndim - 1))
    return x.sum(pixels), jnp.square(x).sum(pixels)


def _sums_gradient(inputs: Arrays, _: Sums, d: Sums, __: Any) -> Arrays:
    [x] = inputs
    return [(d[0][:, None] + 2 * d[1][:, None] * x).astype(x.dtype)]


_native_sums = accelerated(
    plain_sums, lambda x: tuple(native.call("sums", [x], [x.shape[::2]] * 2)), _sums_gradient
)


def channel_sums(x: Array, kernels: str) -> Sums:
    return _native_sums(_flat(x)) if native.serves_maps(kernels, x) else plain_sums(x)


def channel_moments(_: Callable, kernels: str, x: Array) -> Moments | None:
    if not native.serves_maps(kernels, x):
        return None
    values, squares = _native_sums(_flat(x))
    return values / pixel_count(x), squares / pixel_count(x)


def batch_moments(_: Callable, __: str, x: Array, ___: Moments) -> Array | None:
    """A GPU sums over the whole batch at once faster than over each example and then the batch."""
    if jax.default_backend() == "cpu":
        return None
    x, axes = x.astype(jnp.promote_types(x.dtype, jnp.float32)), tuple(range(x.ndim - 1))
    return jnp.stack([x.mean(axes), jnp.square(x).mean(axes)])


def _plain(slope: float, x: Array, scale: Array, z: Any, z_scale: Any, shift: Array) -> Array:
    y = x * _over_pixels(scale, x) + _over_pixels(shift, x)
    if z is not None:
        y += z * _over_pixels(z_scale, x)
    y = y.astype(x.dtype)  # Before ReLU, or XLA would store its gradient in float32.
    return y if slope == 1 else jnp.where(y <= 0, slope * y, y)


def _native(slope: float) -> Any:
    number = np.float32(slope)

    def backward(inputs: Arrays, _: Array, dy: Array, __: Any) -> Arrays:
        return native.call("affine_gradient", [dy, *inputs], inputs, in_place=True, number=number)

    return accelerated(
        functools.partial(_plain, slope),
        lambda *inputs: native.call("affine", inputs, inputs[:1], number=number)[0],
        backward,
    )


@functools.partial(jax.jit, static_argnames=("slope", "kernels"))
def _evaluated(first: Scaled, second: Scaled | None, slope: float, kernels: str) -> Array:
    """`first + second`, times `slope` where that is negative, stored like `first.x`."""
    x = first.x

    def per_image(values: Any) -> Array:
        return jnp.broadcast_to(values, (x.shape[0], x.shape[-1])).astype(jnp.float32)

    scale, shift = per_image(first.scale), per_image(first.shift + (second.shift if second else 0))
    z, z_scale = (second.x, per_image(second.scale)) if second else (None, None)
    if not native.serves_maps(kernels, x):
        return _plain(slope, x, scale, z, z_scale, shift)
    # Few channels would leave the kernel's vectors empty, so neighbouring pixels are joined.
    joined = math.gcd(_LANES // math.gcd(_LANES, x.shape[-1]), pixel_count(x))
    shape = (len(x), pixel_count(x) // joined, x.shape[-1] * joined)
    maps = jax.tree.map(lambda m: m.reshape(shape), (x, z))
    scale, z_scale, shift = jax.tree.map(lambda w: jnp.tile(w, joined), (scale, z_scale, shift))
    return _native(slope)(maps[0], scale, maps[1], z_scale, shift).reshape(x.shape)


def combine(
    _: Callable, kernels: str, first: Scaled, second: Scaled | None = None, *, relu: bool = False
) -> Array | None:
    is_alike = second is None or (second.x.shape, second.x.dtype) == (first.x.shape, first.x.dtype)
    if not is_alike or not suits(*first, *(second or ())):
        return None
    return _evaluated(first, second, 0 if relu else 1, kernels)
