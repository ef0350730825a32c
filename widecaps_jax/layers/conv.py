"""Convolution and batch norm, over as many axes of space as the input has."""

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from widecaps_jax import errors, ops
from widecaps_jax.ops.convolutions import conv_and_moments
from widecaps_jax.ops.maps import Activation, FeatureMap, Scaled, activated, batch_moments
from widecaps_jax.ops.norm import BatchNorm, Synchronised
from widecaps_jax.ops.symmetry import Group

he_normal = nn.initializers.he_normal()


def require_window(grid: tuple[int, ...], size: int, layer: str) -> None:
    """Refuses a grid that has no room for one whole window."""
    if min(grid) < size:
        needed, found = ("×".join(map(str, sides)) for sides in ([size] * len(grid), grid))
        raise errors.UserError(
            f"The images are too small for this model: {layer} needs {needed} positions and "
            f"gets {found}. Raise data.image_size, or lower the model's strides."
        )


def require_multiple(x: FeatureMap, multiple: int) -> None:
    """Refuses a map that an encoder could not halve, and a decoder double again, often enough."""
    if any(side % multiple for side in x.shape[1:-1]):
        raise errors.UserError(
            f"This network needs sides that are multiples of {multiple}, not "
            f"{'×'.join(map(str, x.shape[1:-1]))}. Change data.patch_size."
        )


def stored_shape(rank: int, size: int, inputs: int, outputs: int) -> tuple[int, ...]:
    """A kernel of any rank is stored with four axes, by which an optimizer knows it."""
    return (size if rank > 1 else 1, size ** max(rank - 1, 1), inputs, outputs)


def _normalising(norm: BatchNorm, moments: Array | None, group: Group) -> tuple[Array, Array]:
    """The scale and shift for a batch, or for evaluation. All orientations of a type share them."""
    scale, shift = norm(None if moments is None else group.pool(moments))
    return group.tile(scale), group.tile(shift)


class Norm(Synchronised):
    """Batch norm over the last axis, times a fixed `gain`, and then any `activation` or `relu`."""

    gain: float = 1.0
    symmetry: str | None = None
    relu: bool = False
    activation: Activation | None = None

    def __call__(self, x: Array, train: bool = False) -> Array:
        chex.assert_shape(x, (None, ..., None))
        moments = batch_moments(x, ops.channel_moments(x)) if train else None
        scaled = Scaled(x, *self.scale_and_shift(x.shape[-1], moments))
        return activated(nn.relu if self.relu else self.activation, scaled)

    @nn.compact
    def scale_and_shift(self, channels: int, moments: Array | None) -> tuple[Array, Array]:
        """From the batch's E[x] and E[x²], or from None in evaluation."""
        group = Group(self.symmetry)
        norm = BatchNorm((group.types(channels),), name="norm")
        scale, shift = _normalising(norm, moments, group)
        return self.gain * scale, self.gain * shift


class Conv(Synchronised):
    """A convolution, then batch norm or else an optional bias, and then any `activation`.

    `relu=True` is short for `activation=nn.relu`, which is fused with what comes before it.

    It takes its rank from its input, which may be signals, images or volumes, and computes in the
    input's type. On a CPU it trains several times faster than `nn.Conv`.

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
    relu: bool = False
    dilation: int = 1
    activation: Activation | None = None

    def __call__(self, x: FeatureMap, train: bool = False) -> FeatureMap:
        activation = nn.relu if self.relu else self.activation
        if self.norm and train:
            return activated(activation, self._convolved(x, train, False))
        y = self._convolved(x, train, activation is nn.relu).x
        return y if activation is None or activation is nn.relu else activation(y)

    def scaled(self, x: FeatureMap, train: bool = False) -> Scaled:
        """The result before any activation, with the batch norm left for `ops.combine` to apply."""
        return self._convolved(x, train, False)

    @nn.nowrap
    def _kernel(self, x: FeatureMap, group: Group) -> Array:
        rank, orientations = x.ndim - 2, 1 if self.lifts else group.order
        if rank not in (1, 2, 3) or (group.name and rank != 2):
            needed = f"With the symmetry {group.name}, a convolution takes images"
            needed = needed if group.name else "A convolution takes signals, images or volumes"
            raise errors.UserError(f"{needed}, with the channels last, not the shape {x.shape}.")
        if x.shape[-1] % orientations:
            raise errors.UserError(
                f"With the symmetry {group.name}, a convolution reads channels in multiples of "
                f"{orientations}, not {x.shape[-1]}. The first one, on images, needs lifts=True."
            )
        # The last two axes count types, so that an optimizer sees a kernel like any other.
        rows, columns, *types = stored_shape(
            rank, self.size, x.shape[-1] // orientations, group.types(self.features)
        )
        kernel = self.param("kernel", self.kernel_init, (rows, columns * orientations, *types))
        return group.filter_bank(kernel, self.lifts).reshape(*[self.size] * rank, x.shape[-1], -1)

    @nn.compact
    def _convolved(self, x: FeatureMap, train: bool, relu: bool) -> Scaled:
        group = Group(self.symmetry)
        kernel, types, bias = self._kernel(x, group), group.types(self.features), None
        x, padding = group.centred(jnp.asarray(x), self.size, self.stride, self.padding)
        norm = BatchNorm((types,), self.initial_scale, name="norm") if self.norm else None
        if norm and not train:  # Fixed statistics fold into the kernel.
            scale, bias = _normalising(norm, None, group)
            kernel *= scale
        elif self.bias and not norm:
            bias = group.tile(self.param("bias", nn.initializers.zeros, (types,)))
        y, moments = conv_and_moments(
            x, kernel, bias, stride=self.stride, padding=padding, dilation=self.dilation, relu=relu
        )
        if norm and train:
            return Scaled(y, *_normalising(norm, batch_moments(y, moments), group), moments[0])
        return Scaled(y, mean=moments[0])


class ConvTransposed(nn.Module):
    """A transposed convolution of any rank, which multiplies every side by `stride`."""

    features: int
    size: int = 2
    stride: int = 2
    bias: bool = True
    kernel_init: nn.initializers.Initializer = he_normal

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        chex.assert_rank(x, {3, 4, 5})
        rank, channels = x.ndim - 2, (x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, stored_shape(rank, self.size, *channels))
        y = ops.conv_transposed(x, kernel.reshape(*[self.size] * rank, *channels), self.stride)
        if not self.bias:
            return y
        return y + self.param("bias", nn.initializers.zeros, (self.features,)).astype(y.dtype)
