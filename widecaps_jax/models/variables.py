"""A network's variables: their shapes, and their first values."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from widecaps_jax import compiled, devices, ops
from widecaps_jax.layers import Output

Variables = dict[str, Any]  # Flax's collections by name: "params", "batch_stats", and any others.
SOWN = ("losses", "diagnostics", "intermediates")  # Collections that are made anew by every call.


def _init(net: nn.Module, image_shape: tuple[int, ...], key: jax.Array) -> tuple[Output, Variables]:
    with ops.use_kernels("xla"):  # No output is computed, so no kernel need be built.
        output, variables = net.init_with_output(key, jnp.zeros((1, *image_shape), jnp.float32))
    kept = {name: values for name, values in variables.items() if name not in SOWN}
    return output, {"params": {}, "batch_stats": {}} | kept


def shapes(net: nn.Module, image_shape: tuple[int, ...]) -> tuple[Output, Variables]:
    """The shapes of the output for one image, and of the variables. Computes nothing."""
    found = compiled.shared((shapes, net, image_shape), lambda: traced_shapes(net, image_shape))
    return jax.tree.map(lambda x: x, found)  # A copy, which the caller may change.


def traced_shapes(net: nn.Module, image_shape: tuple[int, ...]) -> tuple[Output, Variables]:
    """As `shapes`, but the modules are always called."""
    return jax.eval_shape(lambda: _init(net, image_shape, jax.random.key(0)))


def without_backbone(variables: Variables) -> Variables:
    return {
        name: {module: values for module, values in collection.items() if module != "backbone"}
        for name, collection in variables.items()
    }


def initial_variables(
    net: nn.Module, image_shape: tuple[int, ...], seed: int, backbone: bool = True
) -> Variables:
    kept = dict if backbone else without_backbone
    # This runs once, so the time to compile it is all that counts.
    quick = {"xla_backend_optimization_level": 0}
    if jax.__version_info__ < (0, 11):  # Later releases have no such option.
        quick["xla_cpu_use_fusion_emitters"] = False
    jitted = functools.partial(
        jax.jit,
        lambda seed: kept(_init(net, image_shape, jax.random.key(seed))[1]),
        compiler_options=quick,
    )
    with jax.default_device(devices.host_cpu()):  # A GPU takes as long to compile this as a step.
        return jax.device_get(compiled.shared((_init, net, image_shape, backbone), jitted)(seed))


def count_parameters(params: Variables) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))
