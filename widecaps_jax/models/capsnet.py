"""CapsNet (Sabour, Frosst and Hinton, arXiv 1710.09829), as they built it for MNIST."""

import flax.linen as nn
from jax import Array

from widecaps_jax import layers
from widecaps_jax.layers.head import without_grid
from widecaps_jax.models.backbone import Backbone
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.routing import registry


class CapsNet(nn.Module):
    """One convolution, 32 types of primary capsule, a capsule for each class, and a decoder.

    Attributes:
        router: Three rounds of dynamic routing with a learned bias, unless another is given.
    """

    num_classes: int
    router: registry.RouterLike = "capsnet"

    @nn.nowrap
    def decoder_for(self, shape: tuple[int, ...]) -> nn.Module:
        return layers.Decoder((512, 1024), shape, name="decoder")

    @nn.compact
    def __call__(
        self, images: FeatureMap, train: bool = False, labels: Array | None = None
    ) -> layers.Output:
        no_stages: dict = {"depths": (), "widths": (), "strides": ()}
        conv = Backbone((256,), (1,), 9, "VALID", **no_stages, name="backbone")
        primary = layers.PrimaryCapsules(32, 8, 9, 2, "VALID", norm="none", name="primary")
        children = primary(conv(images, train), train)

        votes = layers.VoteTransform(dim=16, kind="vector", norm=False, parent=None)
        layer = layers.CapsuleLayer(self.num_classes, self.router, transform=votes, name="classes")
        classes = without_grid(layer(children, train))

        labels = classes.logit.argmax(-1) if labels is None else labels
        rebuilt = self.decoder_for(images.shape[1:])(classes.pose, labels)
        return layers.Output(classes, {"primary": children, "classes": classes}, None, rebuilt)
