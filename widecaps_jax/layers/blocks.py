"""Residual layers."""

import dataclasses
import math
from typing import Any, ClassVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax import ops
from widecaps_jax.layers.conv import Conv, Norm, he_normal
from widecaps_jax.ops.maps import Activation, FeatureMap, Scaled, activated
from widecaps_jax.ops.norm import Synchronised, places_in_batch
from widecaps_jax.ops.symmetry import Group


def _uniform_per_example(key: Array, count: int) -> Array:
    """A number in [0, 1) for each of this device's examples, however the batch is divided."""
    places = places_in_batch(count)
    return jax.vmap(lambda place: jax.random.uniform(jax.random.fold_in(key, place)))(places)


def _identity(_: Array, shape: tuple[int, ...], dtype: object = None) -> Array:
    return jnp.eye(math.prod(shape[:-1]), shape[-1]).reshape(shape)


class Excitation(nn.Module):
    """The gate of squeeze-and-excitation (Hu et al. 2018): dense, ReLU, dense, sigmoid."""

    units: int
    initial_bias: float = 0.0

    @nn.compact
    def __call__(self, means: Float[Array, "batch channels"]) -> Float[Array, "batch channels"]:
        chex.assert_shape(means, (..., None))
        hidden = nn.relu(nn.Dense(self.units, kernel_init=he_normal, name="squeeze")(means))
        bias = nn.initializers.constant(self.initial_bias)
        excite = nn.Dense(means.shape[-1], kernel_init=he_normal, bias_init=bias, name="excite")
        return nn.sigmoid(excite(hidden))


class Block(Synchronised):
    """What the residual layers share. A block of your own may subclass it, and need not.

    Attributes:
        width: Channels of the output.
        stride: What each of its sides is divided by.
        inner_ratios: A bottleneck's first two widths, as shares of `width`.
        se_units: Hidden units of squeeze-and-excitation; 0 is none.
        identity_init: The layer starts as its skip alone, and a skip between equal widths as the
            identity. This departs from the paper: with He normal everywhere, sixteen random
            projections leave no path for the gradient, and its SGD is slow to start.
        skip: `"projection"`, or `"identity"` wherever the shape allows it.
        drop_rate: Stochastic depth (Huang et al. 2016), from the random stream "depth".
        symmetry: None, `"p4"` or `"p4m"`, for every convolution and norm.
        kernel: The size of the convolutions that are not 1×1.
        activation: A ReLU is fused with the batch norm and the sum before it.
    """

    preactivated: ClassVar[bool] = False  # Whether it begins with its own norm and activation.
    unused_fields: ClassVar[tuple[str, ...]] = ()

    width: int
    stride: int = 1
    inner_ratios: tuple[float, ...] = (0.25, 0.5)
    se_units: int = 16
    identity_init: bool = True
    skip: str = "projection"
    drop_rate: float = 0.0
    symmetry: str | None = None
    kernel: int = 3
    activation: Activation = dataclasses.field(default_factory=lambda: nn.relu, kw_only=True)

    @nn.nowrap
    def convolution(self, *sizes: Any, **options: Any) -> Conv:
        """A `Conv` with the block's symmetry."""
        return Conv(*sizes, **options, symmetry=self.symmetry)  # type: ignore[misc]

    @nn.nowrap
    def inner_conv(self, *sizes: int, name: str) -> Conv:
        """A convolution with batch norm and the block's activation."""
        return self.convolution(*sizes, activation=self.activation, name=name)

    @nn.nowrap
    def last_conv(self, size: int) -> Conv:
        """The convolution that ends the branch."""
        scale = float(not self.identity_init)
        return self.convolution(self.width, size, initial_scale=scale, name="last")

    def gate(self, branch: Scaled, train: bool) -> Scaled:
        """SE, then stochastic depth, which drops the branch for some examples."""
        if self.se_units:
            group = Group(self.symmetry)
            gate = Excitation(self.se_units, name="se")(group.pool(branch.channel_means()))
            branch = branch.times(group.tile(gate))
        if train and self.drop_rate:
            kept = _uniform_per_example(self.make_rng("depth"), len(branch.x)) >= self.drop_rate
            branch = branch.times(kept[:, None] / (1 - self.drop_rate))
        return branch

    def projection(self, x: FeatureMap, train: bool) -> Scaled:
        """The skip: a 1×1 convolution with batch norm, or x itself."""
        even = x.shape[-1] == self.width
        if self.skip == "identity" and even and self.stride == 1:
            return Scaled(x)
        init = _identity if self.identity_init and even else he_normal
        skip = self.convolution(self.width, 1, self.stride, kernel_init=init, name="skip")
        return skip.scaled(x, train)

    def gated(self, branch: FeatureMap, train: bool) -> FeatureMap:
        """`gate`, for a block that works on plain arrays."""
        return ops.combine(self.gate(Scaled(branch), train))

    def shortcut(self, x: FeatureMap, train: bool) -> FeatureMap:
        """`projection`, as a plain array."""
        return ops.combine(self.projection(x, train))


