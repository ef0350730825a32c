"""What each child capsule predicts of each parent."""

import functools
import math
from typing import Any

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from widecaps_jax import errors, ops
from widecaps_jax.layers.conv import Norm
from widecaps_jax.ops.contractions import Votes, normed_pose_product, pose_product
from widecaps_jax.ops.maps import batch_moments
from widecaps_jax.ops.norm import Synchronised, of_present
from widecaps_jax.ops.symmetry import Orbits
from widecaps_jax.routing import Children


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


class VoteTransform(Synchronised):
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

    @property
    def has_norm(self) -> bool:
        return self.norm and self.kind != "none"

    @nn.compact
    def __call__(self, children: Children, parents: int, train: bool, gain: float = 1) -> Votes:
        """`gain` multiplies the norm's output. Children that are masked must have the pose 0."""
        chex.assert_shape(children.activation, children.pose.shape[:-1])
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
        symmetry = orbits.of_poses.name
        norm: Any = Norm(gain, symmetry, name="norm") if self.norm else None
        norm = norm and functools.partial(norm.scale_and_shift, self.dim)
        if norm and children.mask is not None:
            norm = of_present(norm, children.mask.mean(dtype=jnp.float32))
        if not symmetry:
            weights = orbits.spread(weights, parents=1 if parents > 1 else None)
            if norm:
                return normed_pose_product(pose, weights, norm, train)
            return pose_product(pose, weights)
        votes = _turned_votes(pose, weights, orbits)
        if not norm:
            return votes
        moments = batch_moments(votes, ops.channel_moments(votes)) if train else None
        return ops.scale_shift(votes, *norm(moments))
