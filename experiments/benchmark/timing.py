"""Interleaved timing, and the checks that two sides did the same work."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

from widecaps_jax import hardware

DEVICE = "cpu" if jax.default_backend() == "cpu" else "cuda"
Seconds = dict[str, np.ndarray]


def _once(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(contenders: dict[str, Callable[[], Any]], rounds: int) -> tuple[Seconds, dict[str, float]]:
    """Each one's seconds in every round, and for its first call, which compiles."""
    warm_up = {name: _once(function) for name, function in contenders.items()}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            time.sleep(0.02)  # The other side's threads spin for a while after their work.
            seconds[name].append(_once(function))
    return {name: np.array(values) for name, values in seconds.items()}, warm_up


def spread(seconds: np.ndarray) -> str:
    low, middle, high = 1000 * np.percentile(seconds, [25, 50, 75])
    digits = int(middle < 100)
    return f"{middle:,.{digits}f} ± {(high - low) / 2:,.{digits}f}"


def speed_up(seconds: Seconds) -> str:
    """Ours against the faster kind of PyTorch: the median of the rounds' ratios."""
    best = min((s for name, s in seconds.items() if "torch" in name), key=np.median)
    return f"{np.median(best / seconds['ours']):.2f}"


def require_same(ours: Any, theirs: Any, what: str) -> float:
    """The distance between two trees, as a share of their size. In bfloat16 it is rough."""
    a, b = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]) for tree in (ours, theirs))
    difference = float(np.linalg.norm(a - b) / np.linalg.norm(b))
    if not difference < (1e-2 if DEVICE == "cpu" else 0.5):
        raise SystemExit(f"The twin's {what} differ from ours by {difference:.1e}.")
    return difference


def peak_gflops() -> float:
    dtype = torch.float32 if DEVICE == "cpu" else torch.bfloat16
    size = 2048 if DEVICE == "cpu" else 8192
    theirs = torch.ones(size, size, dtype=dtype, device=DEVICE)
    ours, product = (
        jax.numpy.ones((size, size), str(dtype).removeprefix("torch.")),
        jax.jit(lambda x: x @ x),
    )
    seconds, _ = race({"jax": lambda: product(ours), "torch": lambda: theirs @ theirs}, 5)
    return 2 * size**3 / min(s.min() for s in seconds.values()) / 1e9


def setting() -> str:
    return f"{hardware.describe()}; jax {jax.__version__}, torch {torch.__version__}."
