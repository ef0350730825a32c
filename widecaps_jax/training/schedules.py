"""Learning-rate schedules. Steps count from 0."""

from collections.abc import Sequence

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike


def make_schedule(
    kind: str,
    peak: ArrayLike,
    *,
    total: ArrayLike,
    warmup: ArrayLike,
    steps_per_epoch: ArrayLike,
    drop_factor: float,
    drop_every: int,
    drop_at: Sequence[int],
    restart_every: int | None = None,
) -> optax.Schedule:
    """Linear warm-up, then "linear", "cosine", "constant", or "step" with its drops.

    Drops are counted in epochs from the run's start, or from its last restart. The rate and the
    lengths may be traced.
    """
    if kind == "step" and drop_at:
        main = optax.piecewise_constant_schedule(1.0, dict.fromkeys(drop_at, drop_factor))
    elif kind == "step":
        main = optax.exponential_decay(1.0, drop_every, drop_factor, staircase=True)
    elif kind == "cosine":
        main = optax.cosine_decay_schedule(1.0, 1)
    else:
        main = optax.linear_schedule(1.0, 0.0 if kind == "linear" else 1.0, 1)

    def schedule(step: ArrayLike) -> ArrayLike:
        step, rising = jnp.asarray(step), jnp.maximum(warmup, 1)
        falling = jnp.subtract(total, warmup)
        time = step // steps_per_epoch if kind == "step" else (step - warmup) / falling
        time = time % restart_every if restart_every and kind == "step" else time
        rise = (1 + (rising - 1) * (step / rising)) / rising
        return peak * jnp.where(step < warmup, rise, main(time))

    return schedule
