"""Affine transforms of images, smooth in their parameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Affine(NamedTuple):
    """All zero is the identity. Rotation is in degrees, scale in log₂, shifts in pixels."""

    rotation: ArrayLike = 0.0
    scale: ArrayLike = 0.0
    shear: ArrayLike = 0.0
    shift: ArrayLike = 0.0  # To the right.
    shift_down: ArrayLike = 0.0


def _cubic_weights(t: Array) -> list[Array]:
    """Catmull-Rom's, for the pixels at -1, 0, 1 and 2. Unlike linear ones they have no kinks."""
    return [
        ((2 - t) * t - 1) * t / 2,
        ((3 * t - 5) * t * t + 2) / 2,
        ((4 - 3 * t) * t + 1) * t / 2,
        (t - 1) * t * t / 2,
    ]


def _warp_one(image: Array, by: Affine) -> Array:
    height, width = image.shape[:2]
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    y, x = jnp.mgrid[:height, :width].astype(jnp.float32)
    y, x = y - middle_y - by.shift_down, x - middle_x - by.shift
    cos, sin = (f(jnp.radians(by.rotation)) / 2**by.scale for f in (jnp.cos, jnp.sin))
    y, x = cos * y + sin * x, cos * x - sin * y
    y, x = y + middle_y, x - by.shear * y + middle_x
    top, left = jnp.floor(y), jnp.floor(x)
    framed = jnp.pad(image, ((1, 1), (1, 1), (0, 0)))
    result = jnp.zeros_like(image)
    for i, row_weight in enumerate(_cubic_weights(y - top)):
        for j, column_weight in enumerate(_cubic_weights(x - left)):
            row = (top + i).clip(0, height + 1).astype(int)
            column = (left + j).clip(0, width + 1).astype(int)
            result += (row_weight * column_weight)[..., None] * framed[row, column]
    return result


def warp(images: Array, by: Affine) -> Array:
    """Transforms `[N, H, W, C]` floats about their centre, on black. `by` may be per image."""
    each = Affine(*(jnp.broadcast_to(value, len(images)) for value in by))
    return jax.vmap(_warp_one)(images, each)
