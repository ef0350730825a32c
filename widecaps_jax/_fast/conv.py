"""A convolution together with its bias, and with a ReLU or the sums that batch norm needs.

The kernels are for two axes of space. Signals, volumes and dilations are brought to that form.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from widecaps_jax._fast import affine, native, portable_conv
from widecaps_jax._fast.derivatives import Arrays, accelerated
from widecaps_jax.ops import maps

Result = tuple[Array, affine.Sums | None]
_THIN = 8


class Plan(NamedTuple):
    """Without `relu`, the result comes with its sums."""

    kernels: str
    stride: int
    padding: str
    relu: bool = False

    def pads(self, x: Array, kernel: Array) -> portable_conv.Padding:
        strides = (self.stride, self.stride)
        return tuple(lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, self.padding))

    def attributes(self, x: Array, kernel: Array) -> dict[str, Any]:
        (top, _), (left, _) = self.pads(x, kernel)
        return {"window": np.array([self.stride, top, left], np.int32), "relu": self.relu}


def _finished(plan: Plan, y: Array, bias: Array | None) -> Result:
    y = y if bias is None else y + bias.astype(y.dtype)
    return (jax.nn.relu(y), None) if plan.relu else (y, affine.plain_sums(y))


def _plain(plan: Plan, x: Array, kernel: Array, bias: Array | None) -> Result:
    y = portable_conv.xla_conv(x, kernel.astype(x.dtype), plan.stride, plan.pads(x, kernel))
    return _finished(plan, y, bias)


def _forward(plan: Plan, x: Array, kernel: Array, bias: Array | None) -> Result:
    batch, size, outputs, pads = len(x), len(kernel), kernel.shape[-1], plan.pads(x, kernel)
    sides = [(x.shape[1 + i] + sum(pads[i]) - size) // plan.stride + 1 for i in (0, 1)]
    per_image = None if plan.relu else (batch, outputs)
    shapes = [jax.ShapeDtypeStruct((batch, *sides, outputs), x.dtype), per_image, per_image]
    y, values, squares = native.call(
        "conv", [x, kernel, bias], shapes, **plan.attributes(x, kernel)
    )
    return y, None if plan.relu else (values, squares)


def _backward(plan: Plan, inputs: Arrays, outputs: Result, d: Result, wanted: Arrays) -> Arrays:
    (x, kernel, bias), (y, _), (dy, dsums) = inputs, outputs, d
    dx, dkernel, dbias = native.call(
        "conv_gradient",
        [x, kernel.swapaxes(2, 3), y, dy, *(dsums or (None, None))],
        [x if wanted[0] else None, kernel.shape, None if bias is None else y.shape[::3]],
        **plan.attributes(x, kernel),
    )
    return dx, dkernel, None if bias is None else dbias.sum(0)


@functools.partial(jax.jit, static_argnums=0)
def _of_images(plan: Plan, x: Array, kernel: Array, bias: Array | None) -> Result:
    if jax.default_backend() == "gpu" and len(kernel) == plan.stride == 1:  # Faster than cuDNN's.
        y = x.reshape(-1, x.shape[-1]) @ kernel[0, 0].astype(x.dtype)
        return _finished(plan, y.reshape(*x.shape[:3], -1), bias)
    if jax.default_backend() != "cpu":
        return _plain(plan, x, kernel, bias)
    kernel, bias = jax.tree.map(lambda w: w.astype(jnp.float32), (kernel, bias))
    if native.serves_maps(plan.kernels, x):
        rules = (functools.partial(rule, plan) for rule in (_plain, _forward, _backward))
        return accelerated(*rules)(x, kernel, bias)
    y = portable_conv.conv(x.astype(jnp.float32), kernel, plan.stride, plan.pads(x, kernel))
    return _finished(plan, y.astype(x.dtype), bias)


def _first_axis_folded(plan: Plan, x: Array, kernel: Array, bias: Array | None) -> Result:
    """For signals and volumes: a window's places along the first axis become channels."""
    (batch, length, *rest, _), size, stride = x.shape, len(kernel), plan.stride
    [margins] = lax.padtype_to_pads([length], [size], [stride], plan.padding)
    x = jnp.pad(x, [(0, 0), margins, *[(0, 0)] * (x.ndim - 2)])
    span = x.shape[1] - size + 1
    x = jnp.concatenate([lax.slice_in_dim(x, i, i + span, stride, 1) for i in range(size)], -1)
    kernel = jnp.moveaxis(kernel, 0, -3).reshape(*kernel.shape[1:-2], -1, kernel.shape[-1])
    if not rest:
        y, sums = _of_images(plan._replace(stride=1), x[:, None], kernel[None, None], bias)
        return y[:, 0], sums
    y, sums = _of_images(plan, x.reshape(-1, *x.shape[2:]), kernel, bias)
    sums = jax.tree.map(lambda s: s.reshape(batch, -1, s.shape[-1]).sum(1), sums)
    return y.reshape(batch, -1, *y.shape[1:]), sums


