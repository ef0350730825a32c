"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, arXiv 2101.12491).

Its self-attention routing is in `routing/attention.py`.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from widecaps_jax import layers, ops
from widecaps_jax.layers.capsules import as_capsules
from widecaps_jax.layers.conv import require_window
from widecaps_jax.layers.decoder import kept_capsules
from widecaps_jax.layers.head import without_grid
from widecaps_jax.ops.maps import FeatureMap, space_axes
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.routing import registry


def squash(x: Array) -> Array:
    """(1 − exp(−‖x‖)) · x / ‖x‖."""
    return -jnp.expm1(-ops.length(x))[..., None] * ops.normalize(x)


class DepthwiseCapsules(nn.Module):
    """A linear depthwise convolution as large as the map, read as capsules of 8 numbers."""

    @nn.compact
    def __call__(self, x: FeatureMap) -> layers.Capsules:
        x, grid, channels = ops.at_least_float32(x), x.shape[1:-1], x.shape[-1]
        start = nn.initializers.normal(math.prod(x.shape[1:]) ** -0.5)
        weights = self.param("weights", start, (*grid, channels))
        bias = self.param("bias", nn.initializers.zeros, (channels,))
        pose = squash(
            as_capsules(jnp.sum(x * weights, space_axes(x), keepdims=True) + bias, 8).pose
        )
        return layers.Capsules(pose, ops.length(pose))


class UpsamplingDecoder(nn.Module):
    """The decoder for smallNORB: from 8×8, three doublings give 48×48."""

    image_shape: tuple[int, ...]

    @nn.compact
    def __call__(self, poses: Array, labels: Array | None = None) -> FeatureMap:
        kept, batch = poses * kept_capsules(poses, labels)[..., None], poses.shape[0]
        x = nn.Dense(64)(kept.reshape(batch, -1)).reshape(-1, 8, 8, 1)
        for width in (64, 128, 128):
            x = jax.image.resize(x, (batch, 2 * x.shape[1], 2 * x.shape[2], x.shape[3]), "linear")
            x = nn.leaky_relu(layers.Conv(width, 3, padding="VALID", norm=False)(x), 0.2)
        x = layers.Conv(self.image_shape[-1], 3, padding="VALID", norm=False)(x)
        return nn.sigmoid(jax.image.resize(x, (batch, *self.image_shape), "linear"))


class EfficientCapsNet(Synchronised):
    """Four convolutions, 16 primary capsules, and one pass of routing to the classes.

    Attributes:
        smallnorb: The authors' network for 48×48 pairs. It begins with a 7×7 convolution of stride
            2, has leaky ReLUs and instance norm, and decodes with convolutions.
        router: Self-attention routing, unless another is given.
    """

    num_classes: int
    smallnorb: bool = False
    router: registry.RouterLike = "attention"

    @nn.nowrap
    def decoder_for(self, shape: tuple[int, ...]) -> nn.Module:
        if self.smallnorb:
            return UpsamplingDecoder(shape, name="decoder")
        return layers.Decoder((512, 1024), shape, name="decoder")

    @nn.compact
    def __call__(
        self, x: FeatureMap, train: bool = False, labels: Array | None = None
    ) -> layers.Output:
        shape, first = x.shape[1:], (32, 7, 2) if self.smallnorb else (32, 5, 1)
        for i, sizes in enumerate([first, (64, 3, 1), (64, 3, 1), (128, 3, 2)], start=1):
            require_window(x.shape[1:-1], sizes[1], f"convolution {i}")
            conv = layers.Conv(*sizes, "VALID", False, relu=not self.smallnorb, name=f"conv{i}")
            if self.smallnorb:
                x = nn.InstanceNorm(1e-3, name=f"norm{i}")(nn.leaky_relu(conv(x), 0.3))
            else:
                x = layers.Norm(name=f"norm{i}")(conv(x), train)
        children = DepthwiseCapsules(name="primary")(x)

        votes = layers.VoteTransform(16, "vector", norm=False, init_std=0.04, parent=None)
        layer = layers.CapsuleLayer(self.num_classes, self.router, transform=votes, name="classes")
        classes = without_grid(layer(children, train))

        labels = classes.logit.argmax(-1) if labels is None else labels
        rebuilt = self.decoder_for(shape)(classes.pose, labels)
        return layers.Output(classes, {"primary": children, "classes": classes}, None, rebuilt)
