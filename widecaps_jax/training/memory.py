"""Refuses, from shapes alone, a model that cannot fit."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import psutil

from widecaps_jax import compiled, devices, errors
from widecaps_jax.layers import Output
from widecaps_jax.models.variables import Variables, traced_shapes


def _bytes(tree: object) -> int:
    arrays = [x for x in jax.tree.leaves(tree) if hasattr(x, "dtype")]
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)


def shapes_and_sizes(
    network: nn.Module, image_shape: tuple[int, ...]
) -> tuple[Output, Variables, dict[str, int]]:
    """`variables.shapes`, and the bytes of the largest array that each module gives."""
    sizes: dict[str, int] = {}

    def note(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output = call(*args, **kwargs)
        if context.module.scope is not None and (leaves := jax.tree.leaves(output)):
            sizes[".".join(context.module.path) or "the network"] = max(map(_bytes, leaves))
        return output

    def traced() -> tuple[Output, Variables, dict[str, int]]:
        with nn.intercept_methods(note):
            return *traced_shapes(network, image_shape), sizes

    return compiled.shared((shapes_and_sizes, network, image_shape), traced)


def _host_limits() -> Iterator[int]:
    yield psutil.virtual_memory().total + psutil.swap_memory().total
    if sys.platform == "linux":
        for kind in (psutil.RLIMIT_DATA, psutil.RLIMIT_AS):
            yield psutil.Process().rlimit(kind)[0]
        with contextlib.suppress(OSError):  # A container's limit, or a Slurm job's.
            group = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
            paths = (Path("/sys/fs/cgroup", p, "memory.max") for p in (group, *group.parents))
            texts = [path.read_text().strip() for path in paths if path.exists()]
            yield from map(int, filter(str.isdecimal, texts))


def available() -> float:
    """The most that one device could be given."""
    if not devices.are_cpus():
        return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    return min(limit for limit in _host_limits() if limit > 0) / jax.local_device_count()


def require_room(shapes: Variables, sizes: dict[str, int], images: int) -> None:
    """Counts only what is certain: the weights, their gradients, and one layer's output."""
    layer = max(sizes, key=sizes.__getitem__)
    weights, output = 2 * _bytes(shapes["params"]), images * sizes[layer]
    if weights + output > (limit := available()):
        raise errors.UserError(
            f"This model needs more memory than the {limit / 1e9:,.1f} GB that a device has here: "
            f"{weights / 1e9:,.1f} GB for its weights and their gradients, and {output / 1e9:,.1f} "
            f"GB for the output of {layer} alone. Make it smaller, lower train.batch_size or raise "
            "train.accumulation_steps. train.remat would not be enough."
        )
