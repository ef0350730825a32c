"""A user's whole network, behind the interface of ours."""

import inspect
from typing import cast

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from widecaps_jax import errors
from widecaps_jax.layers import Output, Presence
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.routing import Routed


class OwnNetwork(nn.Module):
    """`network(images, train)` may give an `Output`, `Routed` class capsules, or logits.

    With several labels an image, a class's probability is the sigmoid of its logit; or its
    activation, if the network gives capsules and `reads_activations`.
    """

    network: nn.Module
    num_classes: int
    multilabel: bool = False
    reads_activations: bool = False

    def setup(self) -> None:
        nn.share_scope(self, self.network)  # So that its variables are its own, with no prefix.

    def __call__(
        self, images: FeatureMap, train: bool = False, labels: Array | None = None
    ) -> Output:
        takes = inspect.signature(self.network.__call__).parameters
        offered = {"train": train, "labels": labels}
        result = self.network(images, **{k: v for k, v in offered.items() if k in takes})
        if getattr(result, "ndim", None) == 2:
            activation = nn.sigmoid(result) if self.multilabel else nn.softmax(result)
            result = Routed(result[..., None], result, activation)
        output = Output(result, {}) if isinstance(result, Routed) else result
        expected = (images.shape[0], self.num_classes)
        found = jnp.shape(output.classes.logit) if isinstance(output, Output) else None
        if found != expected:
            raise errors.UserError(
                f"The network must give logits of shape {expected}, alone or in Routed capsules, "
                f"not {found or getattr(output, 'shape', type(output).__name__)}."
            )
        if self.multilabel and self.reads_activations:
            classes = Presence("activation", parent=None).apply({}, output.classes)
            return output._replace(classes=cast(Routed, classes))
        return output
