"""Convolution and batch norm."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from widecaps_jax import errors, ops
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.ops.norm import BatchNorm
from widecaps_jax.ops.symmetry import Group

he_normal = nn.initializers.he_normal()


def require_window(grid: tuple[int, ...], size: int, layer: str) -> None:
    """Refuses a grid that has no room for one whole window."""
    if min(grid) < size:
        raise errors.UserError(
            f"The images are too small for this model: {layer} needs {size}×{size} positions and "
            f"gets {grid[0]}×{grid[1]}. Raise data.image_size, or lower the model's strides."
        )


def _normalising(norm: BatchNorm, x: Array | None, group: Group) -> tuple[Array, Array]:
    """The scale and shift for a batch, or for evaluation. All orientations of a type share them."""
    moments = None if x is None else group.pool(jnp.stack(ops.channel_moments(x)).mean(1))
    scale, shift = norm(moments)
    return group.tile(scale), group.tile(shift)


class Norm(nn.Module):
    """Batch norm over the last axis, times a fixed `gain`."""

    gain: float = 1.0
    symmetry: str | None = None

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        group = Group(self.symmetry)
        norm = BatchNorm((group.types(x.shape[-1]),), name="norm")
        scale, shift = _normalising(norm, x if train else None, group)
        return ops.scale_shift(x, self.gain * scale, self.gain * shift)


class Conv(nn.Module):
    """A square convolution, followed by batch norm, or else by an optional bias.

    It computes in the type of its input. On a CPU it trains several times faster than `nn.Conv`.

    With a `symmetry` it is a group convolution, and `features` counts every orientation of every
    type, rounded up. The first such layer `lifts` the image, which has no orientations.
    """

    features: int
    size: int = 1
    stride: int = 1
    padding: str = "SAME"
    norm: bool = True
    bias: bool = True
    kernel_init: nn.initializers.Initializer = he_normal
    initial_scale: float = 1.0
    symmetry: str | None = None
    lifts: bool = False

    @nn.compact
    def __call__(self, x: FeatureMap, train: bool = False) -> FeatureMap:
        group = Group(self.symmetry)
        orientations, types = 1 if self.lifts else group.order, group.types(self.features)
        if x.shape[-1] % orientations:
            raise errors.UserError(
                f"With the symmetry {group.name}, a convolution reads channels in multiples of "
                f"{orientations}, not {x.shape[-1]}. The first one, on images, needs lifts=True."
            )
        # The last two axes count types, so that an optimizer sees a kernel like any other.
        shape = (self.size, self.size * orientations, x.shape[-1] // orientations, types)
        kernel = group.filter_bank(self.param("kernel", self.kernel_init, shape), self.lifts)
        x, padding = group.centred(x, self.size, self.stride, self.padding)

        def convolved(kernel: Array, bias: Array | None = None) -> FeatureMap:
            return ops.conv(x, kernel, bias, stride=self.stride, padding=padding)

        if not self.norm:
            bias = self.param("bias", nn.initializers.zeros, (types,)) if self.bias else None
            return convolved(kernel, None if bias is None else group.tile(bias))
        norm = BatchNorm((types,), self.initial_scale, name="norm")
        if train:
            y = convolved(kernel)
            return ops.scale_shift(y, *_normalising(norm, y, group))
        scale, shift = _normalising(norm, None, group)  # Fixed statistics fold into the kernel.
        return convolved(kernel * scale, shift)
