"""WideCaps (Pawan et al., arXiv 2108.03627): a wide residual backbone, and FM routing."""

import functools
from collections.abc import Sequence

import flax.linen as nn
from jax import Array

from widecaps_jax import layers
from widecaps_jax.layers.head import NO_VOTES, class_capsules, default, hand_down_symmetry
from widecaps_jax.models.backbone import Backbone, features_of
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.routing import Routed, registry


class WideCaps(Synchronised):
    """The network of `cifar10`, `quickstart` and `custom`. Its defaults are the paper's.

    The fields that are not listed here are those of `layers.CapsuleHead`.

    Attributes:
        router: Modified FM routing, the paper's Algorithm 1, unless another is given.
        backbone: Any module that is called with `(images, train)`, and gives a feature map.
        decoder_widths: Hidden widths of a reconstruction decoder. The paper has none.
        symmetry: None, `"p4"` or `"p4m"`. The backbone gets it, and must have such a field.
    """

    num_classes: int
    router: registry.RouterLike = "fm"
    backbone: nn.Module = default(Backbone)
    primary: layers.PrimaryCapsules = default(layers.PrimaryCapsules)
    transform: layers.VoteTransform = layers.VoteTransform()
    hidden: Sequence[layers.HiddenLayer] = ()
    hidden_raw_pose: bool = False
    attention: layers.AttentionCapsules | None = default(layers.AttentionCapsules)
    decoder_widths: tuple[int, ...] = ()
    scale_votes: bool | None = None
    symmetry: str | None = None
    class_votes: bool = True
    class_kernel: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "router", registry.resolve(self.router))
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
        """A decoder rebuilds the capsules of the `labels`, at `image_shape` if these are crops."""
        router = registry.resolve(self.router)
        capsule_layer = functools.partial(
            layers.CapsuleLayer, scale_votes=self.scale_votes, symmetry=self.symmetry
        )

        # Four plain convolutions, then 16 wide bottleneck layers with squeeze-and-excitation.
        features = features_of(self.backbone, images, train)

        # A strided convolution with batch norm, read as 4×4 poses and squashed.
        x: layers.Capsules | Routed = self.primary(features, train)
        found = {"primary": x}

        # The paper has no hidden capsule layer.
        inner = router.with_default("raw_pose", True) if self.hidden_raw_pose else router
        for i, sizes in enumerate(self.hidden, start=1):
            types, kernel, stride, padding = layers.HiddenLayer(*sizes)
            hidden = capsule_layer(
                types, inner, kernel, stride, padding, transform=self.transform, name=f"hidden{i}"
            )
            x = found[f"hidden{i}"] = hidden(x, train)

        # Each pose is multiplied by a matrix for each class, and the votes are routed.
        votes = self.transform if self.class_votes else NO_VOTES
        last = capsule_layer(
            self.num_classes,
            router,
            self.class_kernel,
            transform=votes,
            oriented=False,
            name="classes",
        )
        found["classes"], classes = class_capsules(last(x, train), self.class_kernel, router)

        # Attention capsules: squeeze-and-excitation over the classes.
        gate = None
        if self.attention is not None:
            classes, gate = self.attention(classes, router.trait("gives"))

        rebuilt = None
        if decoder := self.decoder_for(image_shape or images.shape[1:]):
            rebuilt = decoder(classes.pose, classes.logit.argmax(-1) if labels is None else labels)
        return layers.Output(classes, found, gate, rebuilt)
