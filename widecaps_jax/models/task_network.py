"""Any network, between what its input needs first and what its task needs last."""

import contextlib
import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from widecaps_jax import errors, ops
from widecaps_jax.layers import Output, Presence, Readout
from widecaps_jax.layers.head import without_grid
from widecaps_jax.models.wrapper import Wrapper
from widecaps_jax.ops import twins
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.routing import Routed, couplings, revision


def cropped(images: FeatureMap, side: int | None) -> FeatureMap:
    """The central square of each image."""
    if not side:
        return images
    margins = ((max(n - side, 0) // 2, n) for n in images.shape[1:-1])
    return images[:, *(slice(margin, n - margin) for margin, n in margins)]


class TaskNetwork(Wrapper):
    """What the trainer and a `Model` call. Its variables are the network's own, with no prefix.

    Attributes:
        inner: It gives an `Output`, `Routed` class capsules or logits. It is also given `train`,
            `labels` and the uncropped `image_shape`, if it names them.
        multilabel: Whether each class's probability is the sigmoid of its logit.
        presence: Gives capsules such logits.
        readout: Turns capsules into numbers. Plain logits are the numbers already.
        per_pixel: Whether there are logits for every position of the input.
        overlaid: Above 1, so many of the likeliest classes are each reconstructed apart.
        crop: The network sees only a central square of this side.
        standardize: Each example is brought to mean 0 and deviation 1 by itself.
        dtype: What the examples are cast to.
        flat_couplings: Every router holds its couplings equal.
        revision: Of the layers' defaults: see `routing/revision.py`.
    """

    num_classes: int
    multilabel: bool = False
    presence: Presence | None = None
    readout: Readout | None = None
    per_pixel: bool = False
    overlaid: int = 1
    crop: int | None = None
    standardize: bool = False
    dtype: DTypeLike | None = None
    flat_couplings: bool = False
    revision: int = revision.LATEST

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
        if not isinstance(result, Output):
            logit = ops.at_least_float32(result)
            activation = nn.sigmoid(logit) if self.multilabel else nn.softmax(logit)
            result = Output(Routed(logit[..., None], logit, activation), {})
        elif self.readout:
            result = result._replace(classes=self.readout(result.classes))
        return result._replace(classes=self.presence(result.classes)) if self.presence else result

    @nn.nowrap
    def _called(self, images: FeatureMap, train: bool, labels: Array | None) -> Output:
        x = ops.at_least_float32(cropped(images, self.crop))
        x = jax.nn.standardize(x, tuple(range(1, x.ndim))) if self.standardize else x
        takes = inspect.signature(self.inner.__call__).parameters
        offered = {"train": train, "labels": labels, "image_shape": images.shape[1:]}
        witness = couplings.Witness() if self.is_initializing() else None
        flat = (
            couplings.flat_couplings(witness) if self.flat_couplings else contextlib.nullcontext()
        )
        with flat, revision.of(self.revision), twins.computing_in(self.dtype):
            x = x if self.dtype is None else x.astype(self.dtype)
            result = self.wrapped(x, **{k: v for k, v in offered.items() if k in takes})
        if self.flat_couplings and witness and not witness.was_asked:
            raise errors.UserError(
                "model.couplings=flat has no effect, since no router here has couplings. "
                "A router of your own passes its couplings through routing.coupled."
            )
        leading = images.shape[:-1] if self.per_pixel else images.shape[:1]
        return self._as_output(result, (*leading, self.num_classes))

    def __call__(
        self, images: FeatureMap, train: bool = False, labels: Array | None = None
    ) -> Output:
        """`labels` choose the capsules that are reconstructed; without them the prediction does."""
        if self.readout:
            labels = jnp.ones((images.shape[0], self.num_classes))
        output = self._called(images, train, labels)
        if labels is not None or output.reconstruction is None or not self.multilabel:
            return output
        # The network chose one class to rebuild. The compiler drops what this call repeats.
        logit = output.classes.logit
        if self.overlaid == 1:
            return self._called(images, train, logit > 0)
        likeliest = jax.lax.top_k(logit, self.overlaid)[1]
        return self._called(images, train, nn.one_hot(likeliest, self.num_classes))
