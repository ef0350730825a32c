"""The share of a run's time that is spent outside its steps: batches, logging and waiting."""

import tempfile
import time
from typing import Any
from unittest import mock

import jax
import numpy as np

from widecaps_jax import config as configs
from widecaps_jax import hardware
from widecaps_jax.experiment import run as runs
from widecaps_jax.training.loop import Loop

_STEPS = 10  # Between log lines.


def run(spec: str, path: str | None, rounds: int) -> None:
    """Times the real loop, in turn with the bare step on one batch."""
    call, ratios, began = Loop._call, [], [0.0, 0]

    def interleaved(loop: Loop, count: int, inputs: Any) -> None:
        if count == _STEPS:  # The first calls are shorter.
            jax.block_until_ready(loop.state)
            real = (time.perf_counter() - began[0]) * _STEPS / max(loop.step - began[1], 1)
            state = jax.block_until_ready(jax.tree.map(jax.numpy.copy, loop.state))
            start = time.perf_counter()
            state, _ = loop._calls(state, inputs)
            jax.block_until_ready(state)
            ratios.append((time.perf_counter() - start) / real)
            del state
            began[:] = time.perf_counter(), loop.step
        call(loop, count, inputs)

    changes = {
        "data.path": path,
        "train.log_every_steps": _STEPS,
        "train.steps_per_call": _STEPS,
        "train.stop_after_steps": _STEPS * (rounds + 3),
    }
    with (
        tempfile.TemporaryDirectory() as workdir,
        mock.patch.object(Loop, "_call", interleaved),
        mock.patch("widecaps_jax.training.loop._CALL_SECONDS", 3600),
    ):
        runs.train(configs.updated(configs.load_config(spec), changes), workdir)
    shares = 1 - np.array(ratios[1:])
    error = np.median(np.random.default_rng(0).choice(shares, (1000, len(shares))), 1).std()
    print(f"{hardware.describe()}: {np.median(shares):.1%} ± {error:.1%} outside the step.")
