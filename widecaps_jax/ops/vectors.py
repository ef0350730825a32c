"""Lengths and directions of capsules, along the last axis. Finite, with gradients, at zero."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

# Added to squared lengths. Small enough to vanish beside any length above 1e-6, and large enough
# that its power -3/2, in the gradient, fits in float32.
EPSILON = np.float32(1e-18)


def at_least_float32(x: Array) -> Array:
    """The type that sums need: bfloat16 is widened, and float64 stays."""
    return jnp.asarray(x, jnp.promote_types(jnp.result_type(x), jnp.float32))


def _squared_length(x: Array) -> Array:
    return jnp.sum(jnp.square(x), axis=-1) + EPSILON


def _times(x: Array, factor: Array) -> Array:
    """On a CPU, the gradient of `x * factor[..., None]` takes five times as long as this one."""
    return jnp.einsum("...d,...->...d", x, factor, precision="highest")


def length(x: Float[Array, "... dim"]) -> Float[Array, "..."]:
    """‖x‖."""
    return jnp.sqrt(_squared_length(x))


def normalize(x: Float[Array, "... dim"]) -> Float[Array, "... dim"]:
    """x / ‖x‖, and zero at zero."""
    return _times(x, lax.rsqrt(_squared_length(x)))


def squash(x: Float[Array, "... dim"]) -> Float[Array, "... dim"]:
    """x · ‖x‖ / (1 + ‖x‖²): the direction of x, with a length below 1 (Sabour et al. 2017)."""
    squared = _squared_length(x)
    return _times(x, jnp.sqrt(squared) / (1 + squared))
