"""A run folder as the training loop writes to it."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from widecaps_jax.models.variables import Variables
from widecaps_jax.runs import best, checkpoints
from widecaps_jax.runs.metrics_log import MetricsLog
from widecaps_jax.training.job import Best, Line


class FolderStore:
    def __init__(self, path: Path, resumed_step: int) -> None:
        self.path, self._resumed_step = path, resumed_step

    @functools.cached_property
    def _log(self) -> MetricsLog:
        return MetricsLog(self.path, self._resumed_step)

    def log(self, line: Line) -> None:
        self._log.add(line)

    def save(self, step: int, state: Any, seconds: float) -> None:
        arrays = checkpoints.flatten(state) | {"seconds": np.array(seconds)}
        checkpoints.Checkpoints(self.path).save(step, arrays)

    def best(self, like: Variables) -> Best | None:
        stored = best.load(self.path)
        return stored and stored._replace(variables=checkpoints.unflatten(like, stored.variables))

    def save_best(self, found: Best) -> None:
        best.save(self.path, found._replace(variables=checkpoints.flatten(found.variables)))
