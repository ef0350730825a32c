"""3D-UCaps (Nguyen, Hua and Le, arXiv 2203.08965): a capsule encoder, a convolutional decoder."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from widecaps_jax import layers, ops
from widecaps_jax.layers.capsules import as_capsules, as_features
from widecaps_jax.layers.conv import require_multiple
from widecaps_jax.layers.decoder import PixelDecoder
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.routing import Routed, registry


class Block(nn.Module):
    """A convolution, instance norm with no weights, and a PReLU with one slope or else tanh."""

    width: int
    size: int
    dilation: int = 1
    tanh: bool = False

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        conv = layers.Conv(self.width, self.size, norm=False, bias=False, dilation=self.dilation)
        x = conv(x)
        mean, square = ops.channel_moments(x)
        scale = jax.lax.rsqrt(jnp.maximum(square - mean**2, 0) + 1e-5)
        x = ops.scale_shift(x, scale, -mean * scale)
        return jnp.tanh(x) if self.tanh else nn.PReLU(negative_slope_init=0.25)(x)


def margin_loss(lengths: Array, labels: Array) -> Array:
    """Half the margin loss, at 0.7 and 0.3, against the labels shrunk to the capsules' grid."""
    one_hot = nn.one_hot(labels, lengths.shape[-1])
    present, known = (
        jax.image.resize(x, (*lengths.shape[:-1], x.shape[-1]), "linear", antialias=False)
        for x in (one_hot, one_hot.sum(-1, keepdims=True))
    )
    missed, extra = nn.relu(0.7 - lengths) ** 2, nn.relu(lengths - 0.3) ** 2
    return 0.5 * jnp.sum(present * missed + 0.5 * (known - present) * extra, -1).mean()


class UCaps(Synchronised):
    """The margin loss of its class capsules, times 0.1, is added to the loss of the config.

    Attributes:
        router: Dynamic routing with a learned bias and cosine agreement, unless another is given.
    """

    num_classes: int
    router: registry.RouterLike = "capsnet"

    @nn.compact
    def __call__(
        self, images: FeatureMap, train: bool = False, labels: Array | None = None
    ) -> layers.Output:
        require_multiple(images, 8)
        router = registry.resolve(self.router).with_default("cosine", True)

        def layer(
            x: layers.Capsules | Routed, types: int, dim: int, stride: int = 1, first: bool = False
        ) -> Routed:
            return layers.ConvCapsuleLayer(
                *(types, dim, 3, stride, router.with_default("iterations", 1) if first else router),
                shared=False,
                bias=True,
                kernel_init=nn.initializers.normal(0.1),
            )(x, train)

        def up(x: FeatureMap, width: int, skip: Routed) -> FeatureMap:
            return jnp.concatenate([layers.ConvTransposed(width)(x), as_features(skip)], -1)

        x = Block(64, 5, dilation=2, tanh=True)(Block(32, 5, dilation=2)(Block(16, 5)(images)))
        a = layer(as_capsules(x, 64), 16, 4, first=True)
        b = layer(layer(a, 16, 8, stride=2), 16, 8)
        c = layer(layer(b, 8, 16, stride=2), 8, 16)
        capsules = layer(layer(c, 8, 32, stride=2), self.num_classes, 64)
        if labels is not None:
            self.sow("losses", "margin", 0.1 * margin_loss(capsules.activation, labels))

        x = Block(128, 3)(up(as_features(capsules), 256, c))
        x = Block(64, 3)(up(x, 128, b))
        features = up(x, 64, a)
        logit = layers.Conv(self.num_classes, norm=False, name="classifier")(features)

        foreground = (logit.argmax(-1) if labels is None else labels) > 0
        rebuilt = PixelDecoder(images.shape[-1], name="decoder")(features) * foreground[..., None]
        return layers.Output(Routed.from_logit(logit[..., None], logit), {}, None, rebuilt)
