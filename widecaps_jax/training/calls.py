"""Training as calls to the devices, each of many steps."""

import functools
import math
from typing import Any

import jax
import numpy as np

from widecaps_jax import devices, inference
from widecaps_jax.training.job import Job
from widecaps_jax.training.steps import Metrics, Steps, TrainState

_MOST_STEPS, _MOST_STEPS_ON_A_CPU = 50, 20
_MOST_BYTES = 2**26  # Of images sent with one call.
_MEMORY_IF_UNKNOWN = 2**31


def _fits_on_a_device(images: Any) -> bool:
    if devices.are_cpus():  # They are there already.
        return False
    memory = jax.local_devices()[0].memory_stats() or {}
    size = math.prod(images.shape) * images.dtype.itemsize
    return size <= memory.get("bytes_limit", _MEMORY_IF_UNKNOWN) // 8


class Calls:
    """`calls(state, calls.inputs(steps))` takes a range of up to `most_steps` steps.

    A GPU ends a small step sooner than the host can start the next, so one call runs many, and the
    images stay on the device if they fit. On a CPU, XLA maps its workspace anew for each call,
    which would take a fifth of a single step's time.
    """

    def __init__(self, job: Job, steps: Steps, state: TrainState) -> None:
        self._job, self._programs, self._numbers = job, steps.programs, steps.numbers
        self._batches = job.batches(devices.host_share(job.options.batch_size))
        self._resident = self._batches.are_rows and _fits_on_a_device(job.dataset.train.images)
        self._like = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), state
        )

    @functools.cached_property
    def most_steps(self) -> int:
        if asked := self._job.options.steps_per_call:
            return asked
        if self._resident:
            return _MOST_STEPS
        sendable = _MOST_BYTES // (self._job.options.batch_size * math.prod(self._job.input_shape))
        if not devices.are_cpus():
            return min(max(sendable, 1), _MOST_STEPS)
        most = min(max(sendable, 1), _MOST_STEPS_ON_A_CPU)
        # Inside a loop, the gradients of XLA's own convolutions are ten times slower.
        return 1 if self._programs.convolves(self._arguments(most)) else most

    @functools.cached_property
    def _images(self) -> jax.Array | None:
        if not self._resident:
            return None
        split = self._job.dataset.train
        return devices.replicate(np.asarray(split.images).reshape(len(split), -1))

    def _inputs(self, steps: range, most: int) -> tuple[Any, ...]:
        each = list(map(self._batches.numbered_at if self._resident else self._batches.at, steps))
        stacked = inference.stacked(each, most)
        return devices.shard(stacked, axis=1), devices.replicate(np.int32(len(steps))), self._images

    def inputs(self, steps: range) -> tuple[Any, ...]:
        """What a call takes after the state, on the devices."""
        return self._inputs(steps, self.most_steps)

    def _arguments(self, most: int) -> tuple[Any, ...]:
        return (self._numbers, self._like, *self._inputs(range(1), most))

    @functools.cached_property
    def program(self) -> Any:
        """What a call runs, compiled."""
        arguments, graphs = self._arguments(self.most_steps), self._job.options.concurrent_graphs
        return self._programs.compiled(self._programs.train, arguments, graphs)

    def __call__(self, state: TrainState, inputs: tuple[Any, ...]) -> tuple[TrainState, Metrics]:
        return self.program(self._numbers, state, *inputs)
