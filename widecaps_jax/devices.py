"""Moves state and batches between this host and its devices, for pmap."""

import functools
import math
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

DEVICE_AXIS = "devices"  # The name of pmap's axis.
_GPU_OPTIONS: dict[str, Any] = {"xla_gpu_dot_merger_threshold_mb": 0}  # Merged products are slower.
_CONCURRENT_GRAPHS = {
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION",
    "xla_gpu_graph_min_graph_size": 1,
}


def are_cpus() -> bool:
    return jax.default_backend() == "cpu"


def is_first_host() -> bool:
    return jax.process_index() == 0


def host_share(batch_size: int) -> slice:
    """This host's part of a global batch."""
    before = sum(device.process_index < jax.process_index() for device in jax.devices())
    per_device = batch_size // jax.device_count()
    return slice(before * per_device, (before + jax.local_device_count()) * per_device)


@functools.cache
def _placement() -> jax.NamedSharding:
    """As pmap places its outputs, so that a step compiles only once."""
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (DEVICE_AXIS,))
    return jax.NamedSharding(mesh, jax.P(DEVICE_AXIS))


def _put(tree: Any) -> Any:
    return jax.device_put(tree, _placement())


def shard(tree: Any, axis: int = 0) -> Any:
    """Divides an axis among this host's devices."""
    count = jax.local_device_count()
    return _put(jax.tree.map(lambda x: np.stack(np.split(x, count, axis)), tree))


def replicate(tree: Any) -> Any:
    count = jax.local_device_count()
    return _put(jax.tree.map(lambda x: np.repeat(np.asarray(x)[None], count, axis=0), tree))


def unreplicate(tree: Any) -> Any:
    """The first device's copy, as NumPy arrays. Waits for it."""
    first = jax.device_get(jax.tree.map(lambda x: x.addressable_data(0), tree))  # All at once.
    return jax.tree.map(lambda x: np.array(x[0]), first)


def joined(results: list[Any], count: int) -> Any:
    """The results of padded batches as one tree of NumPy arrays, without the padding."""
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def from_first_host(tree: Any) -> Any:
    if jax.process_count() == 1:
        return tree
    return jax.device_get(multihost_utils.broadcast_one_to_all(tree))


def on_any_host(flag: bool) -> bool:
    if jax.process_count() == 1:
        return flag
    return bool(multihost_utils.process_allgather(np.array(flag)).any())


def compiler_options(concurrent_graphs: bool = False) -> dict[str, Any]:
    """XLA's options for our own programs. The user's process keeps its defaults."""
    if jax.default_backend() != "gpu":
        return {}
    return _GPU_OPTIONS | (_CONCURRENT_GRAPHS if concurrent_graphs else {})


def compile(lowered: Any, concurrent_graphs: bool = False) -> Any:
    """Concurrent graphs have failed when read from the compilation cache, so it never gets them."""
    name = "jax_persistent_cache_min_compile_time_secs"
    usual = getattr(jax.config, name)
    jax.config.update(name, math.inf if concurrent_graphs else usual)
    try:
        return lowered.compile(compiler_options(concurrent_graphs) or None)
    finally:
        jax.config.update(name, usual)


def host_cpu() -> Any:
    """Or the first device, where `$JAX_PLATFORMS` leaves the CPU out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]
