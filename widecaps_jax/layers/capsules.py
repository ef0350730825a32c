"""Primary capsules, and layers that route capsules to their parents."""

import dataclasses
import math
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax import errors, ops
from widecaps_jax.layers import symmetry_checks
from widecaps_jax.layers.conv import Conv, Norm, require_window
from widecaps_jax.layers.votes import VoteTransform
from widecaps_jax.ops.maps import FeatureMap, patches, reshaped
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.ops.symmetry import Group, Orbits
from widecaps_jax.routing import Children, Routed, conformance, registry, revision
from widecaps_jax.routing.spec import route


class Capsules(NamedTuple):
    """Capsules on a grid of one, two or three axes; or with no grid, a set of them."""

    pose: Float[Array, "batch *grid types dim"]
    activation: Float[Array, "batch *grid types"]


class PrimaryCapsules(Synchronised):
    """A convolution, batch norm, a reshape into capsules, and the squash.

    Attributes:
        types: Capsules at each position.
        dim: Numbers in each.
        kernel: The convolution's size; it also takes `stride` and `padding`.
        norm: Over the convolution's `"channels"`, over the numbers of a `"capsule"`, or `"none"`.
            `"layer"` is LayerNorm over each capsule.
        squash: Whether the pose is squashed.
        symmetry: That of the features. `types` then counts every orientation, and is rounded up.
        activation: The squashed pose's `"length"`, or a `"gate"`: a convolution of its own, with
            batch norm and a sigmoid.
        relu: Whether a ReLU follows the convolution, after any norm over its channels.
    """

    types: int = 4
    dim: int = 16
    kernel: int = 3
    stride: int = 2
    padding: str = "SAME"
    norm: str = "channels"
    squash: bool = True
    symmetry: str | None = None
    activation: str = "length"
    relu: bool = False

    @nn.compact
    def __call__(self, x: FeatureMap, train: bool = False) -> Capsules:
        chex.assert_rank(x, {3, 4, 5})
        if self.padding == "VALID":
            require_window(x.shape[1:-1], self.kernel, "the primary capsules' convolution")
        types = Group(self.symmetry).whole(self.types)
        window = (self.kernel, self.stride, self.padding)
        conv = Conv(
            types * self.dim,
            *window,
            norm=self.norm == "channels",
            bias=self.norm == "none",
            symmetry=self.symmetry,
            relu=self.relu,
            name="conv",
        )
        y = ops.at_least_float32(conv(x, train))
        pose = y.reshape(*y.shape[:-1], types, self.dim)
        if self.norm == "capsule":
            pose = Norm(name="norm")(pose, train)
        if self.norm == "layer":
            pose = nn.LayerNorm(1e-5, name="norm")(pose)
        squashed = ops.squash(pose)
        activation = ops.length(squashed)
        if self.activation == "gate":
            gate = Conv(types, *window, symmetry=self.symmetry, name="gate")
            activation = nn.sigmoid(ops.at_least_float32(gate(x, train)))
        return Capsules(squashed if self.squash else pose, activation)


def assert_capsules(capsules: Capsules | Routed, ranks: set[int]) -> None:
    """`ranks` are the numbers of axes that the grid may have."""
    chex.assert_rank(capsules.pose, {rank + 3 for rank in ranks})
    chex.assert_shape(capsules.activation, capsules.pose.shape[:-1])


def windows(capsules: Capsules, kernel: int, stride: int, parents: int) -> Children:
    """The children of each parent position: a sliding window, or with kernel 0 the whole grid."""
    batch, *grid, types, _ = capsules.pose.shape
    rank = len(grid)
    positions = kernel**rank or math.prod(grid)

    def gather(x: Array) -> Array:
        flat = x.reshape(batch, *grid, math.prod(x.shape[rank + 1 :]))
        gathered = patches(flat, kernel, stride) if kernel else flat
        sides = gathered.shape[1:-1] if kernel else (1,) * rank
        return reshaped(gathered, (batch, *sides, positions * types, *x.shape[rank + 2 :]))

    return Children(gather(capsules.pose), gather(capsules.activation), types, positions, parents)


