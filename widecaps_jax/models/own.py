"""The network that `model.network` names, behind the one interface that everything else uses."""

import inspect
from typing import Any, cast

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from widecaps_jax import errors, ops
from widecaps_jax.layers import Output, Presence, Readout
from widecaps_jax.layers.head import without_grid
from widecaps_jax.models.network import prepared
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.routing import Routed


class OwnNetwork(nn.Module):
    """`network(examples, train)` may give an `Output`, `Routed` class capsules, or logits.

    Attributes:
        network: It is also given `labels`, if it names them.
        presence: With several labels an example, a class's probability is the sigmoid of its logit;
            or its activation, if the network gives capsules and this reads activations.
        readout: Turns capsules into numbers. Plain logits are the numbers already.
        per_pixel: Whether there are logits for every position of the input.
        crop: The network sees only a central square of this side.
        standardize: Each example is brought to mean 0 and deviation 1 by itself.
        dtype: What the examples are cast to.
    """

    network: nn.Module
    num_classes: int
    presence: Presence | None = None
    readout: Readout | None = None
    per_pixel: bool = False
    crop: int | None = None
    standardize: bool = False
    dtype: DTypeLike | None = None

    def setup(self) -> None:
        nn.share_scope(self, self.network)  # So that its variables are its own, with no prefix.

    @nn.nowrap
    def decoder_for(self, shape: tuple[int, ...]) -> nn.Module | None:
        make = getattr(self.network, "decoder_for", None)
        return make(shape) if make else None

    @nn.nowrap
    def _as_output(self, result: Any, expected: tuple[int, ...]) -> Output:
        if isinstance(result, Routed):
            is_on_grid = not self.per_pixel and set(jnp.shape(result.logit)[1:-1]) == {1}
            result = Output(without_grid(result) if is_on_grid else result, {})
        found: object
        if isinstance(result, Output):
            found = jnp.shape(result.classes.logit)
        else:
            found = getattr(result, "shape", type(result).__name__)
        if found != expected:
            raise errors.UserError(
                f"The network must give logits of shape {expected}, alone or in Routed capsules, "
                f"not {found}. Is model.network one for this data.target?"
            )
        if isinstance(result, Output):
            return result._replace(classes=self.readout(result.classes)) if self.readout else result
        logit = ops.at_least_float32(result)
        activation = nn.sigmoid(logit) if self.presence else nn.softmax(logit)
        return Output(Routed(logit[..., None], logit, activation), {})

    def __call__(
        self, images: FeatureMap, train: bool = False, labels: Array | None = None
    ) -> Output:
        takes = inspect.signature(self.network.__call__).parameters
        offered = {"train": train, "labels": labels}
        x = prepared(images, self.crop, self.standardize, self.dtype)
        result = self.network(x, **{k: v for k, v in offered.items() if k in takes})
        leading = images.shape[:-1] if self.per_pixel else images.shape[:1]
        output = self._as_output(result, (*leading, self.num_classes))
        if self.presence and self.presence.reads == "activation":
            return output._replace(classes=cast(Routed, self.presence(output.classes)))
        return output
