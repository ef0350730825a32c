"""`outcomes.npz`: what the report needs of the held-out data, so that it never needs the data."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from widecaps_jax import errors, files, text
from widecaps_jax.data import Split
from widecaps_jax.runs import predictions
from widecaps_jax.runs.predictions import Predictions

_FILE = "outcomes.npz"
MISTAKES, _SAMPLES = 12, 64


class Outcomes(NamedTuple):
    """The answer for every example of a split, its most confident mistakes, and a sample of it.

    `confidence` is the predicted class's probability; with several labels, the surest error's. Runs
    of the first release lack the last three fields.
    """

    split: str
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    mistake_rows: np.ndarray
    mistake_images: np.ndarray
    sample_images: np.ndarray
    probabilities: np.ndarray | None = None
    names: np.ndarray | None = None
    groups: np.ndarray | None = None

    def predictions(self, class_names: list[str]) -> Predictions:
        names = np.full(len(self.labels), "") if self.names is None else self.names
        answers = (self.labels, self.predicted, self.probabilities)
        return Predictions(class_names, *answers, names, self.groups)


def _as_text(cells: np.ndarray | None) -> np.ndarray | None:
    return None if cells is None else np.array([text.printable(str(cell)) for cell in cells])


def save(workdir: Path, name: str, split: Split, logits: np.ndarray, found: Predictions) -> None:
    """Writes `predictions.csv` too."""
    if found.multilabel:
        confidence = np.asarray(jax.nn.sigmoid(np.where(split.labels, -logits, logits))).max(-1)
    else:
        confidence = np.asarray(jax.nn.softmax(logits)).max(-1)
    wrong = np.flatnonzero(~found.right)
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:MISTAKES]]
    outcomes = Outcomes(
        split=name,
        labels=split.labels,
        predicted=found.predicted,
        confidence=confidence,
        mistake_rows=worst,
        mistake_images=split.images[worst],
        sample_images=split.images[np.random.default_rng(0).permutation(len(split))[:_SAMPLES]],
        probabilities=found.probabilities,
        names=_as_text(found.names),
        groups=_as_text(found.groups),
    )
    with files.atomic_path(workdir / _FILE) as scratch:
        np.savez_compressed(
            scratch, **{k: v for k, v in outcomes._asdict().items() if v is not None}
        )
    if found.probabilities is not None:
        with files.atomic_path(workdir / predictions.FILE) as scratch:
            scratch.write_bytes(found.as_csv())


@contextlib.contextmanager
def arrays_in(path: Path) -> Iterator[Any]:
    """Opens a `.npz` file that only the report needs. None if there is none."""
    if not path.exists():
        yield None
        return
    try:
        with path.open("rb") as file, np.load(file) as stored:
            yield stored
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise errors.UserError(f"{path} is damaged ({error}). Delete it to go without.") from error


def load(workdir: Path) -> Outcomes | None:
    with arrays_in(workdir / _FILE) as stored:
        if stored is None:
            return None
        names = [
            n for n in Outcomes._fields[1:] if n in stored or n not in Outcomes._field_defaults
        ]
        return Outcomes(str(stored["split"]), **{name: stored[name] for name in names})
