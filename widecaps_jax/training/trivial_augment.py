"""TrivialAugment (Müller and Hutter 2021): one random operation, at a random strength.

The operations and their ranges are RandAugment's. Images are floats in 0..1, `[H, W, channels]`.
An `amount` runs from −1 to 1, and 0 changes nothing.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates

from widecaps_jax import devices

_SHEAR, _TRANSLATION, _DEGREES = 0.3, 0.3, 30  # The translation is a share of the side.
_ENHANCEMENT, _LOST_BITS = 0.9, 4


def warp(image: Array, matrix: Array, offset: Array | float = 0) -> Array:
    """Each (row, column) p, counted from the centre, reads `matrix · p + offset`; black outside."""
    centre = (jnp.array(image.shape[:2])[:, None, None] - 1) / 2
    rows, columns = jnp.indices(image.shape[:2]) - centre
    source = matrix[:, 0, None, None] * rows + matrix[:, 1, None, None] * columns
    source += centre + jnp.reshape(offset, (-1, 1, 1))
    return jax.vmap(lambda band: map_coordinates(band, list(source), order=1), -1, -1)(image)


def turn(degrees: Array) -> Array:
    """The matrix with which `warp` turns an image anticlockwise."""
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    return jnp.array([[cos, sin], [-sin, cos]])


def _away_from(plain: Array | float, image: Array, amount: Array) -> Array:
    return jnp.clip(image + _ENHANCEMENT * amount * (image - plain), 0, 1)


def _grey(image: Array) -> Array:
    if image.shape[-1] != 3:
        return image.mean(-1, keepdims=True)
    return jnp.sum(image * jnp.array([0.299, 0.587, 0.114]), -1, keepdims=True)


def _levels(image: Array) -> Array:
    return jnp.round(image * 255).astype(jnp.int32)


def brightness(image: Array, amount: Array) -> Array:
    return _away_from(0, image, amount)


def saturation(image: Array, amount: Array) -> Array:
    return _away_from(_grey(image), image, amount)


def contrast(image: Array, amount: Array) -> Array:
    return _away_from(_grey(image).mean(), image, amount)


def sharpness(image: Array, amount: Array) -> Array:
    padded = jnp.pad(image, ((1, 1), (1, 1), (0, 0)), "edge")
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    blurred = (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] + 4 * image) / 13
    return _away_from(blurred, image, amount)


def posterize(image: Array, amount: Array) -> Array:
    lost = jnp.round(_LOST_BITS * jnp.abs(amount)).astype(jnp.int32)
    return (_levels(image) >> lost << lost) / 255


def solarize(image: Array, amount: Array) -> Array:
    return jnp.where(image > 1 - jnp.abs(amount), 1 - image, image)


def autocontrast(image: Array, _: Array) -> Array:
    low, high = image.min((0, 1)), image.max((0, 1))
    return jnp.where(high > low, (image - low) / jnp.maximum(high - low, 1e-6), image)


def equalize(image: Array, _: Array) -> Array:
    """Gives each pixel its rank in its band: the darkest becomes 0, and the brightest 1."""

    def one(band: Array) -> Array:
        counts = jnp.bincount(_levels(band).ravel(), length=256)
        darker = (jnp.cumsum(counts) - counts)[_levels(band)]
        return jnp.where(darker.max() > 0, darker / jnp.maximum(darker.max(), 1), band)

    return jax.vmap(one, -1, -1)(image)


COLOUR = (brightness, saturation, contrast, sharpness, posterize, solarize, autocontrast, equalize)
_GEOMETRIC = 5  # Two shears, two translations and a turn.


def trivial_augment(key: Array, image: Array, strength: float = 1) -> Array:
    """One of 14 operations, the identity among them. `strength` scales their ranges."""
    choice_key, amount_key = jax.random.split(key)
    choice = jax.random.randint(choice_key, (), 0, _GEOMETRIC + len(COLOUR) + 1)
    amount = jax.random.uniform(amount_key, minval=-strength, maxval=strength)

    # One warp serves all five, since `vmap` computes every operation that any image might get.
    amounts = amount * (choice == jnp.arange(_GEOMETRIC))
    shear = jnp.array([[0, amounts[0]], [amounts[1], 0]]) * _SHEAR
    offset = jnp.round(amounts[2:4] * _TRANSLATION * jnp.array(image.shape[:2]))
    matrix = turn(_DEGREES * amounts[4]) + shear
    operations = [lambda image, _: warp(image, matrix, offset), *COLOUR, lambda image, _: image]
    return lax.switch(jnp.maximum(choice - _GEOMETRIC + 1, 0), operations, image, amount)


def trivial_augment_each(keys: Array, images: Array, strength: float) -> Array:
    """A CPU takes the images in turn, and so computes only the operation that each has drawn."""

    def one(pair: tuple[Array, Array]) -> Array:
        return trivial_augment(*pair, strength)

    return lax.map(one, (keys, images)) if devices.are_cpus() else jax.vmap(one)((keys, images))
