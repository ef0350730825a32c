"""Capsule layers: primary capsules, votes with routing, and attention capsules."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax import errors, ops
from widecaps_jax.models.backbone import Excitation, FeatureMap, require_window
from widecaps_jax.ops.layers import Conv, Norm
from widecaps_jax.ops.portable_conv import patches
from widecaps_jax.ops.votes import pose_product
from widecaps_jax.routing import Children, Routed
from widecaps_jax.routing.spec import RouterSpec, route


class Capsules(NamedTuple):
    """A grid of capsules. A dense layer's grid is 1×1."""

    pose: Float[Array, "batch rows columns types dim"]
    activation: Float[Array, "batch rows columns types"]


class PrimaryCapsules(nn.Module):
    """A convolution, batch norm, a reshape into capsules, and the squash.

    `norm` is over the convolution's "channels", over the numbers of a "capsule", or "none".
    """

    types: int = 4
    dim: int = 16
    kernel: int = 3
    stride: int = 2
    padding: str = "SAME"
    norm: str = "channels"
    squash: bool = True

    @nn.compact
    def __call__(self, x: FeatureMap, train: bool) -> Capsules:
        if self.padding == "VALID":
            require_window(x.shape[1:3], self.kernel, "the primary capsules' convolution")
        window = (self.kernel, self.stride, self.padding)
        after = {"norm": self.norm == "channels", "bias": self.norm == "none"}
        x = Conv(self.types * self.dim, *window, **after, name="conv")(x, train)  # type: ignore[arg-type]
        pose = x.reshape(*x.shape[:3], self.types, self.dim).astype(jnp.float32)
        if self.norm == "capsule":
            pose = Norm(name="norm")(pose, train)
        squashed = ops.squash(pose)
        return Capsules(squashed if self.squash else pose, ops.length(squashed))


class VoteTransform(nn.Module):
    """Each child's vote for each parent.

    A "matrix" vote is the pose, as a square matrix, times a learned one; a "vector" vote is any
    linear map of the pose. With `shared`, children of one type use the same weights everywhere.
    """

    dim: int = 16
    kind: str = "matrix"
    shared: bool = False
    norm: bool = True
    init_std: float = 0.1

    @nn.compact
    def __call__(self, children: Children, parents: int, train: bool, gain: float = 1) -> Array:
        """`gain` multiplies the norm's output."""
        *batch, count, dim = children.pose.shape
        side = math.isqrt(dim)
        if self.kind == "matrix" and (side * side != dim or dim != self.dim):
            raise errors.UserError(
                f"Matrix votes need square poses of one size, but these have {dim} and {self.dim} "
                "numbers. Set model.votes=vector, or change model.primary_dim and "
                "model.capsule_dim."
            )
        rows, inner, columns = (side,) * 3 if self.kind == "matrix" else (1, dim, self.dim)
        shape = (children.types if self.shared else count, parents, inner, columns)
        weights = self.param("weights", nn.initializers.normal(self.init_std), shape)
        weights = jnp.tile(weights, (count // len(weights), 1, 1, 1))
        votes = pose_product(children.pose.reshape(*batch, count, rows, inner), weights)
        return Norm(gain=gain, name="norm")(votes, train) if self.norm else votes


def windows(capsules: Capsules, kernel: int, stride: int, parents: int) -> Children:
    """The children of each parent position: a sliding window, or with kernel 0 the whole grid."""
    batch, rows, columns, types, _ = capsules.pose.shape
    positions = kernel * kernel or rows * columns

    def gather(x: Array) -> Array:
        flat = x.reshape(batch, rows, columns, math.prod(x.shape[3:]))
        grid = patches(flat, kernel, stride) if kernel else flat
        sides = grid.shape[1:3] if kernel else (1, 1)
        return grid.reshape(batch, *sides, positions * types, *x.shape[4:])

    return Children(gather(capsules.pose), gather(capsules.activation), types, positions, parents)


class CapsuleLayer(nn.Module):
    """Votes and routing, into `types` parents at every window. Kernel 0 makes the layer dense."""

    types: int
    router: RouterSpec
    transform: VoteTransform
    kernel: int = 0
    stride: int = 1
    raw_pose: bool = False

    @nn.compact
    def __call__(self, capsules: Capsules, train: bool) -> Routed:
        require_window(capsules.pose.shape[1:3], self.kernel, f"the capsule layer {self.name}")
        children = windows(capsules, self.kernel, self.stride, self.types)
        router = self.router.build(raw_pose=self.raw_pose)
        parents = self.types if getattr(router, "vote_per_parent", True) else 1
        # The margin loss reads a squashed sum of votes, which normalised votes would saturate.
        gain = children.pose.shape[-2] ** -0.5 if self.router.loss == "margin" else 1
        votes = self.transform.copy(name="votes")(children, parents, train, gain)
        return route(self.router, router, votes, children, train)


class AttentionCapsules(nn.Module):
    """Squeeze-and-excitation over the class capsules.

    The gate reads logit / dim, which for FM is the mean of H. It multiplies the pose and whichever
    of logit and activation the loss reads: on the pose alone it would get no gradient.
    """

    units: int = 16
    gates_logit: bool = True
    initial_bias: float = 2.0

    @nn.compact
    def __call__(self, routed: Routed) -> tuple[Routed, Float[Array, "batch classes"]]:
        excitation = Excitation(self.units, self.initial_bias, name="se")
        gate = excitation(routed.logit / routed.pose.shape[-1])
        pose = gate[..., None] * routed.pose
        if self.gates_logit:
            return Routed.from_logit(pose, gate * routed.logit, routed.coupling), gate
        return Routed.from_activation(pose, gate * routed.activation, routed.coupling), gate


class Decoder(nn.Module):
    """Sabour et al.'s reconstruction of the pixels, in 0..1, from one class's pose."""

    widths: tuple[int, ...]
    image_shape: tuple[int, ...]

    @nn.compact
    def __call__(self, poses: Float[Array, "batch classes dim"], labels: Array) -> Array:
        x = poses * jax.nn.one_hot(labels, poses.shape[1])[..., None]
        x = x.reshape(x.shape[0], math.prod(x.shape[1:]))
        for width in self.widths:
            x = nn.relu(nn.Dense(width)(x))
        pixels = nn.sigmoid(nn.Dense(math.prod(self.image_shape))(x))
        return pixels.reshape(x.shape[0], *self.image_shape)