class Bottleneck(Block):
    """WideCaps' wide bottleneck: 1×1, 3×3, 1×1 and SE, added to a 1×1 projection."""

    @nn.compact
    def __call__(self, x: FeatureMap, train: bool = False) -> FeatureMap:
        narrow, middle = (max(1, round(self.width * ratio)) for ratio in self.inner_ratios)
        y = self.inner_conv(narrow, 1, name="first")(x, train)
        y = self.inner_conv(middle, self.kernel, self.stride, name="middle")(y, train)
        branch = self.gate(self.last_conv(1).scaled(y, train), train)
        return activated(self.activation, branch, self.projection(x, train))


class Basic(Block):
    """Two 3×3 convolutions and SE, added to a 1×1 projection."""

    unused_fields: ClassVar[tuple[str, ...]] = ("inner_ratios",)

    @nn.compact
    def __call__(self, x: FeatureMap, train: bool = False) -> FeatureMap:
        first = self.inner_conv(self.width, self.kernel, self.stride, name="first")
        branch = self.gate(self.last_conv(self.kernel).scaled(first(x, train), train), train)
        return activated(self.activation, branch, self.projection(x, train))


class Preactivation(Block):
    """He et al.'s (2016) block: norm and ReLU come first, and most skips are the identity."""

    preactivated: ClassVar[bool] = True
    unused_fields: ClassVar[tuple[str, ...]] = ("inner_ratios", "identity_init", "skip")

    @nn.nowrap
    def skipped(self, raw: FeatureMap, normed: FeatureMap, projects: bool) -> FeatureMap:
        """What the skip reads."""
        return normed if projects else raw

    @nn.compact
    def __call__(self, x: FeatureMap, train: bool = False) -> FeatureMap:
        y = Norm(symmetry=self.symmetry, activation=self.activation, name="entry")(x, train)
        projects = self.stride > 1 or x.shape[-1] != self.width
        x = self.skipped(x, y, projects)
        if projects:
            skip = self.convolution(self.width, 1, self.stride, norm=False, bias=False, name="skip")
            x = skip(x, train)
        first = self.inner_conv(self.width, self.kernel, self.stride, name="first")
        last = self.convolution(self.width, self.kernel, norm=False, bias=False, name="last")
        return ops.combine(self.gate(last.scaled(first(y, train), train), train), Scaled(x))


class RawSkip(Preactivation):
    """Zhao et al.'s: every skip reads the raw input. The first norm and ReLU are the stem's."""

    follows_stem: bool = False

    @nn.nowrap
    def skipped(self, raw: FeatureMap, normed: FeatureMap, projects: bool) -> FeatureMap:
        return normed if self.follows_stem else raw


BLOCKS: dict[str, type[nn.Module]] = {
    "bottleneck": Bottleneck,
    "basic": Basic,
    "preactivation": Preactivation,
    "raw_skip": RawSkip,
}
