"""Batch norm's state, and the axis of devices that it is synchronised over."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

# From E[x] and E[x²] as one array, or None in evaluation, to the scale and shift for x.
Norm = Callable[[Array | None], tuple[Array, Array]]
_axis = jax.make_user_context(default_value=None)  # Part of jit's cache key.


def synchronised(axis_name: Hashable | None) -> contextlib.AbstractContextManager[object]:
    """Within the block, every layer that has no `axis_name` of its own takes this one."""
    return contextlib.nullcontext() if axis_name is None else _axis(axis_name)


def mean_over_devices(x: Array) -> Array:
    return x if _axis.value is None else lax.pmean(x, _axis.value)


def whole_batch(x: Array) -> Array:
    """The examples of all devices."""
    return x if _axis.value is None else lax.all_gather(x, _axis.value, tiled=True)


def places_in_batch(count: int) -> Array:
    """Of this device's examples, among those of all devices."""
    return jnp.arange(count) + (0 if _axis.value is None else count * lax.axis_index(_axis.value))


class Synchronised(nn.Module):
    """A module with batch norm somewhere inside it.

    Attributes:
        axis_name: As in Flax: the axis of `pmap`, `shard_map` or `vmap` that batch statistics are
            averaged over. The modules that it calls take it too. `jit` with shardings needs none.
    """

    _: dataclasses.KW_ONLY
    axis_name: Hashable | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        def handing_down(method: Callable) -> Callable:
            @functools.wraps(method)
            def call(self: Synchronised, *args: Any, **kwargs: Any) -> Any:
                with synchronised(None if self.is_initializing() else self.axis_name):
                    return method(self, *args, **kwargs)

            return call

        for name, method in list(vars(cls).items()):
            if getattr(method, "compact", False):
                setattr(cls, name, handing_down(method))
        super().__init_subclass__(**options)


class BatchNorm(nn.Module):
    """Batch norm's parameters and running statistics.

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


def of_present(norm: Norm, share: Array) -> Norm:
    """The norm for a batch of which this share is present, and the rest is zeros."""

    def normalising(moments: Array | None) -> tuple[Array, Array]:
        if moments is None:
            return norm(None)
        return norm(moments / jnp.maximum(mean_over_devices(share), 1e-9))

    return normalising
