"""Batch norm's state, and what it needs of the other devices."""

import contextlib
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from widecaps_jax.devices import DEVICE_AXIS

# From E[x] and E[x²] as one array, or None in evaluation, to the scale and shift for x.
Norm = Callable[[Array | None], tuple[Array, Array]]


def mean_over_devices(x: Array) -> Array:
    """`pmean` inside a pmap whose axis is named "devices", and the identity outside one."""
    with contextlib.suppress(NameError):
        return lax.pmean(x, DEVICE_AXIS)
    return x


class BatchNorm(nn.Module):
    """Batch norm's parameters and running statistics, synchronised over devices.

    It never touches a feature map. It takes the batch's E[x] and E[x²] (None in evaluation) and
    returns the scale and shift that normalise it.
    """

    shape: tuple[int, ...]
    initial_scale: float = 1.0
    momentum: float = 0.9
    epsilon: float = 1e-5
    affine: bool = True

    @nn.compact
    def __call__(self, moments: Array | None) -> tuple[Array, Array]:
        scale, bias = jnp.ones(self.shape), jnp.zeros(self.shape)
        if self.affine:
            scale = self.param("scale", nn.initializers.constant(self.initial_scale), self.shape)
            bias = self.param("bias", nn.initializers.zeros, self.shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, self.shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, self.shape)
        mean, var = running_mean.value, running_var.value
        if moments is not None:
            mean, square = mean_over_devices(moments)
            var = jnp.maximum(square - jnp.square(mean), 0)
            if not self.is_initializing():
                running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
                running_var.value += (1 - self.momentum) * (var - running_var.value)
        scale = scale * lax.rsqrt(var + self.epsilon)
        return scale, bias - mean * scale
