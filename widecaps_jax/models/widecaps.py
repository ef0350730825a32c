"""WideCaps (Pawan et al., arXiv 2108.03627): a wide residual backbone, and FM routing."""

import flax.linen as nn

from widecaps_jax import layers
from widecaps_jax.layers.head import without_grid
from widecaps_jax.models.backbone import Backbone
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.routing import registry


class WideCaps(nn.Module):
    """The paper's network. The config `cifar10` builds the same one, with a key for each size.

    Attributes:
        router: Modified FM routing, the paper's Algorithm 1, unless another is given.
    """

    num_classes: int
    router: registry.RouterLike = "fm"

    @nn.compact
    def __call__(self, images: FeatureMap, train: bool = False) -> layers.Output:
        # Four plain convolutions, then 16 wide bottleneck layers with squeeze-and-excitation.
        features = Backbone(
            stem_widths=(16, 32, 64, 128),
            block="bottleneck",
            depths=(4, 8, 4),
            widths=(64, 128, 256),
            strides=(1, 2, 2),
            name="backbone",
        )(images, train)
        primary = layers.PrimaryCapsules(types=4, dim=16, kernel=3, stride=2, name="primary")
        children = primary(features, train)

        # Each 4×4 pose is multiplied by a matrix for each class, and the votes are normalised.
        votes = layers.VoteTransform(dim=16, kind="matrix", norm=True, parent=None)
        layer = layers.CapsuleLayer(self.num_classes, self.router, transform=votes, name="classes")
        routed = without_grid(layer(children, train))

        attention = layers.AttentionCapsules(name="attention")
        classes, gate = attention(routed, registry.resolve(self.router).trait("gives"))
        return layers.Output(classes, {"primary": children, "classes": routed}, gate)
