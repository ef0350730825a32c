"""Where a config becomes the recipe that trains its network.

A recipe has a form, which the step is compiled for, and numbers, which are the step's arguments.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from widecaps_jax import errors, losses, plugins
from widecaps_jax.config import values
from widecaps_jax.config.build import CodeByKey, made, offered
from widecaps_jax.data import Dataset
from widecaps_jax.data.batches import Augmentation
from widecaps_jax.data.options import NONE
from widecaps_jax.routing import Routed
from widecaps_jax.tasks import Task
from widecaps_jax.tasks.classes import Classes
from widecaps_jax.training import objectives, optimizers, schedules
from widecaps_jax.training.pretraining import Pretraining
from widecaps_jax.training.recipe import Hyperparameters, Recipe

_OF_OPTIMIZER = ("learning_rate", "adam_learning_rate", "momentum", "weight_decay")
_NUMBERS = (
    *(f"optimizer.{name}" for name in (*_OF_OPTIMIZER, "warmup_fraction")),
    *("loss.label_smoothing", "loss.reconstruction_weight", "loss.class_weights"),
)


def _numbers(
    config: ConfigDict, steps_per_epoch: int, class_weights: np.ndarray | None
) -> Hyperparameters:
    options, total = config.optimizer, steps_per_epoch * config.train.epochs
    return Hyperparameters(
        seed=config.seed,
        steps_per_epoch=steps_per_epoch,
        total_steps=total,
        warmup_steps=int(options.warmup_fraction * total),
        learning_rate=options.learning_rate,
        adam_ratio=options.adam_learning_rate / options.learning_rate,
        momentum=options.momentum,
        weight_decay=options.weight_decay,
        smoothing=config.loss.label_smoothing,
        reconstruction_weight=config.loss.reconstruction_weight,
        class_weights=class_weights,
    )


def _loss(
    chosen: Callable, numbers: Hyperparameters, task: Task
) -> Callable[[Routed, jax.Array, jax.Array], jax.Array]:
    def loss(routed: Routed, targets: jax.Array, step: jax.Array) -> jax.Array:
        function = offered(chosen, smoothing=numbers.smoothing, progress=step / numbers.total_steps)
        each = task.losses(function, routed, targets, numbers.class_weights)
        if (found := getattr(each, "shape", type(each).__name__)) not in (targets.shape[:1], ()):
            raise errors.UserError(f"A loss must give one value for each example, not {found}.")
        return each

    return loss


def _left_constant(config: ConfigDict, numbers: Hyperparameters) -> dict[str, Any]:
    """What a user's own part is given stays a Python number, since it may branch on it."""
    names = []
    if plugins.is_own(config.optimizer.name):
        names += ["learning_rate", "adam_ratio", "momentum", "weight_decay"]
        names += ["steps_per_epoch", "total_steps", "warmup_steps"]
    if plugins.is_own(config.loss.name):
        names += ["smoothing", "class_weights"]
    return {name: getattr(numbers, name) for name in names}


def augmentation_of(config: ConfigDict, code: CodeByKey | None = None) -> Augmentation:
    own, stored = config.augment.function, (code or {}).get("augment.function")
    options = config.augment.to_dict() | {
        "function": own and plugins.find("augmentation", own, {}, stored)
    }
    return Augmentation(**options, overlap=config.data.task == "overlap")


def with_objective(
    network: nn.Module, config: ConfigDict, info: Any, code: CodeByKey | None = None
) -> nn.Module:
    """Without labels, the network inside what trains it. `info` has the data's `mean` and `std`."""
    if config.data.target != NONE:
        return network
    name, stored = config.train.objective or objectives.DEFAULT, (code or {}).get("train.objective")
    objective = plugins.find("objective", name, objectives.BUILT_IN, stored)
    statistics = tuple(info.mean), tuple(info.std)
    return Pretraining(network, objective, augmentation_of(config, code), *statistics)


def build_recipe(
    config: ConfigDict,
    steps_per_epoch: int,
    dataset: Dataset | None = None,
    task: Task | None = None,
) -> Recipe:
    """The config must have its loss and length filled in. Class weights need the `dataset`."""
    options, task = config.optimizer, task or Classes(())
    chosen_optimizer = plugins.find("optimizer", options.name, optimizers.BUILT_IN)
    chosen_loss = plugins.find("loss", config.loss.name, losses.BUILT_IN)
    augmentation = task.on_device(augmentation_of(config))
    weights = task.class_weights(config.loss.class_weights, dataset) if dataset else None
    first = _numbers(config, steps_per_epoch, weights)
    constant = _left_constant(config, first)
    settings = values.flatten({"optimizer": options, "loss": config.loss})
    form = (
        {key: value for key, value in settings.items() if key not in _NUMBERS},
        {name: np.asarray(value).tolist() for name, value in constant.items()},
        (chosen_optimizer, chosen_loss, augmentation, task.NAME, first.class_weights is None),
        (config.train.freeze_backbone, config.train.accumulation_steps),
    )

    def with_numbers(numbers: Hyperparameters) -> Recipe:
        numbers = numbers._replace(**constant)
        schedule = schedules.make_schedule(
            options.schedule,
            numbers.learning_rate,
            total=numbers.total_steps,
            warmup=numbers.warmup_steps,
            steps_per_epoch=numbers.steps_per_epoch,
            drop_factor=options.decay_factor,
            drop_every=options.decay_every_epochs,
            drop_at=options.decay_at_epochs,
            restart_every=options.restart_every_epochs,
        )
        make_optimizer = offered(
            chosen_optimizer,
            momentum=numbers.momentum,
            weight_decay=numbers.weight_decay,
            adam_ratio=numbers.adam_ratio,
        )
        optimizer = made(
            f"optimizer {options.name!r}", make_optimizer, optax.GradientTransformation, schedule
        )
        return Recipe(
            loss=_loss(chosen_loss, numbers, task),
            schedule=schedule,
            optimizer=optimizers.restrained(
                optimizer,
                options.skip_rate,
                options.clip_norm,
                config.train.freeze_backbone,
                options.backbone_rate,
            ),
            treatment=optimizers.treatment_by(chosen_optimizer, options.skip_rate),
            augmentation=augmentation,
            rebuilds_foreground=config.loss.reconstruction_over == "foreground",
            average_decay=options.average_decay,
            accumulation_steps=config.train.accumulation_steps,
            numbers=numbers,
            form=form,
            with_numbers=with_numbers,
        )

    return with_numbers(first)
