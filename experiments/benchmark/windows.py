"""A training step of STAR-Caps' network on CIFAR-10, with each router in its three layers."""

import time
from collections.abc import Callable

import jax
import numpy as np

from experiments.benchmark import noise
from widecaps_jax import devices, hardware, ops
from widecaps_jax.experiment.resolve import Experiment
from widecaps_jax.models.variables import initial_variables
from widecaps_jax.routing import registry
from widecaps_jax.studies.typeset import markdown
from widecaps_jax.training.calls import Calls
from widecaps_jax.training.steps import Steps


def _step(experiment: Experiment, kernels: str) -> tuple[Callable[[], float], int]:
    """A function that times one step, and the bytes of that step's workspace."""
    steps = Steps(experiment.job)
    variables = initial_variables(experiment.network, experiment.info.input_shape, 0)
    state = devices.replicate(steps.initial_state(variables))
    with ops.use_kernels(kernels):
        calls = Calls(experiment.job, steps, state)
        inputs, memory = calls.inputs(range(1)), calls.program.memory_analysis().temp_size_in_bytes

    def seconds() -> float:
        nonlocal state
        start = time.perf_counter()
        state, _ = jax.block_until_ready(calls(state, inputs))
        return time.perf_counter() - start

    seconds()
    return seconds, memory


def run(names: list[str], rounds: int, batch: int = 128) -> None:
    header = ["Router", "ms", "MB", "Plain XLA, ms", "Plain XLA, MB", "Faster by"]
    print(f"{hardware.describe()}; jax {jax.__version__}.\n\n{markdown([header])}", end="")
    for name in names or registry.BUILT_IN:
        experiment = noise.experiment_of("starcaps_cifar10:plain", batch, {"model.routing": name})
        timers, sizes = zip(*(_step(experiment, k) for k in ("native", "xla")), strict=True)
        ours, plain = np.array([[timer() for timer in timers] for _ in range(rounds)]).T
        cells = (1e3 * np.median(ours), sizes[0] / 1e6, 1e3 * np.median(plain), sizes[1] / 1e6)
        line = [name, *(f"{cell:,.0f}" for cell in cells), f"{np.median(plain / ours):.1f}"]
        print(markdown([header, line]).splitlines()[-1], flush=True)
