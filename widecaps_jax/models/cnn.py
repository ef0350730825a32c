"""The control: the same backbone, with a plain classifier in the place of the capsules."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from widecaps_jax import layers, ops
from widecaps_jax.layers.head import default, hand_down_symmetry
from widecaps_jax.models.backbone import Backbone, features_of
from widecaps_jax.ops.maps import FeatureMap, space_axes
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.ops.symmetry import Orbits
from widecaps_jax.routing import Routed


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


class CNN(Synchronised):
    """The network of `model.routing=none`. In its output, every class's pose is the features.

    Attributes:
        backbone: As for `WideCaps`, and so is `symmetry`.
        reduce: Without it, a dense layer reads the mean over space. The matched control has the
            primary capsules' convolution here, with a ReLU, and a dense layer on all its positions.
            That has as many weights as matrix votes do, and can take the margin loss.
    """

    num_classes: int
    backbone: nn.Module = default(Backbone)
    reduce: layers.Conv | None = None
    symmetry: str | None = None

    def __post_init__(self) -> None:
        hand_down_symmetry(self, "backbone", "reduce")
        super().__post_init__()

    @nn.compact
    def __call__(self, images: FeatureMap, train: bool = False) -> layers.Output:
        x, group = features_of(self.backbone, images, train), ops.Group(self.symmetry)
        if self.reduce is None:
            features = ops.at_least_float32(x).mean(space_axes(x))
            logit = nn.Dense(self.num_classes, name="classifier")(group.pool(features))
            activation = nn.softmax(logit)
        else:
            x = ops.at_least_float32(self.reduce(x, train))
            features = x.reshape(x.shape[0], -1)
            if self.symmetry:
                logit = BestOrientation(self.num_classes, group, name="classifier")(x)
            else:  # Divided as votes are, or Adam's first steps would saturate the sigmoid.
                start = nn.initializers.normal(1)
                dense = nn.Dense(self.num_classes, kernel_init=start, name="classifier")
                logit = dense(features * features.shape[-1] ** -0.5)
            activation = nn.sigmoid(logit)
        poses = jnp.repeat(features[:, None], self.num_classes, axis=1)
        return layers.Output(Routed(poses, logit, activation), {})
