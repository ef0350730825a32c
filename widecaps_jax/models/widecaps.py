"""WideCaps (Pawan et al., arXiv 2108.03627): a wide residual backbone, and FM routing."""

from collections.abc import Sequence

import flax.linen as nn
from jax import Array

from widecaps_jax import layers
from widecaps_jax.layers import head
from widecaps_jax.layers.head import default, hand_down_symmetry
from widecaps_jax.models.backbone import Backbone, features_of
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.routing import registry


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

        # Four plain convolutions, then 16 wide bottleneck layers with squeeze-and-excitation.
        features = features_of(self.backbone, images, train)

        # A strided convolution with batch norm, read as 4×4 poses and squashed.
        primary = self.primary(features, train)

        # The paper has no hidden capsule layer, so by default the children are those.
        children, hidden = head.hidden_layers(self, primary, train)

        # Each pose is multiplied by a matrix for each class, and the votes are routed.
        last = layers.CapsuleLayer(
            self.num_classes,
            router,
            self.class_kernel,
            transform=self.transform if self.class_votes else head.NO_VOTES,
            scale_votes=self.scale_votes,
            symmetry=self.symmetry,
            oriented=False,
            name="classes",
        )
        routed, classes = head.class_capsules(last(children, train), self.class_kernel, router)

        # Attention capsules: squeeze-and-excitation over the classes.
        gate = None
        if self.attention is not None:
            classes, gate = self.attention(classes, router.trait("gives"))

        rebuilt = None
        if decoder := self.decoder_for(image_shape or images.shape[1:]):
            rebuilt = decoder(classes.pose, classes.logit.argmax(-1) if labels is None else labels)
        return layers.Output(
            classes, {"primary": primary, **hidden, "classes": routed}, gate, rebuilt
        )
