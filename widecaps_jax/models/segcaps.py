"""SegCaps R3 (LaLonde and Bagci, arXiv 1804.04241): a U-Net of capsules.

The authors' code mixes up the images of a batch, so they train with one image at a time. This file
does not.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from widecaps_jax import layers
from widecaps_jax.layers.capsules import as_capsules, as_features, joined
from widecaps_jax.layers.conv import require_multiple
from widecaps_jax.layers.decoder import PixelDecoder
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.routing import Routed, registry
from widecaps_jax.routing.base import TINY


class SegCaps(Synchronised):
    """With two classes, the length of one last capsule is the probability of the foreground.

    With more, each class has a capsule, and the probabilities are in proportion to their lengths.

    Attributes:
        router: Three rounds of dynamic routing with a learned bias, unless another is given.
    """

    num_classes: int
    router: registry.RouterLike = "capsnet"

    @nn.compact
    def __call__(
        self, images: FeatureMap, train: bool = False, labels: Array | None = None
    ) -> layers.Output:
        require_multiple(images, 8)
        router = registry.resolve(self.router)

        def layer(x: layers.Capsules | Routed, types: int, dim: int, stride: int = 1) -> Routed:
            return layers.ConvCapsuleLayer(types, dim, 5, stride, router)(x, train)

        def up(x: Routed, types: int, dim: int) -> Routed:
            return layers.ConvCapsuleTransposed(types, dim, 4, 2, router)(x, train)

        a = as_capsules(layers.Conv(16, 5, norm=False, relu=True, name="conv")(images), 16)
        first = layers.ConvCapsuleLayer(2, 16, 5, 2, router.with_default("iterations", 1))
        b = layer(first(a, train), 4, 16)
        c = layer(layer(b, 4, 32, stride=2), 8, 32)
        x = layer(layer(c, 8, 64, stride=2), 8, 32)
        x = layer(joined(up(x, 8, 32), c), 4, 32)
        x = layer(joined(up(x, 4, 16), b), 4, 16)
        types = 1 if self.num_classes == 2 else self.num_classes
        last = layers.ConvCapsuleLayer(types, 16, 1, 1, router, name="classes")
        capsules = last(joined(up(x, 2, 16), a), train)

        lengths = capsules.activation
        shares = jnp.concatenate([1 - lengths, lengths], -1) if types == 1 else lengths
        logit = jnp.log(jnp.maximum(shares, TINY))
        foreground = (logit.argmax(-1) if labels is None else labels) > 0
        decoder = PixelDecoder(images.shape[-1], name="decoder")
        rebuilt = decoder(as_features(capsules) * foreground[..., None])
        return layers.Output(Routed.from_logit(logit[..., None], logit), {}, None, rebuilt)
