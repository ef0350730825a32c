"""What the trainer is given: objects, and never a config."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import flax.linen as nn

from widecaps_jax.data import Dataset
from widecaps_jax.data.batches import Augmentation, TrainingBatches
from widecaps_jax.models.variables import Variables
from widecaps_jax.tasks import Task
from widecaps_jax.training.recipe import Recipe

Line = dict[str, Any]  # A line of the log: numbers by name, of which "step" is whole.


class Options(NamedTuple):
    """How the loop runs. Each is the key of its name under `train`."""

    epochs: int
    batch_size: int
    steps_per_call: int | None = None
    concurrent_graphs: bool = False
    select_by: str | None = None
    positive_class: str | None = None
    checkpoint_every_steps: int = 1000
    log_every_steps: int = 50
    profile_steps: int = 0


@dataclasses.dataclass(frozen=True)
class Job:
    """The network takes examples of `input_shape`, normalised by `mean` and `std` from 0..1.

    The task does part of the `augmentation` as it makes the batches, and the recipe the rest.
    """

    network: nn.Module
    task: Task
    recipe: Recipe
    dataset: Dataset
    augmentation: Augmentation
    input_shape: tuple[int, ...]
    mean: list[float]
    std: list[float]
    options: Options

    @property
    def steps_per_epoch(self) -> int:
        return self.recipe.numbers.steps_per_epoch

    @property
    def total_steps(self) -> int:
        return self.recipe.numbers.total_steps

    def batches(self, share: slice) -> TrainingBatches:
        size, seed = self.options.batch_size, self.recipe.numbers.seed
        return self.task.batches(self.dataset.train, size, seed, share, self.augmentation)


class Best(NamedTuple):
    """Of two, the better has the larger `merit`: its score, and then its negated loss."""

    step: int
    merit: tuple[float, float]
    variables: Variables


class Store(Protocol):
    """Where the loop leaves its work. Only the first host calls it."""

    path: Path

    def log(self, line: Line) -> None: ...

    def save(self, step: int, state: Any, seconds: float) -> None: ...

    def best(self, like: Variables) -> Best | None: ...

    def save_best(self, best: Best) -> None: ...
