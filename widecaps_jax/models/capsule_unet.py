"""Our network for masks, sized for a laptop: 3D-UCaps' plan, with capsules only deep down."""

import flax.linen as nn

from widecaps_jax import errors, layers
from widecaps_jax.layers.capsules import as_features
from widecaps_jax.models.unet import UNet
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.routing import Routed, registry


class CapsuleUNet(UNet):
    """A `UNet` whose encoder, from a quarter of the resolution down, is made of capsule layers.

    Votes at full resolution would take most of the time and memory, so convolutions do that part.

    Attributes:
        router: Of every capsule layer.
        dim: Numbers in a pose. Each of the deeper widths must be a multiple of it.
    """

    router: registry.RouterLike = "dynamic"
    dim: int = 16

    @nn.nowrap
    def encode(self, x: FeatureMap, widths: tuple[int, ...], train: bool) -> list[FeatureMap]:
        if len(widths) < 3 or any(width % self.dim for width in widths[2:]):
            raise errors.UserError(
                f"capsule_unet needs three widths or more, all but the first two of them multiples "
                f"of {self.dim}, not {widths}."
            )
        maps = super().encode(x, widths[:2], train)
        primary = layers.PrimaryCapsules(widths[2] // self.dim, self.dim, name="primary")
        capsules: layers.Capsules | Routed = primary(maps[-1], train)
        for level, width in enumerate(widths[2:], start=2):
            for name, stride in ([("down", 2)] if level > 2 else []) + [("encode", 1)]:
                sizes = (width // self.dim, self.dim, 3, stride, self.router)
                layer = layers.ConvCapsuleLayer(*sizes, False, norm=True, name=f"{name}{level}")
                capsules = layer(capsules, train)
            # Poses are at most 1 long. This brings their numbers to the size of the other maps'.
            maps.append((as_features(capsules) * self.dim**0.5).astype(x.dtype))
        return maps
