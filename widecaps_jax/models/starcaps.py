"""STAR-Caps (Ahmed and Torresani, NeurIPS 2019): capsules with straight-through binary gates.

The router's equations are in `routing/star.py`. The paper does not give the strides and kernel
sizes, so those are our reconstruction.
"""

import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn

from widecaps_jax import layers
from widecaps_jax.layers.head import NO_VOTES, class_capsules, hand_down_symmetry
from widecaps_jax.models.backbone import features_of, stem
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.routing import Routed, registry


class StarCaps(Synchronised):
    """The paper's {A, B, C, D, E}, and the network of the configs `starcaps_*`.

    The fields that are not listed here are those of `WideCaps`.

    Attributes:
        num_classes: E.
        sizes: A filters in the first convolution, and then B, C and D types of 4×4 capsule. They
            make whichever of `backbone`, `primary` and `hidden` is not given.
        router: Straight-through attentive routing, unless another is given.
    """

    num_classes: int
    sizes: tuple[int, int, int, int] = (32, 8, 8, 8)
    router: registry.RouterLike = "star"
    backbone: Any = None
    primary: Any = None
    hidden: Sequence[layers.HiddenLayer] | None = None
    transform: layers.VoteTransform = layers.VoteTransform(init_std=0.5)
    scale_votes: bool | None = None
    symmetry: str | None = None
    class_votes: bool = True
    class_kernel: int = 0

    def __post_init__(self) -> None:
        a, b, c, d = self.sizes
        of_the_paper = {
            "backbone": stem(a, kernel=5, stride=2, norm=True),
            "primary": layers.PrimaryCapsules(b, kernel=1, stride=1, squash=False, parent=None),
            "hidden": (layers.HiddenLayer(c, kernel=3, stride=2), layers.HiddenLayer(d, kernel=3)),
        }
        for field, value in of_the_paper.items():
            if getattr(self, field) is None:
                object.__setattr__(self, field, value)
        hand_down_symmetry(self, "backbone", "primary")
        super().__post_init__()

    @nn.compact
    def __call__(self, images: FeatureMap, train: bool = False) -> layers.Output:
        capsule_layer = functools.partial(
            layers.CapsuleLayer,
            router=self.router,
            transform=self.transform,
            scale_votes=self.scale_votes,
            symmetry=self.symmetry,
        )

        # A convolution with batch norm and a ReLU, and a second one that is read as 4×4 poses.
        x: layers.Capsules | Routed = self.primary(features_of(self.backbone, images, train), train)
        found = {"primary": x}

        # Convolutional capsule layers, in which each child has one vote for all its parents.
        for i, sizes in enumerate(self.hidden or (), start=1):
            hidden = capsule_layer(**layers.HiddenLayer(*sizes)._asdict(), name=f"hidden{i}")
            x = found[f"hidden{i}"] = hidden(x, train)

        votes = self.transform if self.class_votes else NO_VOTES
        classes_layer = functools.partial(capsule_layer, oriented=False, name="classes")
        last = classes_layer(self.num_classes, kernel=self.class_kernel, transform=votes)
        found["classes"], classes = class_capsules(last(x, train), self.class_kernel, self.router)
        return layers.Output(classes, found)
