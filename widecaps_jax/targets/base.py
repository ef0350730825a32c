"""What every target does. The trainer, the run folder and the report know only this."""

import dataclasses
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from jax import Array
from ml_collections import ConfigDict

from widecaps_jax import errors, parts, text
from widecaps_jax.data import Dataset, Split, decode, inputs, predicting, preview, recordings
from widecaps_jax.data.batches import TrainingBatches
from widecaps_jax.data.inputs import Intake
from widecaps_jax.recipes.augment import Augmentation
from widecaps_jax.routing import Routed
from widecaps_jax.routing.spec import RouterSpec
from widecaps_jax.targets.answers import Answers, Metric, Scores, Table, Tile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = 12  # Examples in a report.
_SHOWN_SAMPLES = 256  # Of a signal of any length.


class Forward(Protocol):
    """From levels, of any number, to the network's logits, batch by batch."""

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
class Target:
    """What is predicted, for one data set. A subclass fills in what raises `NotImplementedError`.

    Attributes:
        names: Of the network's outputs: the classes, or the numbers.
        details: What else `fitted` learned of the training data, as JSON. A model stores it.
        NAME: Its name in `targets.BY_NAME`.
        METRICS: Those of a whole set, the headline first. Each is a key of the scores.
        LOSSES: The built-in losses that suit it, the default first.
        OUTPUT: What an exported model calls its output.
    """

    names: Sequence[str]
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    NAME: ClassVar[str]
    METRICS: ClassVar[Mapping[str, Metric]]
    LOSSES: ClassVar[Sequence[str]]
    OUTPUT: ClassVar[str] = "probabilities"

    # Reading.

    @classmethod
    def fitted(cls, dataset: Dataset, config: ConfigDict) -> "Target":
        return cls(dataset.class_names, cls.windows(dataset, config))

    @staticmethod
    def windows(dataset: Dataset, config: ConfigDict) -> dict[str, int]:
        """The details of signals that are read in windows."""
        size = decode.checked_size(config.data.patch_size) or dataset.patch_size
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
        """Other data's labels, as this target has them."""
        raise NotImplementedError

    def given(self, labels: Any) -> np.ndarray:
        """The same, for labels that were passed in Python."""
        raise NotImplementedError

    def describe(self, dataset: Dataset) -> list[str]:
        """Lines about the labels, for the log and the report."""
        if "window" not in self.details:
            return []
        size = self.details["window"]
        return [f"Windows of {size:,} samples; {self.repeats} of each signal in an epoch."]

    def warnings(self, dataset: Dataset) -> list[str]:
        return []

    def counts(self, dataset: Dataset) -> dict[str, list[int]] | None:
        """For each split, how many examples have each class, if there are classes."""
        return None

    def preview(self, dataset: Dataset) -> tuple[preview.Preview, Sequence[str]]:
        """A few examples for a contact sheet, and the names of its rows."""
        return preview.of(dataset, lambda labels: np.zeros(len(labels), int)), [""]

    # Training.

    def input_shape(self, dataset: Dataset) -> tuple[int, ...]:
        *sides, channels = dataset.image_shape
        return (
            (self.details["window"], channels) if "window" in self.details else (*sides, channels)
        )

    @property
    def repeats(self) -> int:
        """How many times an epoch has each example."""
        return self.details.get("repeats", 1)

    @property
    def most_batch(self) -> int:
        """Of a batch whose size is left to the data."""
        return 128

    def batches(self, split: Split, config: ConfigDict, share: slice) -> TrainingBatches:
        size, augment = config.train.batch_size, config.augment
        given = (split, size, config.seed, augment.mixup, share, augment.cutmix, self.repeats)
        if "window" in self.details:
            return recordings.WindowBatches(*given, window=self.details["window"])
        return TrainingBatches(*given)

    def on_device(self, augmentation: Augmentation) -> Augmentation:
        """What of the augmentation is left to the training step."""
        return augmentation

    def check(self, config: ConfigDict, dataset: Dataset) -> None:
        """Refuses settings that do not apply."""
        for key in ("train.positive_class", "train.flip_average"):
            if config[key]:
                raise errors.UserError(f"{key} does not apply to data.target={self.NAME}.")

    def loss_name(self, name: str, was_chosen: bool) -> str:
        """The loss to train with, given the config's or else the router's."""
        if was_chosen and name not in self.LOSSES and not parts.is_own(name):
            raise errors.unknown_name(f"loss for data.target={self.NAME}:", name, self.LOSSES)
        return name if was_chosen else self.LOSSES[0]

    def network_fields(self, router: RouterSpec | None, own_loss: str | None) -> dict[str, Any]:
        """For `CapsuleNetwork`; or for `OwnNetwork`, whose loss is then given."""
        return {}

    def class_weights(self, config: ConfigDict, dataset: Dataset) -> np.ndarray | None:
        if config.loss.class_weights is not None:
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
        return jnp.square(rebuilt - pixels).sum() / len(pixels)

    def batch_metrics(self, logits: Array, targets: Array) -> dict[str, Array]:
        """What is logged of each training batch, besides its loss."""
        return {}

    # Predicting.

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

    def levels(self, examples: Any, intake: Intake) -> Any:
        return inputs.levels(examples, intake)

    def predicted(self, forward: Forward, levels: Any) -> Any:
        """What `Model.predict` gives."""
        return np.concatenate([self.outputs(logits) for logits in forward(levels)])

    def predicted_rows(self, outputs: np.ndarray, top_k: int | None) -> Iterator[Sequence[str]]:
        """What `predict` prints of one example, after its path."""
        raise NotImplementedError

    def predicted_header(self, calibrated: bool) -> Sequence[str]:
        raise NotImplementedError

    def predict_files(
        self,
        models: Sequence[tuple["Target", Forward, Intake]],
        examples: Iterable[predicting.Example],
        out: str | None,
        top_k: int | None,
    ) -> Iterator[Sequence[str] | errors.UserError]:
        """The rows that `predict` prints of these models' mean, and an error for each bad file."""
        if out:
            raise errors.UserError("This model prints its answers. Save them with > FILE.csv.")
        copies = itertools.tee(examples, len(models))
        chunks = (predicting.decoded(own, x[2]) for own, x in zip(copies, models, strict=True))
        for chunk in zip(*chunks, strict=True):
            names, _, failures = chunk[0]
            yield from (errors.UserError(f"cannot read {failure}") for failure in failures)
            each = (
                target.predicted(forward, levels)
                for (target, forward, _), (_, levels, _) in zip(models, chunk, strict=True)
            )
            for name, outputs in zip(names, np.mean([*each], 0) if names else (), strict=True):
                yield from ([name, *row] for row in self.predicted_rows(outputs, top_k))

    def files_as_levels(self, examples: Sequence[predicting.Example], intake: Intake) -> Any:
        """Of a few examples."""
        _, levels, failures = next(predicting.decoded(examples, intake))
        if failures:
            raise errors.UserError(f"Cannot read {errors.listed(failures, 20, '; ')}")
        return levels

    def drawn(self, forward: Forward, levels: Any) -> tuple[list[np.ndarray], str] | None:
        """If each answer is a picture by itself: those, and their legend."""
        return None

    def evidence(self, logits: np.ndarray, output: int) -> np.ndarray:
        """For each example, the quantity whose fall an explanation maps."""
        raise NotImplementedError

    def explained(self, logits: np.ndarray, calibrated: bool) -> tuple[list[dict[int, str]], str]:
        """For each example, the outputs to explain with their captions; and what the maps show."""
        raise NotImplementedError

    # Scoring.

    def answers(self, forward: Forward, split: Split, calibrated: bool, detail: Detail) -> Answers:
        raise NotImplementedError

    def score(self, answers: Answers, config: ConfigDict, intervals: bool = True) -> Scores:
        """The `METRICS`, their `intervals` by name, `examples` and `groups`, and anything else."""
        raise NotImplementedError

    def validated(self, answers: Answers, config: ConfigDict) -> Mapping[str, float | None]:
        """What is logged during training: the headline, and the metric that selects the model."""
        scores = self.score(answers, config, intervals=False)
        return {k: scores[k] for k in (self.headline_metric, config.train.select_by) if k in scores}

    def as_result(self, scores: Scores, prefix: str) -> dict[str, Any]:
        """Under the names of `result.json`."""
        result = {}
        for name in (name for name in self.METRICS if scores.get(name) is not None):
            result[f"{prefix}_{name}"] = scores[name]
            if ends := scores["intervals"].get(name):
                result |= {f"{prefix}_{name}_low": ends[0], f"{prefix}_{name}_high": ends[1]}
        return result

    def tested(
        self,
        result: dict[str, Any],
        answers: Answers,
        forward: Forward,
        dataset: Dataset,
        config: ConfigDict,
    ) -> dict[str, Any]:
        """A run's result, with whatever else this target measures of the test split."""
        return result

    def of_fold(self, result: dict[str, Any], own: Answers, pooled: Answers) -> dict[str, Any]:
        """A fold's result, less what does not compare with the other folds'."""
        return result

    def csv_columns(self, answers: Answers) -> dict[str, Any] | None:
        """Those of `predictions.csv`, after the name and the group. None: there is no file."""
        raise NotImplementedError

    # Showing.

    @property
    def headline_metric(self) -> str:
        return next(iter(self.METRICS))

    def headline(self, scores: Scores, noun: str) -> list[str]:
        metric, name = self.METRICS[self.headline_metric], self.headline_metric
        ends = scores["intervals"].get(name)
        interval = f" (95% interval {metric.between(ends)})" if ends else ""
        return [
            f"{metric.title} {metric.shown(scores[name])} on {scores['examples']:,} {noun}"
            + interval
        ]

    def overall_table(self, scores: Scores) -> Table:
        rows = [
            [
                metric.title,
                metric.shown(scores[name]),
                metric.between(scores["intervals"].get(name)),
            ]
            for name, metric in self.METRICS.items()
            if scores.get(name) is not None
        ]
        return [["Metric", "Value", "95% interval"], *rows]

    def method(self, scores: Scores) -> list[str]:
        """What a reader needs in order to quote the metrics."""
        if groups := scores["groups"]:
            return [f"Intervals allow for the examples coming in {groups:,} groups."]
        return ["Intervals take the examples to be independent."]

    def tables(self, scores: Scores, intervals: bool) -> dict[str, Table]:
        """By title. The first has a row for each output."""
        return {}

    def figures(self, answers: Answers, scores: Scores) -> dict[str, "Figure"]:
        """By the name of their files."""
        return {}

    def tiles(self, answers: Answers) -> tuple[str, list[Tile]]:
        """A title, and the examples that are shown under it."""
        return "", []


def described(split: Split) -> dict[str, np.ndarray]:
    """The columns that all answers have."""
    cells = {"names": split.names, "groups": split.groups}
    return {
        k: np.array([text.printable(str(x)) for x in v]) for k, v in cells.items() if v is not None
    }


def pictures(split: Split, rows: np.ndarray) -> np.ndarray:
    """These examples, as bytes. They may be features, which stand for images."""
    images = getattr(split.images, "images", split.images)
    if images.dtype != object:
        length, *rest = images.shape[1:]
        return preview.shown(images[rows], (min(length, recordings.LONGEST_WHOLE), *rest))
    return preview.shown(images[rows], (_SHOWN_SAMPLES, images[0].levels.shape[1]))


def group_count(answers: Answers) -> int | None:
    return None if answers.groups is None else len(np.unique(answers.groups))


def special_for(logits: Any) -> Any:
    """JAX's special functions; or SciPy's on the host, where each new count would compile."""
    return scipy.special if isinstance(logits, np.ndarray) else jax.scipy.special
