"""A training step and inference on 32×32 colour images: ours, PyTorch, plain Flax.

Every side trains with SGD, momentum and weight decay. Ours is the step that training really runs,
so it alone also augments its batch.
"""

import contextlib
import functools
from typing import Any

import jax
import numpy as np

from experiments.benchmark import sides, timing, torch_twin
from experiments.benchmark.workers import Worker
from widecaps_jax.analysis import cost
from widecaps_jax.models.variables import initial_variables
from widecaps_jax.studies.typeset import markdown


def _variables(case: sides.Case) -> Any:
    """Away from zero scales, which would hide whole branches from the comparison."""
    rng = np.random.default_rng(0)
    variables = initial_variables(case.experiment.network, (32, 32, 3), 0)
    return jax.tree.map(
        lambda x: x + rng.uniform(0, 0.1, x.shape).astype("f4") * (x.ndim < 2), variables
    )


def _compare(case: sides.Case, variables: Any) -> str:
    """On 16 images. STAR-Caps runs in evaluation mode, as the two sides' noise differs."""
    config, network = case.experiment.config, case.experiment.network
    train = config.model.routing != "star"

    def loss(params: Any) -> Any:
        output, _ = network.apply(
            {**variables, "params": params}, case.images[:16], train, mutable=True
        )
        targets = np.eye(10)[case.labels[:16]]
        each = case.experiment.recipe.loss(output.classes, targets, np.int32(0))
        return each.mean(), output.classes.logit

    gradients, logits = jax.jit(jax.grad(loss, has_aux=True))(variables["params"])
    weights, params = torch_twin.from_flax(variables, timing.DEVICE)
    images, labels = (x[:16] for x in case.tensors())
    outputs = torch_twin.Twin(config.model, weights, timing.DEVICE == "cuda")(images, train)
    torch_twin.loss(config.loss.name, outputs, labels).backward()
    apart = (
        timing.require_same(logits, outputs[0].detach().cpu().numpy(), "logits"),
        timing.require_same(gradients, torch_twin.gradients(params), "gradients"),
    )
    return "the twin's logits differ by {:.0e} and its gradients by {:.0e}".format(*apart)


def _table(workers: dict[str, Worker], flops: float, peak: float, rounds: int) -> str:
    lines = [["Task", "Side", "ms", "Ours is faster by", "GFLOP/s", "First call, s", "Peak GB"]]
    for task, passes in (("training", 3), ("inference", 1)):
        timers = {name: functools.partial(worker.seconds, task) for name, worker in workers.items()}
        seconds = timing.in_turns(timers, rounds)
        for name, times in seconds.items():
            start, rate = workers[name].started.result(), passes * flops / np.median(times) / 1e9
            lines.append(
                [
                    task,
                    name,
                    timing.spread(times),
                    f"{np.median(times / seconds['ours']):.2f}" if name != "ours" else "",
                    f"{rate:,.0f} ({rate / peak:.0%})",
                    f"{start.first_seconds[task]:.0f}",
                    f"{start.training_bytes / 1e9:.2f}" if task == "training" else "",
                ]
            )
    return markdown(lines)


def _print_table(spec: str, batch: int, rounds: int, left_out: tuple[str, ...]) -> None:
    case, workers = sides.Case(spec, batch), {}
    variables = _variables(case)
    network, shape = case.experiment.network, case.experiment.info.input_shape
    flops = cost.forward_flops(network, case.experiment.variable_shapes, shape) * batch
    with contextlib.ExitStack() as stack:
        for name in (name for name in sides.SIDES if not name.startswith(left_out)):
            workers[name] = Worker(name, spec, batch, variables)
            stack.callback(workers[name].close)
            if timing.DEVICE == "cpu":  # Side by side, they would slow each other's first call.
                workers[name].started.exception()
        apart = _compare(case, variables)  # On a GPU, while the sides compile.
        for name in list(workers):
            if name != "ours" and (error := workers[name].started.exception()):
                print(f"\n{name} failed: {type(error).__name__}: {str(error)[:200]}")
                del workers[name]
        workers["ours"].started.result()
        peak = timing.peak_gflops()
        print(
            f"\n`{spec}` at batch {batch}: {case.experiment.parameters:,} parameters; {apart}. "
            f"Matrix products peak at {peak:,.0f} GFLOP/s.\n"
        )
        print(_table(workers, flops, peak, rounds), end="", flush=True)


def run(configs: list[str], batch: int, rounds: int, left_out: list[str]) -> None:
    print(timing.setting())
    for spec in configs:
        _print_table(spec, batch, rounds, tuple(left_out))
