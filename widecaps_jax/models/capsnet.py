"""CapsNet (Sabour, Frosst and Hinton, arXiv 1710.09829), as they built it for MNIST."""

import dataclasses

import flax.linen as nn
from jax import Array

from widecaps_jax import layers
from widecaps_jax.layers.head import NO_VOTES, default, hand_down_symmetry, without_grid
from widecaps_jax.models.backbone import features_of, stem
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.routing import registry


class CapsNet(Synchronised):
    """One convolution, 32 types of primary capsule, a capsule for each class, and a decoder.

    It is the network of the variants `capsnet`. Its fields are as those of `WideCaps`.

    Attributes:
        router: Three rounds of dynamic routing with a learned bias, unless another is given.
    """

    num_classes: int
    router: registry.RouterLike = "capsnet"
    backbone: nn.Module = dataclasses.field(default_factory=lambda: stem(256, 9, padding="VALID"))
    primary: layers.PrimaryCapsules = default(layers.PrimaryCapsules, 32, 8, 9, 2, "VALID", "none")
    transform: layers.VoteTransform = layers.VoteTransform(dim=16, kind="vector", norm=False)
    decoder_widths: tuple[int, ...] = (512, 1024)
    scale_votes: bool | None = None
    symmetry: str | None = None
    class_votes: bool = True

    def __post_init__(self) -> None:
        hand_down_symmetry(self, "backbone", "primary")
        super().__post_init__()

    @nn.nowrap
    def decoder_for(self, shape: tuple[int, ...]) -> nn.Module | None:
        if not self.decoder_widths:
            return None
        return layers.Decoder(self.decoder_widths, shape, self.symmetry, name="decoder")

    @nn.compact
    def __call__(
        self,
        images: FeatureMap,
        train: bool = False,
        labels: Array | None = None,
        image_shape: tuple[int, ...] | None = None,
    ) -> layers.Output:
        children = self.primary(features_of(self.backbone, images, train), train)

        digit_caps = layers.CapsuleLayer(
            self.num_classes,
            self.router,
            transform=self.transform if self.class_votes else NO_VOTES,
            scale_votes=self.scale_votes,
            symmetry=self.symmetry,
            oriented=False,
            name="classes",
        )
        classes = without_grid(digit_caps(children, train))

        rebuilt = None
        if decoder := self.decoder_for(image_shape or images.shape[1:]):
            rebuilt = decoder(classes.pose, classes.logit.argmax(-1) if labels is None else labels)
        return layers.Output(classes, {"primary": children, "classes": classes}, None, rebuilt)
