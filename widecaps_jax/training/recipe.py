"""All that a training step needs besides the network and the data."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import optax
from jax import Array

from widecaps_jax.data.batches import Augmentation
from widecaps_jax.routing import Routed


class Hyperparameters(NamedTuple):
    """What may differ between runs that share one compiled step. Inside it, these are traced."""

    seed: Any
    steps_per_epoch: Any
    total_steps: Any
    warmup_steps: Any
    learning_rate: Any
    adam_ratio: Any
    momentum: Any
    weight_decay: Any
    smoothing: Any
    reconstruction_weight: Any
    class_weights: Any


@dataclasses.dataclass(frozen=True)
class Recipe:
    """`loss` takes the class capsules, the targets and the step. Without a `treatment`, the
    optimizer must see every parameter as it is.

    Recipes of an equal `form` differ only in their `numbers`, which `with_numbers` replaces.
    """

    loss: Callable[[Routed, Array, Array], Array]
    schedule: optax.Schedule
    optimizer: optax.GradientTransformation
    treatment: Callable[[Sequence[str], Array], tuple[Hashable, bool]] | None
    augmentation: Augmentation
    rebuilds_foreground: bool
    average_decay: float | None
    accumulation_steps: int
    numbers: Hyperparameters
    form: object
    with_numbers: Callable[[Hyperparameters], "Recipe"]
