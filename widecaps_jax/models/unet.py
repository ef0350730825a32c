"""A U-Net (Ronneberger et al., arXiv 1505.04597) for images and volumes, with batch norm."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from widecaps_jax import layers, ops
from widecaps_jax.layers.conv import require_multiple
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.ops.norm import Synchronised

WIDTHS = {1: (16, 32, 64, 128), 2: (16, 32, 64, 128), 3: (8, 16, 48, 64)}  # By rank.


class UNet(Synchronised):
    """The control of `CapsuleUNet`, with the same weights in number and shape but no routing.

    Attributes:
        widths: Channels at each resolution, the finest first. None: by the number of axes.
    """

    num_classes: int
    widths: tuple[int, ...] | None = None

    @nn.nowrap
    def encode(self, x: FeatureMap, widths: tuple[int, ...], train: bool) -> list[FeatureMap]:
        """A map for each of these widths, at half the resolution of the one before."""
        maps = []
        for level, width in enumerate(widths):
            x = layers.Conv(width, 3, 2 if level else 1, relu=True, name=f"down{level}")(x, train)
            x = layers.Conv(width, 3, relu=True, name=f"encode{level}")(x, train)
            maps.append(x)
        return maps

    @nn.compact
    def __call__(self, images: FeatureMap, train: bool = False) -> Array:
        """Logits `[batch, *space, classes]`."""
        widths = self.widths or WIDTHS[images.ndim - 2]
        require_multiple(images, 2 ** (len(widths) - 1))
        *skips, x = self.encode(images, widths, train)
        for level, skip in reversed(list(enumerate(skips))):
            up = layers.ConvTransposed(skip.shape[-1], bias=False, name=f"up{level}")(x)
            conv = layers.Conv(skip.shape[-1], 3, relu=True, name=f"decode{level}")
            x = conv(jnp.concatenate([up, skip], -1), train)
        return nn.Dense(self.num_classes, name="classifier")(ops.at_least_float32(x))
