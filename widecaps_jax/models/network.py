"""Whole networks: a backbone, then capsules, or a plain classifier as the control."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from widecaps_jax import errors, layers, ops
from widecaps_jax.layers import Output, symmetry_checks
from widecaps_jax.layers.head import default, hand_down_symmetry
from widecaps_jax.models.backbone import Backbone
from widecaps_jax.ops.maps import FeatureMap, space_axes
from widecaps_jax.ops.symmetry import Orbits
from widecaps_jax.routing import Routed, registry


def cropped(images: FeatureMap, side: int | None) -> FeatureMap:
    """The central square of each image."""
    if not side:
        return images
    margins = ((max(n - side, 0) // 2, n) for n in images.shape[1:-1])
    return images[:, *(slice(margin, n - margin) for margin, n in margins)]


def prepared(
    images: FeatureMap, crop: int | None, standardize: bool, dtype: DTypeLike | None
) -> FeatureMap:
    """What a network's first layer gets."""
    x = ops.at_least_float32(cropped(images, crop))
    x = jax.nn.standardize(x, tuple(range(1, x.ndim))) if standardize else x
    return x if dtype is None else x.astype(dtype)


class BestOrientation(nn.Module):
    """A dense layer that turns with each orientation of a map, and the largest of their results."""

    outputs: int
    group: ops.Group

    @nn.compact
    def __call__(self, x: FeatureMap) -> Array:
        positions, types = x.shape[1] * x.shape[2], self.group.types(x.shape[3])
        kernel = self.param("kernel", nn.initializers.normal(1), (positions * types, self.outputs))
        bias = self.param("bias", nn.initializers.zeros, (self.outputs,))
        shape = (positions, self.group.order, types)
        kernel = Orbits(self.group, positions).spread(kernel, None).reshape(*shape, self.outputs)
        scores = jnp.einsum("bpgt,pgto->bgo", x.reshape(x.shape[0], *shape), kernel)
        return scores.max(1) * (positions * types) ** -0.5 + bias


class CapsuleNetwork(nn.Module):
    """A backbone and capsule layers of any sizes, which the config's keys set. WideCaps by default.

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
        symmetry: None, `"p4"` or `"p4m"`. The backbone gets it, and must have such a field.
        crop: The network sees only a central square of this side.
        standardize: Each image is brought to mean 0 and deviation 1 by itself.
        parts: Above 1, so many of the likeliest classes are each reconstructed apart.
        readout: For numbers: turns each class capsule into one.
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
    symmetry: str | None = None
    class_votes: bool = True
    crop: int | None = None
    standardize: bool = False
    parts: int = 1
    readout: layers.Readout | None = None
    class_kernel: int = 0

    def __post_init__(self) -> None:
        router = None if self.router == registry.NO_CAPSULES else self.router
        object.__setattr__(self, "router", None if router is None else registry.resolve(router))
        hand_down_symmetry(self, "backbone")
        hand_down_symmetry(self, "primary")
        super().__post_init__()

    @nn.nowrap
    def decoder_for(self, shape: tuple[int, ...]) -> nn.Module | None:
        if not self.decoder_widths:
            return None
        return layers.Decoder(self.decoder_widths, shape, self.symmetry, name="decoder")

    def _check_symmetry(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 4:
            raise errors.UserError(f"model.symmetry={self.symmetry} is for two-dimensional images.")
        if shape[1] != shape[2]:
            raise errors.UserError(
                f"model.symmetry={self.symmetry} needs square images, since a quarter turn of a "
                f"{shape[1]}×{shape[2]} one has another shape. Set data.image_size to resize them, "
                "or data.canvas_size to pad them."
            )
        if self.is_initializing() and type(self.backbone) is not Backbone:
            group = ops.Group(self.symmetry)
            symmetry_checks.check_maps(self.backbone, "backbone", group, shape, lifts=True)

    def _without_capsules(self, x: FeatureMap, train: bool) -> Routed:
        """Every class's pose is the features. A matched control can take the margin loss."""
        matched, group = self.control == "matched", ops.Group(self.symmetry)
        if matched:
            p = self.primary
            sizes = (group.whole(p.types) * p.dim, p.kernel, p.stride, p.padding)
            conv = layers.Conv(*sizes, symmetry=self.symmetry, relu=True, name="reduce")
            x = ops.at_least_float32(conv(x, train))
            features = x.reshape(x.shape[0], -1)
        else:
            features = ops.at_least_float32(x).mean(space_axes(x))
        poses = jnp.repeat(features[:, None], self.num_classes, axis=1)
        if not matched:
            dense = nn.Dense(self.num_classes, name="classifier")
            return Routed.from_logit(poses, dense(group.pool(features)))
        if self.symmetry:
            logit = BestOrientation(self.num_classes, group, name="classifier")(x)
            return Routed(poses, logit, nn.sigmoid(logit))
        # Divided as votes are, or Adam's first steps would saturate the sigmoid.
        dense = nn.Dense(self.num_classes, kernel_init=nn.initializers.normal(1), name="classifier")
        logit = dense(features * features.shape[-1] ** -0.5)
        return Routed(poses, logit, nn.sigmoid(logit))

    def _answer(self, output: Output) -> Output:
        last = self.presence or self.readout
        return output if last is None else output._replace(classes=last(output.classes))

    @nn.compact
    def __call__(
        self, images: FeatureMap, train: bool = False, labels: Array | None = None
    ) -> Output:
        """`labels` choose the capsule that is reconstructed; without them the prediction does."""
        x = prepared(images, self.crop, self.standardize, self.dtype)
        if self.symmetry:
            self._check_symmetry(x.shape)
        x = self.backbone(x, train and not self.freeze_backbone)
        if getattr(x, "ndim", None) != images.ndim:
            raise errors.UserError(
                "The backbone must give a feature map [batch, *space, channels], not "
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
            symmetry=self.symmetry,
            class_votes=self.class_votes,
            class_kernel=self.class_kernel,
        )
        nn.share_scope(self, head)  # Its layers' weights lie beside the backbone's.
        output = self._answer(head.capsules(x, train))
        if (decoder := self.decoder_for(images.shape[1:])) is None:
            return output
        logit = output.classes.logit
        if self.readout:
            labels = jnp.ones_like(logit)
        elif labels is None and self.parts > 1:
            labels = nn.one_hot(jax.lax.top_k(logit, self.parts)[1], self.num_classes)
        elif labels is None:
            labels = logit.argmax(-1) if self.presence is None else logit > 0
        return output._replace(reconstruction=decoder(output.classes.pose, labels))
