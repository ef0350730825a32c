"""Training as calls to the devices, each of one step or of many."""

import functools
import math
from typing import Any

import jax
import numpy as np

from widecaps_jax import devices
from widecaps_jax.training.job import Job
from widecaps_jax.training.steps import Metrics, Steps, TrainState

_MOST_STEPS = 50
_MOST_BYTES = 2**26  # Of images sent with one call.
_MEMORY_IF_UNKNOWN = 2**31


def _fits_on_a_device(images: Any) -> bool:
    memory = jax.local_devices()[0].memory_stats() or {}
    size = math.prod(images.shape) * images.dtype.itemsize
    return size <= memory.get("bytes_limit", _MEMORY_IF_UNKNOWN) // 8


class Calls:
    """`calls(state, calls.inputs(steps))` takes a range of up to `most_steps` steps.

    A GPU ends a small step sooner than the host can start the next. So there one call runs many,
    and the images stay on the device if they fit. On a CPU, XLA's convolutions are ten times slower
    inside a loop, and a call is one step.
    """

    def __init__(self, job: Job, steps: Steps) -> None:
        self._options, self._split = job.options, job.dataset.train
        size, on_cpu = job.options.batch_size, devices.are_cpus()
        self._batches = job.batches(devices.host_share(size))
        fits = self._batches.are_rows and _fits_on_a_device(self._split.images)
        sendable = _MOST_BYTES // (size * math.prod(job.input_shape))
        suited = 1 if on_cpu else _MOST_STEPS if fits else min(max(sendable, 1), _MOST_STEPS)
        self.most_steps: int = job.options.steps_per_call or suited
        self._looped = self.most_steps > 1 or not on_cpu
        self._resident = self._looped and fits
        self._programs, self._numbers = steps.programs, steps.numbers
        self._function = steps.programs.train_many if self._looped else steps.programs.train
        self._compiled: Any = None

    @functools.cached_property
    def _images(self) -> jax.Array | None:
        if not self._resident:
            return None
        return devices.replicate(np.asarray(self._split.images).reshape(len(self._split), -1))

    def inputs(self, steps: range) -> tuple[Any, ...]:
        """What a call takes after the state, on the devices."""
        if not self._looped:
            return (devices.shard(self._batches.at(steps.start)),)
        each = list(map(self._batches.numbered_at if self._resident else self._batches.at, steps))
        each += each[-1:] * (self.most_steps - len(steps))  # Never read.
        stacked = jax.tree.map(lambda *parts: np.stack(parts), *each)
        return devices.shard(stacked, axis=1), devices.replicate(np.int32(len(steps))), self._images

    def compiled(self, state: TrainState, inputs: tuple[Any, ...]) -> Any:
        """The program that a call runs."""
        if self._compiled is None:
            arguments, graphs = (self._numbers, state, *inputs), self._options.concurrent_graphs
            self._compiled = self._programs.compiled(self._function, arguments, graphs)
        return self._compiled

    def __call__(self, state: TrainState, inputs: tuple[Any, ...]) -> tuple[TrainState, Metrics]:
        return self.compiled(state, inputs)(self._numbers, state, *inputs)
