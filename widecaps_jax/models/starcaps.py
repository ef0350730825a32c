"""STAR-Caps (Ahmed and Torresani, NeurIPS 2019): capsules with straight-through binary gates.

The router's equations are in `routing/star.py`. The paper does not give the strides and kernel
sizes, so those are our reconstruction.
"""

import flax.linen as nn

from widecaps_jax import layers
from widecaps_jax.layers.head import without_grid
from widecaps_jax.models.backbone import Backbone
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.routing import Routed, registry


class StarCaps(nn.Module):
    """The paper's {A, B, C, D, E}. `starcaps_mnist` builds the same network from keys.

    Attributes:
        num_classes: E.
        sizes: A filters in the first convolution, and then B, C and D types of 4×4 capsule.
        router: Straight-through attentive routing, unless another is given.
    """

    num_classes: int
    sizes: tuple[int, int, int, int] = (32, 8, 8, 8)
    router: registry.RouterLike = "star"

    @nn.compact
    def __call__(self, images: FeatureMap, train: bool = False) -> layers.Output:
        a, b, c, d = self.sizes
        no_stages: dict = {"depths": (), "widths": (), "strides": ()}
        stem = Backbone((a,), (2,), stem_kernel=5, stem_norm=True, **no_stages, name="backbone")
        primary = layers.PrimaryCapsules(b, kernel=1, stride=1, squash=False, name="primary")
        x: layers.Capsules | Routed = primary(stem(images, train), train)
        found = {"primary": x}

        votes = layers.VoteTransform(init_std=0.5, parent=None)
        for name, types, stride in (("hidden1", c, 2), ("hidden2", d, 1)):
            layer = layers.CapsuleLayer(types, self.router, 3, stride, transform=votes, name=name)
            x = found[name] = layer(x, train)
        last = layers.CapsuleLayer(self.num_classes, self.router, transform=votes, name="classes")
        classes = without_grid(last(x, train))
        return layers.Output(classes, found | {"classes": classes})
