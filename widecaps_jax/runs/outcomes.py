"""`outcomes.npz`: what the report needs of the held-out data, so that it never needs the data."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors, files, reports
from widecaps_jax.data import Split
from widecaps_jax.runs import migrate
from widecaps_jax.runs.run_folder import RunFolder
from widecaps_jax.tasks import Answers, Task

PREDICTIONS = "predictions.csv"
_FILE = "outcomes.npz"
_SAMPLES = 64


class Outcomes(NamedTuple):
    """The answers on a split, and a scaled sample of it if its examples have one size."""

    split: str
    answers: Answers
    sample_images: np.ndarray | None


def save(workdir: Path, name: str, split: Split, task: Task, answers: Answers) -> None:
    """Writes `predictions.csv` too."""
    arrays: Any = {"shown_rows": answers.shown_rows, "shown_images": answers.shown_images}
    if split.images.dtype != object and "window" not in task.details:
        rows = np.random.default_rng(0).permutation(len(split))[:_SAMPLES]
        arrays["sample_images"] = split.images[rows]
    with files.atomic_path(workdir / _FILE) as scratch:
        np.savez_compressed(scratch, split=name, **(arrays | dict(answers.columns)))
    if content := reports.of(task).predictions_csv(answers):
        with files.atomic_path(workdir / PREDICTIONS) as scratch:
            scratch.write_bytes(content)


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
        arrays = migrate.outcomes(stored)
        split, rows, images = (arrays.pop(k) for k in ("split", "shown_rows", "shown_images"))
    record, sample = RunFolder(workdir).finished_record(), arrays.pop("sample_images", None)
    temperature = record.info.task.temperature(record.config.loss.name, record.temperature)
    sample = None if sample is None else record.info.scale.marked(sample)
    return Outcomes(str(split), Answers(arrays, temperature is not None, rows, images), sample)
