"""Interleaved timing, and the checks that two sides did the same work."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

from widecaps_jax import hardware

DEVICE = "cpu" if jax.default_backend() == "cpu" else "cuda"
CALLS = 10 if DEVICE == "cpu" else 20  # Every side is timed over so many in a row, as it trains.
Seconds = dict[str, np.ndarray]

if DEVICE == "cuda":  # What XLA does by default: tuned convolutions, and TF32 products.
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")


def repeated(function: Callable[[], Any]) -> Callable[[], Any]:
    def calls() -> Any:
        for _ in range(CALLS - 1):
            function()
        return function()

    return calls


def seconds_of(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def in_turns(timers: dict[str, Callable[[], float]], rounds: int) -> Seconds:
    seconds: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(0.02)  # The other side's threads spin for a while after their work.
            seconds[name].append(timer())
    return {name: np.array(values) for name, values in seconds.items()}


def race(contenders: dict[str, Callable[[], Any]], rounds: int) -> Seconds:
    """Each one's seconds for a call, in every round after a first call, which compiles."""
    for function in contenders.values():
        seconds_of(function)
    timers = {name: functools.partial(seconds_of, repeated(f)) for name, f in contenders.items()}
    return {name: seconds / CALLS for name, seconds in in_turns(timers, rounds).items()}


def graphed(function: Callable[[], Any]) -> Callable[[], None]:
    """PyTorch's work as one CUDA graph, which takes Python out of its time."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    with torch.cuda.graph(graph, stream=stream):
        function()

    def replay(_owner_of_the_tensors: Any = function) -> None:
        graph.replay()

    return replay


def spread(seconds: np.ndarray) -> str:
    low, middle, high = 1000 * np.percentile(seconds, [25, 50, 75])
    digits = (middle < 100) + int(middle < 5)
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
    matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
    theirs = torch.tensor(matrix, dtype=dtype, device=DEVICE)
    ours = jax.numpy.array(matrix, str(dtype).removeprefix("torch."))
    product = jax.jit(lambda x: x @ x)
    seconds = race({"jax": lambda: product(ours), "torch": lambda: theirs @ theirs}, 5)
    return 2 * size**3 / min(s.min() for s in seconds.values()) / 1e9


def setting() -> str:
    return f"{hardware.describe()}; jax {jax.__version__}, torch {torch.__version__}."
