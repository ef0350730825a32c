"""A model's answers on labelled images."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy

MOST_PROBABILITIES = 5_000_000  # Images times classes.


@dataclasses.dataclass(frozen=True)
class Predictions:
    """`labels` and `predicted` are class numbers, or 0 and 1 in `[images, classes]`.

    `probabilities` is None where they would be too many.
    Unless `calibrated`, they are scores: they rank the classes, and say nothing of how often an
    answer is right. `confidence` is the predicted class's, or with several labels the surest
    error's. `rank` counts the classes that lie ahead of the right one.
    """

    class_names: list[str]
    labels: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray | None
    names: np.ndarray
    groups: np.ndarray | None = None
    confidence: np.ndarray | None = None
    rank: np.ndarray | None = None
    calibrated: bool = True

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def multilabel(self) -> bool:
        return self.labels.ndim == 2

    @property
    def right(self) -> np.ndarray:
        return is_right(self.predicted, self.labels)

    def multi_hot(self, labels: np.ndarray) -> np.ndarray:
        """Labels of either form as booleans `[images, classes]`."""
        if self.multilabel:
            return labels.astype(bool)
        return labels[:, None] == np.arange(len(self.class_names))


def columns_of(
    batches: Iterable[np.ndarray], labels: np.ndarray, keep_probabilities: bool
) -> dict[str, np.ndarray]:
    """The arrays of `Predictions`, from the logits batch by batch, since all may not fit in memory.

    Probabilities are float64, so that confident answers do not tie at 1.
    """
    several, each = labels.ndim == 2, []
    for rows, logits in with_rows(batches):
        own, wide = labels[rows], logits.astype(float)
        found = {"labels": own, "predicted": chosen(logits, several)}
        if several:
            probabilities = scipy.special.expit(wide)
            found["confidence"] = np.abs(own - probabilities).max(1)
        else:
            probabilities = scipy.special.softmax(wide, 1)
            found["confidence"] = probabilities.max(1)
            is_before = np.arange(wide.shape[1]) < own[:, None]  # Ties go as in `argmax`.
            right = np.take_along_axis(wide, own[:, None], 1)
            found["rank"] = np.where(is_before, wide >= right, wide > right).sum(1)
        each.append(found | {"probabilities": probabilities} if keep_probabilities else found)
    return {name: np.concatenate([found[name] for found in each]) for name in each[0]}


def with_rows(batches: Iterable[np.ndarray]) -> Iterator[tuple[slice, np.ndarray]]:
    """Each batch, after the rows that it has in the whole."""
    start = 0
    for batch in batches:
        yield slice(start, start + len(batch)), batch
        start += len(batch)


def chosen(logits: Any, multilabel: bool) -> Any:
    """The likeliest class, or each class whose probability is above a half. Also for JAX."""
    return (logits > 0).astype("int32") if multilabel else logits.argmax(-1)


def is_right(predicted: Any, labels: Any) -> Any:
    """For each image, whether all of its answer is. Also for JAX."""
    return (predicted == labels).reshape(len(labels), -1).all(-1)
