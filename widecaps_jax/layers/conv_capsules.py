"""Capsule layers whose votes are a convolution (SegCaps; LaLonde and Bagci, arXiv 1804.04241)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from widecaps_jax import ops
from widecaps_jax.layers.capsules import Capsules, assert_capsules
from widecaps_jax.layers.conv import Conv, ConvTransposed, Norm, he_normal
from widecaps_jax.ops.maps import reshaped
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.routing import Children, Routed, registry
from widecaps_jax.routing.spec import route


class ConvCapsuleLayer(Synchronised):
    """Each type of child casts one vote for each parent, from a convolution of its poses.

    The convolution sums the window before routing, so the votes are `[batch, *grid, child types,
    parent types, dim]`: a `CapsuleLayer` has as many for every position of the window. The grid has
    one, two or three axes, and is padded as `"SAME"`. A router that reads the children's own poses
    or activations gets those at the middle of the window.

    Attributes:
        types: Parents at each position.
        dim: Numbers in a parent's pose.
        kernel: The side of the window.
        stride: What each side of the grid is divided by.
        router: As for `CapsuleLayer`.
        shared: All types of child use one kernel, as in SegCaps. Otherwise each has its own.
        bias: Whether the votes have a bias.
        norm: Batch norm over the votes' numbers, divided by √children if the router declares so.
        kernel_init: Of the convolutions.
    """

    types: int
    dim: int = 16
    kernel: int = 3
    stride: int = 1
    router: registry.RouterLike = "dynamic"
    shared: bool = True
    bias: bool = False
    norm: bool = False
    kernel_init: nn.initializers.Initializer = he_normal

    def __post_init__(self) -> None:
        object.__setattr__(self, "router", registry.resolve(self.router))
        super().__post_init__()

    @nn.nowrap
    def _convolution(self, features: int, name: str) -> nn.Module:
        sizes = (features, self.kernel, self.stride)
        return Conv(*sizes, norm=False, bias=self.bias, kernel_init=self.kernel_init, name=name)

    @nn.nowrap
    def _on_parents_grid(self, x: Array, rank: int) -> Array:
        strides = [self.stride if 1 <= axis <= rank else 1 for axis in range(x.ndim)]
        return lax.slice(x, [0] * x.ndim, x.shape, strides)

    @nn.nowrap
    def _votes(self, pose: Array, parents: int) -> Array:
        (batch, *grid, types, dim), features = pose.shape, parents * self.dim
        if self.shared:
            by_type = reshaped(jnp.moveaxis(pose, -2, 1), (batch * types, *grid, dim))
            votes = self._convolution(features, "votes")(by_type)
            votes = jnp.moveaxis(reshaped(votes, (batch, types, *votes.shape[1:])), 1, -2)
        else:
            each = [self._convolution(features, f"votes{i}")(pose[..., i, :]) for i in range(types)]
            votes = jnp.stack(each, -2)
        return ops.at_least_float32(votes).reshape(*votes.shape[:-1], parents, self.dim)

    @nn.compact
    def __call__(self, capsules: Capsules | Routed, train: bool = False) -> Routed:
        """Takes poses `[batch, *grid, types, dim]`, and gives the parents' likewise."""
        assert_capsules(capsules, {1, 2, 3})
        spec = registry.in_force(self.router)
        router, (_, *grid, count) = spec.build(), capsules.activation.shape
        voted_for = self.types if getattr(router, "vote_per_parent", True) else 1
        votes = self._votes(capsules.pose, voted_for)
        if self.norm:
            votes = Norm(count**-0.5 if spec.trait("scale_votes") else 1, name="norm")(votes, train)
        pose, activation = (
            ops.at_least_float32(self._on_parents_grid(x, len(grid)))
            for x in (capsules.pose, capsules.activation)
        )
        return route(spec, router, votes, Children(pose, activation, count, 1, self.types), train)


class ConvCapsuleTransposed(ConvCapsuleLayer):
    """A `ConvCapsuleLayer` with a transposed convolution: `stride` multiplies each side."""

    kernel: int = 4
    stride: int = 2

    @nn.nowrap
    def _convolution(self, features: int, name: str) -> nn.Module:
        sizes = (features, self.kernel, self.stride)
        return ConvTransposed(*sizes, bias=self.bias, kernel_init=self.kernel_init, name=name)

    @nn.nowrap
    def _on_parents_grid(self, x: Array, rank: int) -> Array:
        for axis in range(1, rank + 1):
            x = jnp.repeat(x, self.stride, axis)
        return x