def _two_slices_at_once(plan: Plan, x: Array, kernel: Array, bias: Array | None) -> Result:
    """For a volume with few outputs, which would leave half of the kernels' lanes empty.

    Two neighbouring slices of the result become one with twice the channels. Their windows
    overlap, so this also copies the input less often.
    """
    (batch, length, *rest, _), size, outputs = x.shape, len(kernel), kernel.shape[-1]
    x = jnp.pad(x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * 3])
    slices = [lax.slice_in_dim(x, i, i + length - 1, 2, 1) for i in range(size + 1)]
    shifted = [jnp.pad(kernel, [(i, 1 - i), *[(0, 0)] * 4]) for i in (0, 1)]
    kernel = jnp.moveaxis(jnp.concatenate(shifted, -1), 0, -3).reshape(size, size, -1, 2 * outputs)
    x = jnp.concatenate(slices, -1).reshape(batch * length // 2, *rest, -1)
    y, sums = _of_images(plan, x, kernel, None if bias is None else jnp.tile(bias, 2))
    y = jnp.moveaxis(y.reshape(batch, -1, *rest, 2, outputs), -2, 2)
    sums = jax.tree.map(lambda s: s.reshape(batch, -1, outputs).sum(1), sums)
    return y.reshape(batch, length, *rest, outputs), sums


def _five_as_threes(plan: Plan, x: Array, kernel: Array, bias: Array | None) -> Result:
    """A 5×5 kernel, padded to 6×6, is four of 3×3, to which Winograd's method applies.

    At stride 1 they are its quarters, and at stride 2 its even and odd rows and columns. The four
    maps that they read are set side by side as channels.
    """
    stride, pads = plan.stride, plan.pads(x, kernel)
    x = jnp.pad(x, [(0, 0), *((before, after + 1) for before, after in pads), (0, 0)])
    kernel = jnp.pad(kernel, [(0, 1), (0, 1), (0, 0), (0, 0)])
    spans = [(side - 6) // stride * stride + 2 * stride + 1 for side in x.shape[1:3]]
    corners = list(itertools.product((0, 3 if stride == 1 else 1), repeat=2))
    parts = [x[:, i : i + spans[0] : stride, j : j + spans[1] : stride] for i, j in corners]
    threes = [kernel[i::stride, j::stride][:3, :3] for i, j in corners]
    plan = plan._replace(stride=1, padding="VALID")
    return _of_images(plan, jnp.concatenate(parts, -1), jnp.concatenate(threes, 2), bias)


def _of_any_rank(plan: Plan, x: Array, kernel: Array, bias: Array | None) -> Result:
    is_wide = x.ndim == 4 and len(kernel) == 5 and min(kernel.shape[2:]) >= 16 and plan.stride < 3
    if is_wide and jax.default_backend() == "cpu" and native.serves_maps(plan.kernels, x):
        return _five_as_threes(plan, x, kernel, bias)
    is_thin = x.ndim == 5 and kernel.shape[-1] <= _THIN and len(kernel) > 1 and x.shape[1] % 2 == 0
    if is_thin and (plan.stride, plan.padding) == (1, "SAME"):
        return _two_slices_at_once(plan, x, kernel, bias)
    return (_of_images if x.ndim == 4 else _first_axis_folded)(plan, x, kernel, bias)


def _dilated(convolve: Callable[[Array], Array], x: Array, step: int) -> Array:
    """Positions with the same remainders form a map of their own, on which the kernel is dense."""
    (batch, *grid, channels), rank = x.shape, x.ndim - 2
    x = jnp.pad(x, [(0, 0), *((0, -n % step) for n in grid), (0, 0)])
    coarse = [n // step for n in x.shape[1:-1]]
    order = (0, *range(2, 2 * rank + 1, 2), *range(1, 2 * rank, 2), 2 * rank + 1)
    x = x.reshape(batch, *(m for n in coarse for m in (n, step)), channels).transpose(order)
    y = convolve(x.reshape(-1, *coarse, channels)).reshape(*x.shape[:-1], -1)
    y = y.transpose(np.argsort(order).tolist()).reshape(batch, *(n * step for n in coarse), -1)
    return y[:, *map(slice, grid)]


def conv_and_moments(
    _: Callable,
    kernels: str,
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    stride: int = 1,
    padding: str = "SAME",
    dilation: int = 1,
    relu: bool = False,
) -> tuple[Array, maps.Moments] | None:
    rank, size, on_cpu = x.ndim - 2, len(kernel), jax.default_backend() == "cpu"
    is_centred = (stride, padding, size % 2) == (1, "SAME", 1)
    if not affine.suits(x) or kernel.shape[:-1] != (*[size] * rank, x.shape[-1]):
        return None
    if (rank != 2 and not on_cpu) or (dilation > 1 and not (on_cpu and is_centred)):
        return None
    plan = Plan(kernels, stride, padding, relu)
    convolve = functools.partial(_of_any_rank, plan)
    if dilation > 1:
        y, sums = _dilated(lambda x: convolve(x, kernel, bias)[0], x, dilation), None
    else:
        y, sums = convolve(x, kernel, bias)
    if sums is None:
        return y, maps.channel_moments(y)
    return y, (sums[0] / affine.pixel_count(y), sums[1] / affine.pixel_count(y))
