"""What a network is made of, and what it costs to run."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params
from jax.interpreters import partial_eval

from widecaps_jax import devices, errors, ops
from widecaps_jax.experiment.resolve import Experiment
from widecaps_jax.models.variables import Variables, count_parameters, initial_variables
from widecaps_jax.runs.model import Predictor
from widecaps_jax.training.calls import Calls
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
            is_dense = is_capsules and set(first.shape[1:-2]) == {1}
            shape = first.shape[-2:] if is_dense else first.shape[1:]
            found.append(Layer(path[-1], shape, is_capsules, count_parameters(params)))
        return output

    with nn.intercept_methods(record):
        forward = _forward(experiment.network, experiment.info.input_shape)
        jax.eval_shape(forward, experiment.variable_shapes)
    return found


def _flops_by_xla(jaxpr: Jaxpr) -> float:
    """It counts the body of a loop once, and of several branches the dearest.

    The program is the CPU's, since a GPU's leaves out the work that it hands to cuDNN and cuBLAS.
    """
    count = len(jaxpr.constvars)
    shapes = [variable.aval for variable in (*jaxpr.constvars, *jaxpr.invars)]
    program = jax.jit(lambda *x: jax.core.eval_jaxpr(jaxpr, x[:count], *x[count:]))
    with jax.default_device(devices.host_cpu()):
        counts: Any = program.lower(*shapes).cost_analysis()
    return counts.get("flops", 0.0)


def _flops_of_further_rounds(jaxpr: Jaxpr) -> float:
    """What XLA's count leaves out. A `fori_loop` with fixed bounds is a scan."""
    total = 0.0
    for equation in jaxpr.eqns:
        inner = list(jaxprs_in_params(equation.params))
        further = [_flops_of_further_rounds(each) for each in inner]
        if equation.primitive.name == "scan":
            inputs = {x: None for x in equation.invars if not isinstance(x, Literal)}
            alone = jaxpr.replace(
                constvars=[],
                invars=list(inputs),
                outvars=equation.outvars,
                eqns=[equation],
                debug_info=jaxpr.debug_info.with_unknown_names(),
            )
            a_round = _flops_by_xla(inner[0]) + further[0]
            total += equation.params["length"] * a_round - _flops_by_xla(alone)
        else:
            total += max(further) if equation.primitive.name == "cond" else sum(further)
    return total


def _has_while_loop(jaxpr: Jaxpr) -> bool:
    return any(
        equation.primitive.name == "while"
        or any(map(_has_while_loop, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


class Flops(NamedTuple):
    """It is not `exact` if a while loop, whose rounds depend on the values, counts as one round."""

    flops: float
    exact: bool


def counted(network: nn.Module, variables: Variables, shape: tuple[int, ...]) -> Flops:
    """XLA's count for one image's logits, with every round of a loop. Shapes serve as variables."""
    forward = _forward(network, shape)
    with ops.use_kernels("xla"):
        traced = jax.make_jaxpr(lambda variables: forward(variables).classes.logit)(variables)
        jaxpr, _ = partial_eval.dce_jaxpr(traced.jaxpr, [True], instantiate=True)
        flops = _flops_by_xla(jaxpr) + _flops_of_further_rounds(jaxpr)
    return Flops(flops, not _has_while_loop(jaxpr))


def forward_flops(network: nn.Module, variables: Variables, shape: tuple[int, ...]) -> float:
    return counted(network, variables, shape).flops


def latency(model: Predictor) -> float:
    """The median seconds from one example on the device to its logits."""
    logits = jax.jit(lambda variables, x: model.apply(variables, x).classes.logit)
    example, seconds = jnp.zeros((1, *model.info.input_shape)), []
    for _ in range(21):
        start = time.perf_counter()
        jax.block_until_ready(logits(model.variables, example))
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def training_step(experiment: Experiment) -> tuple[int, float]:
    """A step's bytes on each device, and its seconds, from a few steps that are thrown away."""
    config, steps = experiment.config, Steps(job := experiment.job)
    variables = initial_variables(experiment.network, experiment.info.input_shape, config.seed)
    state = devices.replicate(steps.initial_state(variables))
    calls, seconds = Calls(job, steps, state), []
    with errors.memory_explained():
        count = 1 if devices.are_cpus() else calls.most_steps
        inputs, memory = calls.inputs(range(count)), calls.program.memory_analysis()
        for _ in range(3):
            start = time.perf_counter()
            state, _ = jax.block_until_ready(calls(state, inputs))
            seconds.append((time.perf_counter() - start) / count)
    return memory.temp_size_in_bytes + memory.argument_size_in_bytes, min(seconds)
