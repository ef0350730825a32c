"""What a network is made of, and what it costs to run."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from widecaps_jax import devices, errors, ops
from widecaps_jax.models.variables import Variables, count_parameters, initial_variables
from widecaps_jax.training.calls import Calls
from widecaps_jax.training.experiment import Experiment
from widecaps_jax.training.steps import Steps


class Layer(NamedTuple):
    name: str
    shape: tuple[int, ...]
    has_capsules: bool
    parameters: int


def _forward(network: nn.Module, shape: tuple[int, ...]) -> Callable[[Any], Any]:
    return lambda variables: network.apply(variables, jnp.zeros((1, *shape)))


def layers(experiment: Experiment) -> list[Layer]:
    """The backbone's layers and those after it, in the order in which they run."""
    found = []

    def record(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output, path = call(*args, **kwargs), context.module.path
        if context.method_name == "__call__" and len(path) == 1 + (path[:1] == ("backbone",)):
            params = experiment.variable_shapes["params"]
            for name in path:
                params = params.get(name, {})
            first = jax.tree.leaves(output)[0]
            is_capsules = isinstance(output, tuple)
            shape = (
                first.shape[3:] if is_capsules and first.shape[1:3] == (1, 1) else first.shape[1:]
            )
            found.append(Layer(path[-1], shape, is_capsules, count_parameters(params)))
        return output

    with nn.intercept_methods(record):
        forward = _forward(experiment.network, experiment.info.input_shape)
        jax.eval_shape(forward, experiment.variable_shapes)
    return found


def forward_flops(network: nn.Module, variables: Variables, shape: tuple[int, ...]) -> float:
    """XLA's count for one image's logits. The variables may be shapes alone."""
    forward = _forward(network, shape)
    with ops.use_kernels("xla"):
        lowered = jax.jit(lambda variables: forward(variables).classes.logit).lower(variables)
    counts: Any = lowered.cost_analysis() or lowered.compile().cost_analysis()
    return counts["flops"]


def flops_of(experiment: Experiment) -> float:
    shape = experiment.info.input_shape
    return forward_flops(experiment.network, experiment.variable_shapes, shape)


def training_step(experiment: Experiment) -> tuple[int, float]:
    """A step's bytes on each device, and its seconds, from a few steps that are thrown away."""
    config, steps = experiment.config, Steps(experiment)
    calls = Calls(experiment, steps)
    variables = initial_variables(experiment.network, experiment.info.input_shape, config.seed)
    state = devices.replicate(steps.initial_state(variables))
    inputs = calls.inputs(range(calls.most_steps))
    seconds = []
    with errors.memory_explained():
        step = calls.compiled(state, inputs)
        for _ in range(3):
            start = time.perf_counter()
            state, _ = jax.block_until_ready(step(state, *inputs))
            seconds.append((time.perf_counter() - start) / calls.most_steps)
    memory = step.memory_analysis()
    return memory.temp_size_in_bytes + memory.argument_size_in_bytes, min(seconds)
