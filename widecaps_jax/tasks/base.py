"""What every task is: a loss, metrics and a prediction. The trainer knows only this."""

import dataclasses
import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy
from jax import Array

from widecaps_jax import errors, plugins, text
from widecaps_jax.data import Dataset, Split, decode, inputs, recordings
from widecaps_jax.data.batches import Augmentation, TrainingBatches
from widecaps_jax.data.inputs import Intake
from widecaps_jax.routing import Routed
from widecaps_jax.routing.spec import RouterSpec
from widecaps_jax.tasks.answers import Answers, Metric, Scores, result_entries


class Settings(NamedTuple):
    """What a task is fitted with, besides its data. None leaves a value to the data."""

    patch_size: decode.Size = None
    batch_size: int | None = None
    epochs: int | None = None


class Forward(Protocol):
    """From any number of scaled examples to the network's logits, batch by batch."""

    def __call__(
        self, images: Any, labels: Any = None, mirror: bool = False
    ) -> Iterator[np.ndarray]:
        """Given the `labels`, a run that is validating also notes its loss."""


class Detail(enum.IntEnum):
    """How much of the answers is wanted."""

    for_validation = 0  # During training, where time counts.
    usual = 1
    all_outputs = 2  # However many there are.


@dataclasses.dataclass(frozen=True)
class Task:
    """What is predicted, for one data set. A subclass fills in what raises `NotImplementedError`.

    Attributes:
        names: Of the network's outputs: the classes, or the numbers.
        details: What else `fitted` learned of the training data, as JSON. A model stores it.
        NAME: Its name in `tasks.BY_NAME`.
        METRICS: Those of a whole set, the headline first. Each is a key of the scores.
        LOSSES: The built-in losses that suit it, the default first.
        UNUSED_KEYS: The config keys that do not apply to it.
        OUTPUT: What an exported model calls its output.
    """

    names: Sequence[str]
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    NAME: ClassVar[str]
    METRICS: ClassVar[Mapping[str, Metric]]
    LOSSES: ClassVar[Sequence[str]]
    UNUSED_KEYS: ClassVar[Sequence[str]] = (
        "train.positive_class",
        "train.flip_average",
        "train.objective",
    )
    OUTPUT: ClassVar[str] = "probabilities"
    has_labels: ClassVar[bool] = True

    # Reading.

    @classmethod
    def fitted(cls, dataset: Dataset, settings: Settings) -> "Task":
        return cls(dataset.class_names, cls.windows(dataset, settings))

    @staticmethod
    def windows(dataset: Dataset, settings: Settings) -> dict[str, int]:
        """The details of signals that are read in windows."""
        size = decode.checked_size(settings.patch_size) or dataset.patch_size
        if dataset.noun == "signals":
            return recordings.window_for(
                dataset.train.images, decode.sides_for(size, 1)[0] if size else None
            )
        if size:
            raise errors.UserError(
                "data.patch_size is for signals and for masks. Use data.image_size."
            )
        return {}

    def matched(self, origin: str, names: list[str], labels: np.ndarray) -> np.ndarray:
        """Other data's labels, as this task has them."""
        raise NotImplementedError

    def given(self, labels: Any) -> np.ndarray:
        """The same, for labels that were passed in Python."""
        raise NotImplementedError

    # Training.

    def input_shape(self, dataset: Dataset) -> tuple[int, ...]:
        *sides, channels = dataset.image_shape
        return (
            (self.details["window"], channels) if "window" in self.details else (*sides, channels)
        )

    @property
    def size(self) -> int:
        """How many outputs the network has."""
        return len(self.names)

    @property
    def repeats(self) -> int:
        """How many times an epoch has each example."""
        return self.details.get("repeats", 1)

    @property
    def most_batch(self) -> int:
        """Of a batch whose size is left to the data."""
        return 128

    def batches(
        self, split: Split, size: int, seed: int, share: slice, augment: Augmentation
    ) -> TrainingBatches:
        given = (split, size, seed, augment.mixup, share, augment.cutmix, self.repeats)
        if "window" in self.details:
            return recordings.WindowBatches(*given, window=self.details["window"])
        return TrainingBatches(*given)

    def on_device(self, augmentation: Augmentation) -> Augmentation:
        """What of the augmentation is left to the training step."""
        return augmentation

    def loss_name(self, name: str, was_chosen: bool) -> str:
        """The loss to train with, given the config's or else the router's."""
        if was_chosen and name not in self.LOSSES and not plugins.is_own(name):
            raise errors.unknown_name(f"loss for data.target={self.NAME}:", name, self.LOSSES)
        return name if was_chosen else self.LOSSES[0]

    def last_layers(self, router: RouterSpec | None, own_loss: str | None) -> dict[str, Any]:
        """Fields of `TaskNetwork`. The loss is given for a network that sets its own sizes."""
        return {}

    def class_weights(self, given: Any, dataset: Dataset) -> np.ndarray | None:
        if given is not None:
            raise errors.UserError(f"loss.class_weights does not apply to data.target={self.NAME}.")
        return None

    def encoded(self, labels: Array) -> Array:
        """The targets that a loss takes, with the outputs on their last axis."""
        raise NotImplementedError

    def chosen(self, targets: Array) -> Array:
        """The `labels` that a network gets in training, to choose what it reconstructs."""
        return jnp.ones_like(targets)

    def losses(
        self, loss: Callable[..., Array], routed: Routed, targets: Array, weights: Array | None
    ) -> Array:
        """One for each example."""
        return loss(routed, targets)

    def reconstruction_error(self, rebuilt: Array, pixels: Array, targets: Array) -> Array:
        """One for each example."""
        return jnp.square(rebuilt - pixels).reshape(len(pixels), -1).sum(1)

    def batch_metrics(self, logits: Array, targets: Array) -> dict[str, Array]:
        """What is logged of each training batch, besides its loss."""
        return {}

    # Predicting.

    def inference_batch(self, suited: int, trained_on: int) -> int:
        """From the size that suits the device, and that which training is known to fit."""
        return min(suited, trained_on)

    def temperature(self, loss: str, fitted: float | None) -> float | None:
        """What logits are divided by. None: they give scores, and no probabilities."""
        return 1.0

    def fit_temperature(self, forward: Forward, split: Split) -> float | None:
        return None

    def outputs(self, logits: Any) -> Any:
        """What the logits mean, for NumPy and for JAX."""
        raise NotImplementedError

    def mean_logits(self, logits: np.ndarray) -> np.ndarray:
        """Those whose outputs are the mean of these rows' outputs."""
        return logits.mean(0)

    def scaled(self, examples: Any, intake: Intake) -> Any:
        return inputs.scaled(examples, intake)

    def inputs_of(self, scaled: Any, shape: tuple[int, ...]) -> Iterator[Any]:
        """All that the network sees of these examples, as arrays of its input `shape`."""
        is_whole = not recordings.need_windows(scaled, shape)
        yield scaled if is_whole else recordings.Windows(scaled, shape[0])

    def predicted(self, forward: Forward, scaled: Any) -> Any:
        """What `Model.predict` gives."""
        return np.concatenate([self.outputs(logits) for logits in forward(scaled)])

    # Scoring.

    def answers(self, forward: Forward, split: Split, calibrated: bool, detail: Detail) -> Answers:
        raise NotImplementedError

    def score(
        self, answers: Answers, positive_class: str | None = None, intervals: bool = True
    ) -> Scores:
        """The `METRICS`, their `intervals` by name, `examples` and `groups`, and anything else."""
        raise NotImplementedError

    def validated(
        self, answers: Answers, metric: str | None, positive_class: str | None
    ) -> Mapping[str, float | None]:
        """What is logged during training: the headline, and the metric that selects the model."""
        scores = self.score(answers, positive_class, intervals=False)
        return {k: scores[k] for k in (self.headline_metric, metric) if k in scores}

    def as_result(self, scores: Scores, prefix: str) -> dict[str, Any]:
        """Under the names of `result.json`."""
        return result_entries(scores, self.METRICS, prefix)

    def tested(
        self, result: dict[str, Any], answers: Answers, dataset: Dataset, is_fold: bool
    ) -> dict[str, Any]:
        """A run's result, with whatever else this task measures of the test split."""
        return result

    def of_fold(self, result: dict[str, Any], own: Answers, pooled: Answers) -> dict[str, Any]:
        """A fold's result, less what does not compare with the other folds'."""
        return result

    @property
    def headline_metric(self) -> str:
        return next(iter(self.METRICS))


def described(split: Split) -> dict[str, np.ndarray]:
    """The columns that all answers have."""
    cells = {"names": split.names, "groups": split.groups}
    return {
        k: np.array([text.printable(str(x)) for x in v]) for k, v in cells.items() if v is not None
    }


def group_count(answers: Answers) -> int | None:
    return None if answers.groups is None else len(np.unique(answers.groups))


def special_for(logits: Any) -> Any:
    """JAX's special functions; or SciPy's on the host, where each new count would compile."""
    return scipy.special if isinstance(logits, np.ndarray) else jax.scipy.special
