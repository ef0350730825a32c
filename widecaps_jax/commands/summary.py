"""`summary`: a config's layers and what it will cost, without training."""

import math
from collections.abc import Mapping

from widecaps_jax import hardware
from widecaps_jax.analysis import cost
from widecaps_jax.commands import common
from widecaps_jax.data import description
from widecaps_jax.experiment import resolve
from widecaps_jax.units import duration


def run(config: str, overrides: Mapping[str, str] | None = None) -> None:
    experiment = resolve.prepare(common.config_from(config, overrides), download=False)
    options = experiment.config
    print(description.headline(experiment.dataset), end="\n\n")
    rows: list[list[object]] = [["Layer", "Output", "Capsules", "Parameters"]]
    for layer in cost.layers(experiment):
        capsules = f"{math.prod(layer.shape[:-1]):,}" if layer.has_capsules else ""
        rows.append(
            [layer.name, "×".join(map(str, layer.shape)), capsules, f"{layer.parameters:,}"]
        )
    common.print_table(rows, labels=2)
    print(f"\nParameters: {experiment.parameters:,}")
    print(f"Routing: {experiment.routing}; loss: {experiment.loss}")
    flops, exact = cost.counted(
        experiment.network, experiment.variable_shapes, experiment.info.input_shape
    )
    print(
        f"FLOPs: {flops / 1e6:,.1f} M an image forward, about 3 times that to train"
        if exact
        else f"FLOPs: unknown, since a while loop's rounds depend on the image. With one round, "
        f"{flops / 1e6:,.1f} M an image forward",
        flush=True,
    )
    memory, seconds = cost.training_step(experiment)
    epoch = seconds * experiment.steps_per_epoch
    print(
        f"Memory: {memory / 2**20:,.0f} MiB a device for a training step of batch "
        f"{options.train.batch_size}"
    )
    print(
        f"Time: about {duration(epoch)} an epoch, and {duration(epoch * options.train.epochs)} for "
        f"{options.train.epochs} epochs, on {hardware.describe()}"
    )
