"""A training step and inference at batch 128 on 32×32 colour images: ours, PyTorch, plain Flax.

Every side trains with SGD, momentum and weight decay. Ours is the step that training really runs,
so it alone also augments its batch.
"""

import contextlib
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from experiments.benchmark import plain_flax, timing, torch_twin
from widecaps_jax.analysis import cost
from widecaps_jax.config import load_config, updated
from widecaps_jax.data import batches
from widecaps_jax.sweeps.summary import markdown
from widecaps_jax.training import build, devices, losses
from widecaps_jax.training.experiment import prepare
from widecaps_jax.training.steps import Steps

BATCH = 128
Work = dict[str, Callable[[], Any]]  # "training" and "inference".


class Sides:
    def __init__(self, spec: str) -> None:
        rng = np.random.default_rng(0)
        pixels = rng.integers(0, 256, (BATCH, 32, 32, 3), np.uint8)
        self._labels = np.arange(BATCH) % 10
        with tempfile.TemporaryDirectory() as folder:
            np.savez(
                path := Path(folder, "noise.npz"),
                x_train=pixels,
                y_train=self._labels,
                x_test=pixels,
                y_test=self._labels,
            )
            changes = {
                "data.path": str(path),
                "optimizer.name": "sgd",
                "optimizer.learning_rate": 1e-3,
                "loss.label_smoothing": 0,
            }
            self.experiment = prepare(updated(load_config(spec), changes))
        self._network = self.experiment.network
        self._images = np.asarray(self.experiment.info.normalized(pixels / 255))
        variables = build.initial_variables(self._network, (32, 32, 3), 0)
        # Away from zero scales, which would hide whole branches from the comparison.
        self._variables = jax.tree.map(
            lambda x: x + rng.uniform(0, 0.1, x.shape).astype("f4") * (x.ndim < 2), variables
        )
        self._tensors = [
            torch.tensor(x, device=timing.DEVICE) for x in (self._images, self._labels)
        ]

    def jax_side(self, layers: Callable[[], Any] = contextlib.nullcontext) -> Work:
        steps, split = Steps(self.experiment), self.experiment.dataset.train
        state = devices.replicate(steps.initial_state(self._variables))
        batch = devices.shard(batches.TrainingBatches(split, BATCH, 0).at(0))
        variables = devices.replicate(self._variables)

        def training() -> Any:
            nonlocal state
            with layers():
                state, _ = steps.train(state, batch)
            return state

        def inference() -> Any:
            with layers():
                return steps.logits(variables, batch.images)

        return {"training": training, "inference": inference}

    def torch_side(self, compiled: bool) -> Work:
        weights, params = torch_twin.from_flax(self._variables, timing.DEVICE)
        twin = torch_twin.Twin(self.experiment.config.model, weights)
        images, labels = self._tensors
        forward = torch.compile(twin, dynamic=False) if compiled else twin
        optimizer = torch.optim.SGD(
            params.values(), 1e-3, momentum=0.9, weight_decay=5e-4, fused=True
        )
        name = self.experiment.config.loss.name

        def training() -> None:
            optimizer.zero_grad()
            torch_twin.loss(name, forward(images, True, True), labels).backward()
            optimizer.step()

        return {"training": training, "inference": torch.no_grad()(lambda: forward(images, False))}

    def graphed_side(self) -> Work:
        return {task: timing.graphed(work) for task, work in self.torch_side(True).items()}

    def compare(self) -> str:
        """On 16 images. STAR-Caps runs in evaluation mode, as the two sides' noise differs."""
        config, images, labels = self.experiment.config, self._images[:16], self._labels[:16]
        train = config.model.routing != "star"

        def loss(params: Any) -> Any:
            output, _ = self._network.apply(
                {**self._variables, "params": params}, images, train, mutable=True
            )
            return losses.classification_loss(
                config.loss.name, output.classes, np.eye(10)[labels], 0
            ).mean(), output.classes.logit

        gradients, logits = jax.jit(jax.grad(loss, has_aux=True))(self._variables["params"])
        weights, params = torch_twin.from_flax(self._variables, timing.DEVICE)
        outputs = torch_twin.Twin(config.model, weights)(self._tensors[0][:16], train)
        torch_twin.loss(config.loss.name, outputs, self._tensors[1][:16]).backward()
        apart = (
            timing.require_same(logits, outputs[0].detach().cpu().numpy(), "logits"),
            timing.require_same(gradients, torch_twin.gradients(params), "gradients"),
        )
        return "the twin's logits differ by {:.0e} and its gradients by {:.0e}".format(*apart)


_SIDES: dict[str, Callable[[Sides], Work]] = {
    "ours": Sides.jax_side,
    "torch eager": lambda sides: sides.torch_side(False),
    "torch.compile": lambda sides: sides.torch_side(True),
    "plain Flax": lambda sides: sides.jax_side(plain_flax.plain_layers),
}
if timing.DEVICE == "cuda":
    _SIDES["torch.compile, CUDA graph"] = Sides.graphed_side
_WEIGHED = ("ours", "torch eager", "torch.compile")


def print_peak_memory(spec: str, side: str) -> None:
    """Of this whole process on a CPU, both libraries loaded; of the device otherwise."""
    training = _SIDES[side](Sides(spec))["training"]
    for _ in range(3):
        jax.block_until_ready(training())
    if timing.DEVICE == "cpu":
        print(_own_peak_memory())
    elif "torch" in side:
        print(torch.cuda.max_memory_allocated())
    else:
        print(jax.devices()[0].memory_stats()["peak_bytes_in_use"])


def _own_peak_memory() -> int:
    status = Path("/proc/self/status")  # On Linux, getrusage would count the parent's peak too.
    if status.exists():
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _peak_memory(spec: str, side: str) -> str:
    code = f"import {__name__} as networks; networks.print_peak_memory({spec!r}, {side!r})"
    return f"{int(subprocess.check_output([sys.executable, '-c', code])) / 1e9:.2f}"


def _print_table(spec: str, rounds: int, left_out: tuple[str, ...]) -> None:
    sides, peak = Sides(spec), timing.peak_gflops()
    print(
        f"\n`{spec}`: {sides.experiment.parameters:,} parameters; {sides.compare()}. Matrix "
        f"products peak at {peak:,.0f} GFLOP/s.\n",
        flush=True,
    )
    work = {name: make(sides) for name, make in _SIDES.items() if not name.startswith(left_out)}
    flops = cost.forward_flops(sides.experiment) * BATCH
    lines = [["Task", "Side", "ms", "Ours is faster by", "GFLOP/s", "First call, s", "Peak GB"]]
    for task, passes in (("training", 3), ("inference", 1)):
        seconds, warm_up = timing.race({name: tasks[task] for name, tasks in work.items()}, rounds)
        for name, times in seconds.items():
            memory = _peak_memory(spec, name) if task == "training" and name in _WEIGHED else ""
            rate = passes * flops / np.median(times) / 1e9
            ratio = f"{np.median(times / seconds['ours']):.2f}" if name != "ours" else ""
            lines.append(
                [
                    task,
                    name,
                    timing.spread(times),
                    ratio,
                    f"{rate:,.0f} ({rate / peak:.0%})",
                    f"{warm_up[name]:.0f}",
                    memory,
                ]
            )
    print(markdown(lines), end="", flush=True)


def run(configs: list[str], rounds: int, left_out: list[str]) -> None:
    print(timing.setting())
    for spec in configs:
        _print_table(spec, rounds, tuple(left_out))
