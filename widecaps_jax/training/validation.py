"""When a run is validated, what is logged of it, and which of its weights did best."""

import math

import jax
import numpy as np

from widecaps_jax import devices
from widecaps_jax.models.variables import Variables
from widecaps_jax.tasks.base import Detail, Forward
from widecaps_jax.training.job import Best, Job, Line, Store


def interval(job: Job) -> int | None:
    """In steps: an epoch, or as many epochs as see more images than validation does."""
    if (split := job.dataset.validation) is None:
        return None
    return job.steps_per_epoch * math.ceil(len(split) / len(job.dataset.train))


def scored(job: Job, forward: Forward, losses: list[np.ndarray]) -> Line:
    """`forward` fills `losses`, if the task gives it the labels."""
    answers = job.task.answers(
        forward, job.dataset.splits["validation"], True, Detail.for_validation
    )
    line = dict(job.task.validated(answers, job.options.select_by, job.options.positive_class))
    line |= {"loss": float(np.concatenate(losses).mean())} if losses else {}
    return {f"validation_{k}": v for k, v in line.items() if v is not None and math.isfinite(v)}


class Selection:
    """Keeps the best weights in memory, and stores them along with each checkpoint.

    `step` is 0 while there are none. Every host sees the same scores, and so chooses alike.
    """

    def __init__(self, metric: str, sign: int, store: Store, like: Variables) -> None:
        self._metric, self._sign, self._store = metric, sign, store
        stored = store.best(like) if devices.is_first_host() else None
        # As raw bytes: JAX would round the merit to float32.
        numbers = np.array([stored.step, *stored.merit] if stored else [0, -np.inf, -np.inf])
        variables = stored.variables if stored else like
        numbers, self.variables = devices.from_first_host((numbers.view(np.uint8), variables))
        step, score, loss = np.asarray(numbers, np.uint8).view(float).tolist()
        self.step = self._stored_step = int(step)
        self._merit = (score, loss)

    def offer(self, line: Line, replicated: Variables) -> None:
        """The lower loss breaks a tie, since a small set has few values of accuracy to give."""
        loss = -line.get("validation_loss", math.inf)
        score = self._sign * line.get(f"validation_{self._metric}", -self._sign * math.inf)
        if (score, loss) > self._merit:
            self.step, self._merit = line["step"], (score, loss)
            # A copy, since the next step consumes the devices' arrays.
            self.variables = jax.tree.map(np.array, devices.unreplicate(replicated))

    def store(self) -> None:
        if devices.is_first_host() and self.step != self._stored_step:
            self._store.save_best(Best(self.step, self._merit, self.variables))
            self._stored_step = self.step
