"""The contenders of `networks`: each one's training step and inference, on the same weights."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from experiments.benchmark import noise, plain_flax, timing, torch_twin
from widecaps_jax import devices, hardware, inference
from widecaps_jax.config import updated
from widecaps_jax.training.calls import Calls
from widecaps_jax.training.steps import Steps

Work = dict[str, Callable[[], Any]]  # "training" and "inference", each `timing.CALLS` times.


class Case:
    """A config's network under SGD, and one batch of noise.

    On a CPU it is in float32, so that it can be compared closely. Each side takes its own type.
    """

    def __init__(self, spec: str, batch: int) -> None:
        sgd = {"optimizer.name": "sgd", "optimizer.learning_rate": 1e-3, "loss.label_smoothing": 0}
        dtype = "float32" if timing.DEVICE == "cpu" else "auto"
        self.experiment = noise.experiment_of(spec, batch, sgd | {"train.dtype": dtype})
        train = self.experiment.dataset.train
        self.pixels, self.labels = np.asarray(train.images), train.labels.astype(np.int64)
        self.images = np.asarray(self.experiment.info.normalized(self.pixels / 255))

    def tensors(self) -> list[torch.Tensor]:
        return [torch.tensor(x, device=timing.DEVICE) for x in (self.images, self.labels)]


def _ours(
    case: Case,
    variables: Any,
    dtype: str = "auto",
    layers: Callable[[], Any] = contextlib.nullcontext,
    graphs: bool = False,
) -> Work:
    experiment = case.experiment
    changes = {"train.dtype": dtype, "train.concurrent_graphs": graphs}
    experiment = experiment.with_config(updated(experiment.config, changes))
    steps = Steps(experiment.job)
    state = devices.replicate(steps.initial_state(variables))
    with layers():
        calls = Calls(experiment.job, steps, state)
        count = min(calls.most_steps, timing.CALLS)
        inputs = calls.inputs(range(count))
    size = inference.batch_size(len(case.pixels))  # As validation divides them.
    pixels = np.concatenate([case.pixels] * timing.CALLS).reshape(-1, size, *case.pixels.shape[1:])
    batches, total = devices.shard((pixels, None), axis=1), devices.replicate(np.int32(len(pixels)))
    given = (steps.numbers, devices.replicate(variables), batches, total)

    def training() -> Any:
        nonlocal state
        with layers():
            for _ in range(timing.CALLS // count):
                state, _ = calls(state, inputs)
        return state

    def predicting() -> Any:
        with layers():
            return steps.programs.compiled(steps.programs.evaluate, given, graphs)(*given)

    return {"training": training, "inference": predicting}


def _torch(
    case: Case, variables: Any, compiled: bool = False, autocast: bool = False, graph: bool = False
) -> Work:
    config = case.experiment.config
    weights, params = torch_twin.from_flax(variables, timing.DEVICE)
    twin = torch_twin.Twin(config.model, weights, autocast)
    images, labels = case.tensors()
    forward = torch.compile(twin, dynamic=False) if compiled else twin
    optimizer = torch.optim.SGD(params.values(), 1e-3, momentum=0.9, weight_decay=5e-4, fused=True)
    name = config.loss.name

    def training() -> None:
        optimizer.zero_grad()
        torch_twin.loss(name, forward(images, True, True), labels).backward()
        optimizer.step()

    work = {"training": training, "inference": torch.no_grad()(lambda: forward(images, False))}
    return {task: timing.repeated(timing.graphed(f) if graph else f) for task, f in work.items()}


_PLAIN_FLAX = functools.partial(_ours, layers=plain_flax.plain_layers)
_ON_A_CPU = {
    "ours": _ours,
    "torch eager": _torch,
    "torch.compile": functools.partial(_torch, compiled=True),
    "plain Flax": functools.partial(_PLAIN_FLAX, dtype="float32"),
}
if hardware.has_bfloat16():  # Elsewhere that type is emulated, and only slower.
    _ON_A_CPU |= {
        "ours, float32": functools.partial(_ours, dtype="float32"),
        "torch eager, autocast": functools.partial(_torch, autocast=True),
        "torch.compile, autocast": functools.partial(_torch, compiled=True, autocast=True),
    }
_ON_A_GPU = {  # All in bfloat16.
    "ours": _ours,
    "ours, concurrent graphs": functools.partial(_ours, graphs=True),
    "torch eager": functools.partial(_torch, autocast=True),
    "torch eager, CUDA graph": functools.partial(_torch, autocast=True, graph=True),
    "torch.compile, CUDA graph": functools.partial(
        _torch, compiled=True, autocast=True, graph=True
    ),
    "plain Flax": _PLAIN_FLAX,
}
SIDES: dict[str, Any] = _ON_A_CPU if timing.DEVICE == "cpu" else _ON_A_GPU
