"""Each side in a process of its own: they can compile at once, and none counts another's memory."""

import multiprocessing
import resource
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import torch

from experiments.benchmark import sides, timing

_work: sides.Work = {}  # In a worker, its side's tasks.


class Start(NamedTuple):
    first_seconds: dict[str, float]
    training_bytes: int


def _peak_memory(side: str) -> int:
    """Of this whole process on a CPU, both libraries loaded; of the device otherwise."""
    if timing.DEVICE == "cuda":
        if "torch" in side:
            return torch.cuda.max_memory_allocated()
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"]
    status = Path("/proc/self/status")  # On Linux, getrusage would count the parent's peak too.
    if status.exists():
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _start(side: str, spec: str, batch: int, variables: Any) -> Start:
    _work.update(sides.SIDES[side](sides.Case(spec, batch), variables))
    first = {"training": timing.seconds_of(_work["training"])}
    _work["training"]()
    memory = _peak_memory(side)
    return Start(first | {"inference": timing.seconds_of(_work["inference"])}, memory)


def _seconds(task: str) -> float:
    """Of a call that follows another, as in training.

    While a side waits for its turn, a virtual machine hands the memory that it freed to the host.
    The first call then spends up to half of its time on getting that back.
    """
    timing.seconds_of(_work[task])
    return timing.seconds_of(_work[task]) / timing.CALLS


class Worker:
    """Builds and compiles its side in the background. `started` says when that is done."""

    def __init__(self, side: str, spec: str, batch: int, variables: Any) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.started: Future[Start] = self._pool.submit(_start, side, spec, batch, variables)

    def seconds(self, task: str) -> float:
        return self._pool.submit(_seconds, task).result()

    def close(self) -> None:
        self._pool.shutdown()
