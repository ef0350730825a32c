"""Whole networks: a backbone, then capsules, or a plain classifier as the control."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from widecaps_jax import errors, layers, ops
from widecaps_jax.layers import Output
from widecaps_jax.layers.head import default
from widecaps_jax.models.backbone import Backbone
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.routing import Routed, registry


class CapsuleNetwork(nn.Module):
    """WideCaps by default; also STAR-Caps, CapsNet and what lies between. Takes normalised images.

    The fields that are not listed here are those of `layers.CapsuleHead`.

    Attributes:
        backbone: Any module that is called with `(images, train)`, and gives a feature map.
        router: None or `"none"` means no capsules, but the `control`.
        control: `"pooled"` is a mean over space and a dense layer. `"matched"` keeps the primary
            capsules' convolution, and has a ReLU and a dense layer in the place of votes and
            routing. That layer has as many weights as matrix votes do.
        decoder_widths: Hidden widths of a reconstruction decoder; none, for no decoder.
        freeze_backbone: Keeps the backbone in evaluation mode, and gradients out of it.
        dtype: Of the backbone's maps. None: that of the images, and at least float32.
        presence: For several labels an image: makes each class's logit its own.
    """

    num_classes: int
    backbone: nn.Module = default(Backbone)
    primary: layers.PrimaryCapsules = default(layers.PrimaryCapsules)
    transform: layers.VoteTransform = layers.VoteTransform()
    router: registry.RouterLike | None = "fm"
    hidden: Sequence[layers.HiddenLayer] = ()
    hidden_raw_pose: bool = False
    attention: layers.AttentionCapsules | None = default(layers.AttentionCapsules)
    decoder_widths: tuple[int, ...] = ()
    freeze_backbone: bool = False
    dtype: DTypeLike | None = None
    scale_votes: bool | None = None
    control: str = "pooled"
    presence: layers.Presence | None = None

    def __post_init__(self) -> None:
        router = None if self.router == registry.NO_CAPSULES else self.router
        object.__setattr__(self, "router", None if router is None else registry.resolve(router))
        super().__post_init__()

    def _without_capsules(self, x: FeatureMap, train: bool) -> Routed:
        """Every class's pose is the features. A matched control can take the margin loss."""
        matched = self.control == "matched"
        if matched:
            p = self.primary
            conv = layers.Conv(p.types * p.dim, p.kernel, p.stride, p.padding, name="reduce")
            features = ops.at_least_float32(ops.relu(conv(x, train))).reshape(x.shape[0], -1)
        else:
            features = ops.at_least_float32(x).mean((1, 2))
        poses = jnp.repeat(features[:, None], self.num_classes, axis=1)
        if not matched:
            return Routed.from_logit(poses, nn.Dense(self.num_classes, name="classifier")(features))
        # Divided as votes are, or Adam's first steps would saturate the sigmoid.
        dense = nn.Dense(self.num_classes, kernel_init=nn.initializers.normal(1), name="classifier")
        logit = dense(features * features.shape[-1] ** -0.5)
        return Routed(poses, logit, nn.sigmoid(logit))

    def _answer(self, output: Output) -> Output:
        if self.presence is None:
            return output
        return output._replace(classes=self.presence(output.classes))

    @nn.compact
    def __call__(
        self, images: FeatureMap, train: bool = False, labels: Array | None = None
    ) -> Output:
        """`labels` choose the capsule that is reconstructed; without them the prediction does."""
        x = ops.at_least_float32(images) if self.dtype is None else images.astype(self.dtype)
        x = self.backbone(x, train and not self.freeze_backbone)
        if getattr(x, "ndim", None) != 4:
            raise errors.UserError(
                "The backbone must give a feature map [batch, height, width, channels], not "
                f"{getattr(x, 'shape', type(x).__name__)}."
            )
        if self.freeze_backbone and train:
            x = jax.lax.stop_gradient(x)
        if self.router is None:
            return self._answer(Output(self._without_capsules(x, train), {}))

        head = layers.CapsuleHead(
            num_classes=self.num_classes,
            router=self.router,
            primary=self.primary,
            transform=self.transform,
            hidden=self.hidden,
            hidden_raw_pose=self.hidden_raw_pose,
            attention=self.attention,
            scale_votes=self.scale_votes,
        )
        nn.share_scope(self, head)  # Its layers' weights lie beside the backbone's.
        output = self._answer(head.capsules(x, train))
        if not self.decoder_widths:
            return output
        decoder = layers.Decoder(self.decoder_widths, images.shape[1:], name="decoder")
        if labels is None:
            logit = output.classes.logit
            labels = logit.argmax(-1) if self.presence is None else logit > 0
        return output._replace(reconstruction=decoder(output.classes.pose, labels))
