"""Learning-rate schedules and optimizers."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict


def make_schedule(options: ConfigDict, steps_per_epoch: int, epochs: int) -> optax.Schedule:
    """The learning rate at each step, counted from 0."""
    peak, total = options.learning_rate, steps_per_epoch * epochs
    warmup = int(options.warmup_fraction * total)
    if options.schedule == "step" and options.decay_at_epochs:
        drops = {epoch * steps_per_epoch: options.decay_factor for epoch in options.decay_at_epochs}
        main = optax.piecewise_constant_schedule(peak, drops)
    elif options.schedule == "step":
        every = options.decay_every_epochs * steps_per_epoch
        main = optax.exponential_decay(peak, every, options.decay_factor, staircase=True)
    elif options.schedule == "cosine":
        main = optax.cosine_decay_schedule(peak, total - warmup)
    else:
        main = optax.linear_schedule(
            peak, 0 if options.schedule == "linear" else peak, total - warmup
        )
    if not warmup:
        return main
    offset = warmup if options.schedule == "step" else 0  # Drops count from the run's start.
    rise = optax.linear_schedule(peak / warmup, peak, warmup)
    return optax.join_schedules([rise, lambda step: main(step + offset)], [warmup])


def orthogonalized(kernel: jax.Array, steps: int = 3) -> jax.Array:
    """Muon's update (Jordan et al. 2024): the kernel as a (k·k·in) × out matrix, with its singular
    values pushed towards 1 by Newton-Schulz steps.
    """
    matrix = kernel.reshape(-1, kernel.shape[-1])
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x /= jnp.linalg.norm(x) + 1e-8
    for _ in range(steps):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    scale = max(1, matrix.shape[1] / matrix.shape[0]) ** 0.5
    return scale * (x.T if tall else x).reshape(kernel.shape)


def _by_path(rule: Any) -> Any:
    """Labels parameters by `rule(names on the way to it, array)`."""
    return lambda params: jax.tree.map_with_path(
        lambda path, leaf: rule([key.key for key in path], leaf), params
    )


def make_optimizer(
    options: ConfigDict, schedule: optax.Schedule, freeze_backbone: bool = False
) -> optax.GradientTransformation:
    decayed = _by_path(lambda names, _: names[-1] in ("kernel", "weights"))
    if options.name == "sgd":
        decay = optax.add_decayed_weights(options.weight_decay, decayed)
        optimizer = optax.chain(decay, optax.sgd(schedule, options.momentum))
    elif options.name == "adamw":
        optimizer = optax.adamw(
            schedule, options.momentum, weight_decay=options.weight_decay, mask=decayed
        )
    else:
        muon = optax.chain(
            optax.trace(options.momentum, nesterov=True),
            optax.stateless_with_tree_map(lambda update, _: orthogonalized(update)),
            optax.add_decayed_weights(options.weight_decay),
            optax.scale_by_learning_rate(schedule),
        )
        ratio = options.adam_learning_rate / options.learning_rate
        adam = optax.adam(lambda step: ratio * schedule(step))
        kinds = _by_path(
            lambda names, x: "muon" if names[-1] == "kernel" and x.ndim == 4 else "adam"
        )
        optimizer = optax.partition({"muon": muon, "adam": adam}, kinds)
    if options.clip_norm:
        optimizer = optax.chain(optax.clip_by_global_norm(options.clip_norm), optimizer)
    if freeze_backbone:
        frozen = _by_path(lambda names, _: "frozen" if names[0] == "backbone" else "trained")
        optimizer = optax.partition({"frozen": optax.set_to_zero(), "trained": optimizer}, frozen)
    return optimizer
