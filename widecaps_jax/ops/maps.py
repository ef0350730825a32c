"""Operations on feature maps: `[batch, *space, channels]`, with one, two or three axes of space."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from widecaps_jax.ops.twins import twinned
from widecaps_jax.ops.vectors import at_least_float32

FeatureMap = Float[Array, "batch *space channels"]
PerChannel = Float[Array, "*batch channels"]
Activation = Callable[[Array], Array]
Moments = tuple[PerChannel, PerChannel]


def space_axes(x: Array) -> tuple[int, ...]:
    """Those between the batch and the channels."""
    return tuple(range(1, x.ndim - 1))


@twinned
def channel_moments(x: FeatureMap) -> Moments:
    """E[x] and E[x²] over each example's positions, both `[batch, channels]`."""
    x = at_least_float32(x)
    return x.mean(space_axes(x)), jnp.square(x).mean(space_axes(x))


@twinned
def batch_moments(x: FeatureMap, by_example: Moments) -> Float[Array, "2 channels"]:
    """E[x] and E[x²] over the whole batch, given the `channel_moments` of x."""
    return jnp.stack([moment.mean(0) for moment in by_example])


class Scaled(NamedTuple):
    """Stands for `x · scale + shift`, which has not been computed yet.

    Batch norm and a gate only change the scale and the shift, which are `[channels]` or
    `[batch, channels]`. So `combine` can apply both, add a skip and take the ReLU in one pass over
    memory. `mean` is that of x over each example's positions, if it is known already.
    """

    x: FeatureMap
    scale: PerChannel | float = 1.0
    shift: PerChannel | float = 0.0
    mean: PerChannel | None = None

    def times(self, gate: PerChannel) -> "Scaled":
        """The map times a gate for each example and channel."""
        return self._replace(scale=self.scale * gate, shift=self.shift * gate)

    def channel_means(self) -> PerChannel:
        """The map's mean over each example's positions."""
        mean = channel_moments(self.x)[0] if self.mean is None else self.mean
        return mean * self.scale + self.shift


@twinned
def combine(first: Scaled, second: Scaled | None = None, *, relu: bool = False) -> FeatureMap:
    """`first + second`, and then the ReLU if it is asked for, in the type of `first.x`."""

    def over_space(values: PerChannel | float) -> Array:
        is_per_example = jnp.ndim(values) == 2
        return jnp.expand_dims(values, space_axes(first.x) * is_per_example)

    y = first.x * over_space(first.scale) + over_space(first.shift)
    if second is not None:
        y += second.x * over_space(second.scale) + over_space(second.shift)
    return (jax.nn.relu(y) if relu else y).astype(first.x.dtype)


def activated(activation: Activation | None, first: Scaled, second: Scaled | None = None) -> Array:
    """`combine`, and then any activation. A ReLU is taken in the same pass."""
    y = combine(first, second, relu=activation is jax.nn.relu)
    return y if activation in (None, jax.nn.relu) else activation(y)  # type: ignore[misc]


def scale_shift(x: FeatureMap, scale: PerChannel, shift: PerChannel | None = None) -> FeatureMap:
    """x · scale + shift, in the type of x. Each is `[channels]` or `[batch, channels]`."""
    return combine(Scaled(x, scale, 0.0 if shift is None else shift))


def patches(x: FeatureMap, size: int, stride: int) -> FeatureMap:
    """Every whole window of a map, with its positions' channels side by side."""
    spans, strides = [n - size + 1 for n in x.shape[1:-1]], (1, *[stride] * (x.ndim - 2), 1)
    shifted = []
    for corner in itertools.product(range(size), repeat=x.ndim - 2):
        ends = (start + span for start, span in zip(corner, spans, strict=True))
        shifted.append(lax.slice(x, (0, *corner, 0), (x.shape[0], *ends, x.shape[-1]), strides))
    return jnp.concatenate(shifted, axis=-1)


def reshaped(x: Array, shape: tuple[int, ...]) -> Array:
    """Keeps an explicit sharding of the first axis, which JAX cannot follow through any reshape."""
    if not (sharding := jax.typeof(x).sharding).mesh.explicit_axes:
        return x.reshape(shape)
    return lax.reshape(x, shape, out_sharding=sharding.update(spec=jax.P(sharding.spec[0])))
