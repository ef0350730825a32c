"""DeepCaps (Rajasegaran et al., arXiv 1904.09546): four residual cells of convolutional capsules.

In the last cell the authors' code squashes over all positions at once, and reshapes its input to
channels-first without transposing it. Both look like slips, and this file follows the paper.
"""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from widecaps_jax import layers, ops
from widecaps_jax.layers.capsules import as_capsules, as_features, joined
from widecaps_jax.layers.decoder import kept_capsules
from widecaps_jax.layers.head import without_grid
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.routing import Children, Routed, Router, coupled, registry
from widecaps_jax.routing.base import Votes

TYPES = 32
glorot = nn.initializers.glorot_uniform()  # Keras' default, which the authors keep.


class Routing3D(Router):
    """Algorithm 1: dynamic routing whose softmax spans the parents' types and all positions."""

    iterations: int = 3

    @nn.compact
    def __call__(self, votes: Votes, children: Children, train: bool) -> Routed:
        bias = self.param("bias", nn.initializers.constant(0.1), votes.shape[-2:])
        b = jnp.zeros((1, *votes.shape[1:-1]))  # At first the same for every image.
        parents_and_positions = (*range(1, votes.ndim - 3), -1)
        for _ in range(self.iterations):
            c = jnp.broadcast_to(nn.softmax(b, parents_and_positions), votes.shape[:-1])
            c = coupled(c, 1 / (math.prod(votes.shape[1:-3]) * votes.shape[-2]))
            v = ops.squash(ops.weighted_sum(c, votes) + bias)
            b += ops.agreement(votes, v)
        return Routed.from_activation(v, ops.length(v), c)


class ConvCaps(nn.Module):
    """A 3×3 convolution over all types' poses, and the squash: routing with a single round."""

    dim: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        y = layers.Conv(
            TYPES * self.dim,
            3,
            self.stride,
            norm=False,
            bias=False,
            kernel_init=glorot,
            name="conv",
        )(x)
        pose = ops.squash(ops.at_least_float32(as_capsules(y, self.dim).pose))
        return pose.reshape(y.shape).astype(x.dtype)


class Cell(nn.Module):
    """Halves the grid, and adds two more layers to a skip, which is routed in the last cell."""

    dim: int
    routed: bool = False

    @nn.compact
    def __call__(self, x: FeatureMap, train: bool) -> FeatureMap:
        h = ConvCaps(self.dim, 2, name="down")(x)
        if self.routed:
            layer = layers.ConvCapsuleLayer(
                TYPES, self.dim, router=Routing3D, kernel_init=glorot, name="routed"
            )
            skip = as_features(layer(as_capsules(h, self.dim), train)).astype(x.dtype)
        else:
            skip = ConvCaps(self.dim, name="across")(h)
        return ConvCaps(self.dim, name="second")(ConvCaps(self.dim, name="first")(h)) + skip


class ClassIndependentDecoder(nn.Module):
    """Rebuilds an image from one pose, without being told which class it is of."""

    image_shape: tuple[int, ...]

    @nn.compact
    def __call__(self, poses: Array, labels: Array | None = None, train: bool = False) -> Array:
        *sides, channels = self.image_shape
        widths = (32, 16, 8) if min(sides) >= 64 else (32, 16)
        grid = [math.ceil(side / 2 ** len(widths)) for side in sides]
        pose = jnp.sum(poses * kept_capsules(poses, labels)[..., None], 1)
        x = nn.relu(nn.Dense(16 * math.prod(grid), kernel_init=glorot)(pose)).reshape(-1, *grid, 16)
        x = layers.ConvTransposed(64, 3, 1, kernel_init=glorot)(layers.Norm()(x, train))
        for width in widths:
            x = layers.ConvTransposed(width, 3, 2, kernel_init=glorot)(x)
        return nn.relu(layers.ConvTransposed(channels, 3, 1, kernel_init=glorot)(x))[
            :, *map(slice, sides)
        ]


class DeepCaps(Synchronised):
    """The capsules of the last two cells vote for a class capsule of 32 numbers.

    Attributes:
        router: Of the class capsules: dynamic routing with a learned bias, unless another is given.
    """

    num_classes: int
    router: registry.RouterLike = "capsnet"

    @nn.nowrap
    def decoder_for(self, shape: tuple[int, ...]) -> nn.Module:
        return ClassIndependentDecoder(shape, name="decoder")

    @nn.compact
    def __call__(
        self, images: FeatureMap, train: bool = False, labels: Array | None = None
    ) -> layers.Output:
        x = layers.Conv(128, 3, norm=False, relu=True, kernel_init=glorot, name="conv")(images)
        x = layers.Norm(name="norm")(x, train)
        x = Cell(8, name="cell2")(Cell(4, name="cell1")(x, train), train)
        third = Cell(8, name="cell3")(x, train)
        fourth = Cell(8, routed=True, name="cell4")(third, train)

        flat = (ops.at_least_float32(y).reshape(y.shape[0], 1, -1) for y in (fourth, third))
        children = joined(*(as_capsules(y, 8) for y in flat))
        # Glorot's deviation, as Keras counts the fans of `[children, classes, 32, 8]`.
        std = (2 / (children.pose.shape[-2] * self.num_classes * (32 + 8))) ** 0.5
        votes = layers.VoteTransform(32, "vector", norm=False, init_std=std, parent=None)
        layer = layers.CapsuleLayer(self.num_classes, self.router, transform=votes, name="classes")
        classes = without_grid(layer(children, train))

        labels = classes.logit.argmax(-1) if labels is None else labels
        rebuilt = self.decoder_for(images.shape[1:])(classes.pose, labels, train)
        return layers.Output(classes, {"primary": children, "classes": classes}, None, rebuilt)
