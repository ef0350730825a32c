"""Primary capsules, and layers of votes and routing."""

import dataclasses
import functools
import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax import errors, ops
from widecaps_jax.layers import symmetry_checks
from widecaps_jax.layers.conv import Conv, Norm, require_window
from widecaps_jax.ops.contractions import Votes, normed_pose_product, pose_product
from widecaps_jax.ops.maps import FeatureMap, patches
from widecaps_jax.ops.symmetry import Group, Orbits
from widecaps_jax.routing import Children, Routed, registry
from widecaps_jax.routing.spec import route


class Capsules(NamedTuple):
    """A grid of capsules. It has one, two or three axes, and a dense layer's are all 1."""

    pose: Float[Array, "batch *grid types dim"]
    activation: Float[Array, "batch *grid types"]


class PrimaryCapsules(nn.Module):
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


def _turned_votes(pose: Array, weights: Array, orbits: Orbits) -> Votes:
    """Votes for class capsules: a child of orientation g votes as an upright one, moved by g."""
    (*batch, count, rows, inner), (_, parents, _, columns) = pose.shape, weights.shape
    if rows * columns % orbits.group.order:
        raise errors.UserError(
            f"With the symmetry {orbits.group.name}, a class pose has a part for each orientation. "
            f"Make model.capsule_dim={rows * columns} a multiple of {orbits.group.order}."
        )
    maps = jnp.eye(rows, dtype=weights.dtype)[:, None, None, :, None]  # From all of a pose at once.
    maps = maps * weights.swapaxes(1, 2)[:, None, :, :, None]
    maps = orbits.spread(maps.reshape(-1, rows * inner, parents, rows * columns), None, numbers=-1)
    flat = pose.reshape(*batch, count, rows * inner)
    votes = ops.grouped_product(flat, maps.reshape(count, rows * inner, -1))
    return votes.reshape(*batch, count, parents, rows * columns)


class VoteTransform(nn.Module):
    """Each child's vote for each parent.

    Attributes:
        dim: Numbers in a vote, and so in a parent's pose.
        kind: A `"matrix"` vote is the pose, as a square matrix, times a learned one. A `"vector"`
            vote is any linear map of the pose. With `"none"` it is the pose itself.
        shared: Children of one type use the same weights at every position.
        norm: Batch norm over the votes' numbers.
        init_std: Deviation of the initial weights.
    """

    dim: int = 16
    kind: str = "matrix"
    shared: bool = False
    norm: bool = True
    init_std: float = 0.1

    @nn.compact
    def __call__(self, children: Children, parents: int, train: bool, gain: float = 1) -> Votes:
        """`gain` multiplies the norm's output."""
        *batch, count, dim = children.pose.shape
        if self.kind == "none":
            if children.orbits.of_poses.name:
                raise errors.UserError("With a symmetry, class capsules need model.class_votes.")
            return jnp.broadcast_to(children.pose[..., None, :], (*batch, count, parents, dim))
        side = math.isqrt(dim)
        if self.kind == "matrix" and (side * side != dim or dim != self.dim):
            raise errors.UserError(
                f"Matrix votes need square poses of one size, but these have {dim} and {self.dim} "
                "numbers. Set model.votes=vector, or change model.primary_dim and "
                "model.capsule_dim."
            )
        rows, inner, columns = (side,) * 3 if self.kind == "matrix" else (1, dim, self.dim)
        orbits, upright = children.orbits, children.orbits.group.types
        shape = (upright(children.types if self.shared else count), parents, inner, columns)
        weights = self.param("weights", nn.initializers.normal(self.init_std), shape)
        weights = jnp.tile(weights, (upright(count) // len(weights), 1, 1, 1))
        pose = children.pose.reshape(*batch, count, rows, inner)
        if symmetry := orbits.of_poses.name:
            votes = _turned_votes(pose, weights, orbits)
            return Norm(gain, symmetry, name="norm")(votes, train) if self.norm else votes
        weights = orbits.spread(weights, parents=1 if parents > 1 else None)
        if not self.norm:
            return pose_product(pose, weights)
        norm = functools.partial(Norm(gain, name="norm").scale_and_shift, self.dim)
        return normed_pose_product(pose, weights, norm, train)


def windows(capsules: Capsules, kernel: int, stride: int, parents: int) -> Children:
    """The children of each parent position: a sliding window, or with kernel 0 the whole grid."""
    batch, *grid, types, _ = capsules.pose.shape
    rank = len(grid)
    positions = kernel**rank or math.prod(grid)

    def gather(x: Array) -> Array:
        flat = x.reshape(batch, *grid, math.prod(x.shape[rank + 1 :]))
        gathered = patches(flat, kernel, stride) if kernel else flat
        sides = gathered.shape[1:-1] if kernel else (1,) * rank
        return gathered.reshape(batch, *sides, positions * types, *x.shape[rank + 2 :])

    return Children(gather(capsules.pose), gather(capsules.activation), types, positions, parents)


class CapsuleLayer(nn.Module):
    """Votes and routing, from a grid of capsules to a grid of their parents.

    Attributes:
        types: Parents at each position.
        router: A name such as `"dynamic"` or `"file.py:name"`, a routing function, or a
            `routing.Router` or its class.
        kernel: The side of a parent's window. 0 is the whole grid, which gives one position.
        stride: From one window to the next.
        padding: `"VALID"`, or `"SAME"`, where children beyond the edge have no vote or activation.
        transform: Makes the votes.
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

    @nn.compact
    def __call__(self, capsules: Capsules | Routed, train: bool = False) -> Routed:
        """Takes poses `[batch, *grid, types, dim]`, and gives the parents' likewise."""
        spec = registry.resolve(self.router)
        router, children = (
            spec.build(),
            self._children(Capsules(capsules.pose, capsules.activation)),
        )
        parents = children.parents if getattr(router, "vote_per_parent", True) else 1
        scaled = spec.trait("scale_votes") if self.scale_votes is None else self.scale_votes
        gain = children.pose.shape[-2] ** -0.5 if scaled else 1
        votes = self.transform.copy(name="votes")(children, parents, train, gain)
        if self.kernel and self.padding == "SAME":  # The norm's shift gave the padding a vote.
            ones = jnp.ones_like(capsules.activation[:1])
            votes *= self._children(Capsules(ones[..., None], ones)).activation[..., None, None]
        if self.symmetry and self.is_initializing() and not registry.is_built_in(spec):
            symmetry_checks.check_router(spec, router, votes.shape, children)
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
