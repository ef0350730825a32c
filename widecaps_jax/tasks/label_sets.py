"""Any number of classes for each example."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from jax import Array

from widecaps_jax import errors, layers, losses
from widecaps_jax.data import Dataset, splitting
from widecaps_jax.log import caveat
from widecaps_jax.routing import Routed
from widecaps_jax.routing.spec import RouterSpec
from widecaps_jax.tasks import base
from widecaps_jax.tasks.classes import Classes


class LabelSets(Classes):
    """Each class has its own probability: the sigmoid of its logit."""

    NAME = "label_set"
    several = True

    def matched(self, origin: str, names: list[str], labels: np.ndarray) -> np.ndarray:
        places = self._places(origin, names, labels)
        if unnamed := [repr(name) for name in self.names if name not in names]:
            caveat(f"{origin} never names {errors.listed(unnamed)}: taken as absent.")
        multi_hot = np.zeros((len(labels), len(self.names)), np.int32)
        for i in np.flatnonzero(splitting.counts(labels, len(names))).tolist():
            multi_hot[splitting.having(labels, i), places[i]] = 1
        return multi_hot

    def given(self, labels: Any) -> np.ndarray:
        if np.shape(labels)[1:] != (len(self.names),) or not np.isin(labels, (0, 1)).all():
            raise errors.UserError(f"y must be 0 or 1 in [N, {len(self.names)}].")
        return np.asarray(labels, np.int32)

    def loss_name(self, name: str, was_chosen: bool) -> str:
        """A router's loss gives way to one in which the classes do not compete."""
        if name in losses.FOR_SEVERAL and was_chosen:
            raise errors.UserError(
                f"loss.name={name} is for one label an image, and this data has several. Leave it "
                "unset, or choose margin or binary_cross_entropy."
            )
        return super().loss_name(losses.FOR_SEVERAL.get(name, name), was_chosen)

    def last_layers(self, router: RouterSpec | None, own_loss: str | None) -> dict[str, Any]:
        """A network that sets its own sizes gets no further weights."""
        presence: layers.Presence | None = layers.Presence("activation")
        if own_loss:
            presence = presence if "margin" in own_loss else None
        elif router is None or router.trait("gives") == "logit":
            presence = layers.Presence()
        elif router.loss == "negative_log":  # Activations that sum to 1 have negative logits.
            presence = layers.Presence(initial_shift=1.0)
        return {"multilabel": True, "presence": presence}

    def class_weights(self, given: Any, dataset: Dataset) -> np.ndarray | None:
        """`balanced` gives a class's presence as much weight as its absence."""
        if given != "balanced":
            return super().class_weights(given, dataset)
        count, present = len(dataset.train), dataset.train.labels.sum(0)
        return (np.maximum(count - present, 1) / np.maximum(present, 1)).astype(np.float32)

    def losses(
        self, loss: Callable[..., Array], routed: Routed, targets: Array, weights: Array | None
    ) -> Array:
        if weights is None:
            return loss(routed, targets)
        if "present_weights" not in inspect.signature(loss).parameters:
            raise errors.UserError(
                "With several labels an image, loss.class_weights needs a loss that takes the "
                "argument present_weights, as margin and binary_cross_entropy do."
            )
        return loss(routed, targets, present_weights=weights)

    def outputs(self, logits: Any) -> Any:
        return base.special_for(logits).expit(logits)

    def mean_logits(self, logits: np.ndarray) -> np.ndarray:
        present, absent = (
            scipy.special.logsumexp(scipy.special.log_expit(x), 0) for x in (logits, -logits)
        )
        return present - absent
