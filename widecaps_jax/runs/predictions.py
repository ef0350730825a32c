"""A model's answers on labelled images, and `predictions.csv`."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.special

from widecaps_jax import text
from widecaps_jax.data import Split

FILE = "predictions.csv"
MOST_PROBABILITIES = 5_000_000  # Images times classes.


@dataclasses.dataclass(frozen=True)
class Predictions:
    """`labels` and `predicted` are class numbers, or 0 and 1 in `[images, classes]`.

    `probabilities` is None where they would be too many, and in the first runs that were stored.
    """

    class_names: list[str]
    labels: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray | None
    names: np.ndarray
    groups: np.ndarray | None = None

    @classmethod
    def of(
        cls, logits: np.ndarray, split: Split, class_names: list[str], whole: bool = False
    ) -> "Predictions":
        """`whole` keeps the probabilities however many they are.

        They are float64, so that confident answers do not tie at 1.
        """
        several, probabilities = split.labels.ndim == 2, None
        if whole or logits.size <= MOST_PROBABILITIES:
            wide = logits.astype(float)
            probabilities = scipy.special.expit(wide) if several else scipy.special.softmax(wide, 1)
        predicted = chosen(logits, several)
        return cls(class_names, split.labels, predicted, probabilities, split.names, split.groups)

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        def join(name: str) -> Any:
            arrays = [getattr(part, name) for part in parts]
            return None if any(x is None for x in arrays) else np.concatenate(arrays)

        return cls(parts[0].class_names, *(join(f.name) for f in dataclasses.fields(cls)[1:]))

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

    def named(self, label: np.ndarray) -> str:
        """One image's class, or its classes with `|` between them."""
        numbers = np.flatnonzero(label) if self.multilabel else [int(label)]
        return "|".join(self.class_names[i] for i in numbers)

    def _lines(self, extra: Mapping[str, np.ndarray]) -> Iterator[list[str]]:
        assert self.probabilities is not None
        columns: dict[str, Any] = {
            "path": self.names,
            **extra,
            **({} if self.groups is None else {"group": self.groups}),
            "label": list(map(self.named, self.labels)),
            "predicted": list(map(self.named, self.predicted)),
        }
        yield [*columns, *(f"p_{name}" for name in self.class_names)]
        for *cells, probabilities in zip(*columns.values(), self.probabilities, strict=True):
            yield [*map(str, cells), *map(repr, probabilities.tolist())]

    def as_csv(self, **extra: np.ndarray) -> bytes:
        """Probabilities have all their digits, so that any figure can be computed again."""
        lines = (text.csv_line(map(text.printable, cells)) for cells in self._lines(extra))
        return "".join(f"{line}\n" for line in lines).encode()


def chosen(logits: Any, multilabel: bool) -> Any:
    """The likeliest class, or each class whose probability is above a half. Also for JAX."""
    return (logits > 0).astype("int32") if multilabel else logits.argmax(-1)


def is_right(predicted: Any, labels: Any) -> Any:
    """For each image, whether all of its answer is. Also for JAX."""
    return (predicted == labels).reshape(len(labels), -1).all(-1)
