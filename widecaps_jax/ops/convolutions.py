"""Convolutions over one, two or three axes of space, with a kernel of one size along each."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from widecaps_jax.ops.maps import FeatureMap, Moments, channel_moments, reshaped
from widecaps_jax.ops.twins import twinned

Kernel = Float[Array, "*size inputs outputs"]
Bias = Float[Array, " outputs"]


@twinned
def conv_and_moments(
    x: FeatureMap,
    kernel: Kernel,
    bias: Bias | None = None,
    *,
    stride: int = 1,
    padding: str = "SAME",
    dilation: int = 1,
    relu: bool = False,
) -> tuple[FeatureMap, Moments]:
    """`conv`, and the result's `channel_moments`, which a batch norm needs next."""
    rank = x.ndim - 2
    space = "DHW"[-rank:]
    convolve: Callable = functools.partial(
        lax.conv_general_dilated,
        window_strides=(stride,) * rank,
        padding=padding,
        rhs_dilation=(dilation,) * rank,
        dimension_numbers=(f"N{space}C", f"{space}IO", f"N{space}C"),
    )
    if (sharding := jax.typeof(x).sharding).mesh.explicit_axes:  # JAX cannot type its gradient.
        convolve = jax.sharding.auto_axes(convolve, out_sharding=sharding)
    y = convolve(x, kernel.astype(x.dtype))
    y = y if bias is None else y + bias.astype(x.dtype)
    y = jax.nn.relu(y) if relu else y
    return y, channel_moments(y)


def conv(
    x: FeatureMap,
    kernel: Kernel,
    bias: Bias | None = None,
    *,
    stride: int = 1,
    padding: str = "SAME",
    dilation: int = 1,
    relu: bool = False,
) -> FeatureMap:
    """A convolution in the type of x, then the bias, and then the ReLU if it is asked for."""
    return conv_and_moments(
        x, kernel, bias, stride=stride, padding=padding, dilation=dilation, relu=relu
    )[0]


def conv_transposed(x: FeatureMap, kernel: Kernel, stride: int = 2) -> FeatureMap:
    """The transpose of a `"SAME"` convolution: every side grows by the factor `stride`.

    Input position i adds `x[i] · kernel[t]` to output position `stride · i + t − margin`. The
    outputs of one remainder modulo the stride are an ordinary convolution, with no zeros.
    """
    rank, size, (inputs, outputs) = x.ndim - 2, len(kernel), kernel.shape[-2:]
    taps, margin = math.ceil(size / stride), max(size - stride, 0) // 2
    kernel = jnp.pad(kernel, [(0, taps * stride - size)] * rank + [(0, 0)] * 2)
    kernel = kernel.reshape(*[taps, stride] * rank, inputs, outputs)
    of_taps, of_phases = range(0, 2 * rank, 2), range(1, 2 * rank, 2)
    kernel = jnp.flip(kernel, of_taps).transpose(*of_taps, 2 * rank, *of_phases, 2 * rank + 1)
    padded = jnp.pad(x, [(0, 0), *[(taps - 1, taps - 1)] * rank, (0, 0)])
    y = conv(padded, kernel.reshape(*[taps] * rank, inputs, -1), padding="VALID")

    batch, *grid, _ = y.shape
    interleaved = [axis + offset for axis in range(1, rank + 1) for offset in (0, rank)]
    y = reshaped(y, (batch, *grid, *[stride] * rank, outputs)).transpose(
        0, *interleaved, 2 * rank + 1
    )
    y = reshaped(y, (batch, *(n * stride for n in grid), outputs))
    ends = (margin + n * stride for n in x.shape[1:-1])
    return lax.slice(y, (0, *[margin] * rank, 0), (batch, *ends, outputs))
