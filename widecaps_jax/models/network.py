"""Whole networks: a backbone, then capsules, or a plain classifier as the control."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax.models import capsules
from widecaps_jax.models.backbone import Backbone, FeatureMap
from widecaps_jax.routing import Routed, registry
from widecaps_jax.routing.spec import RouterSpec


class Output(NamedTuple):
    """A network's answer, and what it formed on the way.

    `classes` are the class capsules after the attention `gate`; without capsules, every class's
    pose is the pooled features. `layers` holds each capsule layer's own output, by name.
    """

    classes: Routed
    layers: dict[str, Any]
    gate: Float[Array, "batch classes"] | None = None
    reconstruction: Float[Array, "batch height width channels"] | None = None


class HiddenLayer(NamedTuple):
    types: int
    kernel: int = 0
    stride: int = 1


class CapsuleNetwork(nn.Module):
    """WideCaps by default; also STAR-Caps, CapsNet and what lies between. Takes normalised images.

    With `router=None` there are no capsules: a mean over space and a dense layer replace them.
    """

    num_classes: int
    backbone: Backbone = Backbone()
    primary: capsules.PrimaryCapsules = capsules.PrimaryCapsules()
    transform: capsules.VoteTransform = capsules.VoteTransform()
    router: RouterSpec | None = registry.resolve("fm")
    hidden: tuple[HiddenLayer, ...] = ()
    hidden_raw_pose: bool = False
    attention: capsules.AttentionCapsules | None = capsules.AttentionCapsules()
    decoder_widths: tuple[int, ...] = ()
    freeze_backbone: bool = False
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, images: FeatureMap, train: bool = False, labels: Any = None) -> Output:
        """`labels` choose the capsule that is reconstructed; without them the prediction does."""
        x = self.backbone(images.astype(self.dtype), train and not self.freeze_backbone)
        if self.freeze_backbone and train:
            x = jax.lax.stop_gradient(x)
        if self.router is None:
            features = x.astype(jnp.float32).mean((1, 2))
            poses = jnp.repeat(features[:, None], self.num_classes, axis=1)
            logit = nn.Dense(self.num_classes, name="classifier")(features)
            return Output(Routed.from_logit(poses, logit), {})

        grid = self.primary(x, train)
        layers: dict[str, Any] = {"primary": grid}
        for i, (types, kernel, stride) in enumerate(self.hidden, start=1):
            name, options = f"hidden{i}", (kernel, stride, self.hidden_raw_pose)
            layer = capsules.CapsuleLayer(types, self.router, self.transform, *options, name=name)
            routed = layers[name] = layer(grid, train)
            grid = capsules.Capsules(routed.pose, routed.activation)
        layer = capsules.CapsuleLayer(self.num_classes, self.router, self.transform, name="classes")
        classes = layers["classes"] = jax.tree.map(lambda x: x[:, 0, 0], layer(grid, train))

        gate = reconstruction = None
        if self.attention is not None:
            classes, gate = self.attention(classes)
        if self.decoder_widths:
            decoder = capsules.Decoder(self.decoder_widths, images.shape[1:], name="decoder")
            chosen = classes.logit.argmax(-1) if labels is None else labels
            reconstruction = decoder(classes.pose, chosen)
        return Output(classes, layers, gate, reconstruction)