class CapsuleLayer(Synchronised):
    """Votes and routing, from a grid or a set of capsules to their parents.

    Attributes:
        types: Parents at each position.
        router: A name such as `"dynamic"` or `"file.py:name"`, a routing function, or a
            `routing.Router` or its class.
        kernel: The side of a parent's window. 0 is the whole grid, which gives one position.
        stride: From one window to the next.
        padding: `"VALID"`, or `"SAME"`, where children beyond the edge are masked.
        transform: Makes the votes. If it is `shared`, all members of a set have the same weights.
        scale_votes: Divide normalised votes by √children. None: as the router declares.
        symmetry: That of the children, whose `types` count every orientation.
        oriented: With a symmetry, the parents have orientations too, and `types` is rounded up.
            Class capsules have none: a turn permutes the numbers of their poses instead.
    """

    types: int
    router: registry.RouterLike = "fm"
    kernel: int = 0
    stride: int = 1
    padding: str = "VALID"
    transform: VoteTransform = VoteTransform()
    scale_votes: bool | None = None
    symmetry: str | None = None
    oriented: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "router", registry.resolve(self.router))
        if self.padding not in ("VALID", "SAME"):
            raise errors.unknown_name("padding", self.padding, ("VALID", "SAME"))
        super().__post_init__()

    @nn.nowrap
    def _children(self, capsules: Capsules) -> Children:
        group, (_, *grid, types) = Group(self.symmetry), capsules.activation.shape
        if not grid:
            if self.kernel or group.name:
                raise errors.UserError("A set of capsules has no grid, so no kernel or symmetry.")
            layout = (1, types) if self.transform.shared else (types, 1)
            return Children(*capsules, *layout, self.types)
        if self.padding == "VALID":
            require_window(tuple(grid), self.kernel, f"the capsule layer {self.name}")
        if group.name and (grid != [grid[0]] * 2 or types % group.order):
            raise errors.UserError(
                f"The symmetry {group.name} needs a square grid of capsules, with a multiple of "
                f"{group.order} at each position, not {'×'.join(map(str, grid))}×{types}."
            )

        def padded(x: Array) -> Array:
            x, padding = group.centred(x, self.kernel, self.stride, self.padding)
            window, strides = [self.kernel] * len(grid), [self.stride] * len(grid)
            pads = jax.lax.padtype_to_pads(x.shape[1 : 1 + len(grid)], window, strides, padding)
            return jnp.pad(x, [(0, 0), *pads, *[(0, 0)] * (x.ndim - 1 - len(grid))])

        capsules = jax.tree.map(padded, capsules) if self.kernel else capsules
        parents = group.whole(self.types) if self.oriented else self.types
        children = windows(capsules, self.kernel, self.stride, parents)
        return dataclasses.replace(
            children, orbits=Orbits(group, children.positions, self.oriented)
        )

    @nn.nowrap
    def _in_windows(self, present: Array) -> Array:
        """From `[batch, *grid, types]` to each parent position's children. Padding is absent."""
        shares = jnp.asarray(present, jnp.float32)
        return self._children(Capsules(shares[..., None], shares)).activation

    @nn.compact
    def __call__(
        self, capsules: Capsules | Routed, train: bool = False, mask: Array | None = None
    ) -> Routed:
        """Takes poses `[batch, *grid, types, dim]`, and gives the parents' likewise.

        `mask` is shaped as the activations, and True for the capsules that are present. The others
        have no effect on any parent, norm or gradient.
        """
        assert_capsules(capsules, {0, 1, 2, 3})
        spec = registry.in_force(self.router)
        router, is_own = spec.build(), not registry.is_built_in(spec)
        pose, activation = capsules.pose, capsules.activation
        is_padded, everywhere = self.kernel and self.padding == "SAME", activation.shape
        if mask is not None:
            chex.assert_shape(mask, everywhere)
            pose, activation = jnp.where(mask[..., None], pose, 0), jnp.where(mask, activation, 0)
            if is_own and self.is_initializing():
                conformance.require_mask(spec)
        elif is_padded and not revision.is_first():
            mask = jnp.ones(everywhere, bool)
        children = self._children(Capsules(pose, activation))
        if mask is not None:
            children = dataclasses.replace(children, mask=self._in_windows(mask) > 0)

        parents = children.parents if getattr(router, "vote_per_parent", True) else 1
        scaled = spec.trait("scale_votes") if self.scale_votes is None else self.scale_votes
        gain = children.pose.shape[-2] ** -0.5 if scaled else 1
        votes = self.transform.copy(name="votes")(children, parents, train, gain)
        if children.mask is not None and scaled and self.transform.has_norm:
            share = jnp.maximum(children.mask.mean(-1, votes.dtype), gain**2)
            votes *= jax.lax.rsqrt(share)[..., None, None, None]  # By √children that are present.
        elif is_padded and mask is None:
            votes *= self._in_windows(jnp.ones(everywhere, bool))[..., None, None]
        if self.symmetry and self.is_initializing() and is_own:
            unmasked = dataclasses.replace(children, mask=None)
            symmetry_checks.check_router(spec, router, votes.shape, unmasked)
        return route(spec, router, votes, children, train)


def as_capsules(features: FeatureMap, dim: int) -> Capsules:
    """A map's channels, read as poses of `dim` numbers. Their lengths are the activations."""
    pose = features.reshape(*features.shape[:-1], features.shape[-1] // dim, dim)
    return Capsules(pose, ops.length(ops.at_least_float32(pose)))


def as_features(capsules: Capsules | Routed) -> FeatureMap:
    """The poses at each position, side by side as channels."""
    *grid, types, dim = capsules.pose.shape
    return capsules.pose.reshape(*grid, types * dim)


def joined(*parts: Capsules | Routed) -> Capsules:
    """The types of capsules on one grid, together."""
    poses, activations = [x.pose for x in parts], [x.activation for x in parts]
    return Capsules(jnp.concatenate(poses, -2), jnp.concatenate(activations, -1))
