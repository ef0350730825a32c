"""When a run is validated, what is logged of it, and which of its weights did best."""

import math
from pathlib import Path

import jax
import numpy as np

from widecaps_jax import devices
from widecaps_jax.models.variables import Variables
from widecaps_jax.runs import best, checkpoints, evaluation
from widecaps_jax.runs.metrics_log import Line
from widecaps_jax.runs.predictions import Predictions
from widecaps_jax.training.experiment import Experiment


def interval(experiment: Experiment) -> int | None:
    """In steps: an epoch, or as many epochs as see more images than validation does."""
    if (split := experiment.dataset.validation) is None:
        return None
    return experiment.steps_per_epoch * math.ceil(len(split) / len(experiment.dataset.train))


def scored(experiment: Experiment, logits: np.ndarray, losses: np.ndarray) -> Line:
    options, split = experiment.config.train, experiment.dataset.splits["validation"]
    found = Predictions.of(logits, split, experiment.info.class_names)
    line: Line = {"accuracy": float(found.right.mean()), "loss": float(losses.mean())}
    if options.select_by and options.select_by not in line:
        scores = evaluation.score(found, options.positive_class, intervals=False)
        line[options.select_by] = scores.get(options.select_by)
    return {f"validation_{k}": v for k, v in line.items() if v is not None and math.isfinite(v)}


class Selection:
    """Keeps the best weights in memory, and stores them along with each checkpoint.

    `step` is 0 while there are none. Every host sees the same scores, and so chooses alike.
    """

    def __init__(self, metric: str, workdir: Path, like: Variables) -> None:
        self._metric, self._workdir = metric, workdir
        stored = best.load(workdir) if devices.is_first_host() else None
        # As raw bytes: JAX would round the merit to float32.
        numbers = np.array([stored.step, *stored.merit] if stored else [0, -np.inf, -np.inf])
        variables = checkpoints.unflatten(like, stored.variables) if stored else like
        numbers, self.variables = devices.from_first_host((numbers.view(np.uint8), variables))
        step, score, loss = np.asarray(numbers, np.uint8).view(float).tolist()
        self.step = self._stored_step = int(step)
        self._merit = (score, loss)

    def offer(self, line: Line, replicated: Variables) -> None:
        """The lower loss breaks a tie, since a small set has few values of accuracy to give."""
        loss = -line.get("validation_loss", math.inf)
        score = (
            loss if self._metric == "loss" else line.get(f"validation_{self._metric}", -math.inf)
        )
        if (score, loss) > self._merit:
            self.step, self._merit = line["step"], (score, loss)
            # A copy, since the next step consumes the devices' arrays.
            self.variables = jax.tree.map(np.array, devices.unreplicate(replicated))

    def store(self) -> None:
        if devices.is_first_host() and self.step != self._stored_step:
            arrays = checkpoints.flatten(self.variables)
            best.save(self._workdir, best.Best(self.step, self._merit, arrays))
            self._stored_step = self.step
