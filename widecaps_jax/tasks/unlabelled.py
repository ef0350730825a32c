"""No labels. The network is a `Pretraining`, whose one logit is each example's loss."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from widecaps_jax import errors
from widecaps_jax.data import Split
from widecaps_jax.data.batches import Augmentation
from widecaps_jax.routing import Routed
from widecaps_jax.tasks import base
from widecaps_jax.tasks.answers import Answers, Metric, Scores

NO_PREDICTIONS = (
    "This model was trained without labels, so it predicts nothing. Fine-tune it with "
    "train.init_from, or read its capsules with model.capsules."
)


class Unlabelled(base.Task):
    NAME = "none"
    has_labels = False
    METRICS: ClassVar = {"loss": Metric("Loss", ".4g", -1)}
    LOSSES = ("cross_entropy",)  # Nothing reads it.
    UNUSED_KEYS = (
        *("train.positive_class", "train.flip_average", "augment.mixup", "augment.cutmix"),
        "data.task",
    )

    @property
    def size(self) -> int:
        """The last layer's capsules stand for no class, and fine-tuning makes that layer anew."""
        return 10

    def matched(self, origin: str, names: list[str], labels: np.ndarray) -> np.ndarray:
        return labels

    def given(self, labels: Any) -> np.ndarray:
        return np.zeros(len(labels), np.int32)

    def on_device(self, augmentation: Augmentation) -> Augmentation:
        """The objective asks for its own views."""
        return Augmentation()

    def loss_name(self, name: str, was_chosen: bool) -> str:
        return self.LOSSES[0]

    def encoded(self, labels: Array) -> Array:
        return jnp.zeros((len(labels), 1))

    def losses(
        self, loss: Callable[..., Array], routed: Routed, targets: Array, weights: Array | None
    ) -> Array:
        return routed.logit[:, 0]

    def inference_batch(self, suited: int, trained_on: int) -> int:
        """An objective's value may depend on the batch's size."""
        return trained_on

    def outputs(self, logits: Any) -> Any:
        raise errors.UserError(NO_PREDICTIONS)

    def answers(
        self, forward: base.Forward, split: Split, calibrated: bool, detail: base.Detail
    ) -> Answers:
        each = np.concatenate(list(forward(split.images, split.labels)))
        return Answers(base.described(split) | {"loss": each[:, 0]})

    def score(
        self, answers: Answers, positive_class: str | None = None, intervals: bool = True
    ) -> Scores:
        """An objective may be of a whole batch, so its examples give no interval."""
        counts = {"examples": len(answers), "groups": base.group_count(answers)}
        return {"loss": float(answers["loss"].mean()), "intervals": {}, **counts}
