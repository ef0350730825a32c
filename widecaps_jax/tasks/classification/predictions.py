"""A model's answers on labelled images."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy

from widecaps_jax.data import Split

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

    @classmethod
    def of(
        cls,
        batches: Iterable[np.ndarray],
        split: Split,
        class_names: list[str],
        whole: bool = False,
        calibrated: bool = True,
    ) -> "Predictions":
        """From the logits, batch by batch: with many classes, all of them would not fit in memory.

        `whole` keeps the probabilities however many they are. They are float64, so that confident
        answers do not tie at 1.
        """
        keep, parts = whole or len(split) * len(class_names) <= MOST_PROBABILITIES, []
        several, names = split.labels.ndim == 2, split.names
        for rows, logits in with_rows(batches):
            labels, wide, rank = split.labels[rows], logits.astype(float), None
            if several:
                probabilities = scipy.special.expit(wide)
                confidence = np.abs(labels - probabilities).max(1)
            else:
                probabilities = scipy.special.softmax(wide, 1)
                confidence = probabilities.max(1)
                order = np.arange(len(class_names)) < labels[:, None]  # Ties go as in `argmax`.
                own = np.take_along_axis(wide, labels[:, None], 1)
                rank = np.where(order, wide >= own, wide > own).sum(1)
            answers = labels, chosen(logits, several), probabilities if keep else None
            parts.append(cls(class_names, *answers, names[rows], None, confidence, rank))
        return dataclasses.replace(cls.joined(parts), groups=split.groups, calibrated=calibrated)

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        def join(name: str) -> Any:
            arrays = [getattr(part, name) for part in parts]
            return None if any(x is None for x in arrays) else np.concatenate(arrays)

        arrays = {field.name: join(field.name) for field in dataclasses.fields(cls)[1:-1]}
        return cls(parts[0].class_names, **arrays, calibrated=all(p.calibrated for p in parts))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def multilabel(self) -> bool:
        return self.labels.ndim == 2

    @property
    def right(self) -> np.ndarray:
        return is_right(self.predicted, self.labels)

    def marks(self, labels: np.ndarray) -> np.ndarray:
        """Labels of either form as booleans `[images, classes]`."""
        if self.multilabel:
            return labels.astype(bool)
        return labels[:, None] == np.arange(len(self.class_names))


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
