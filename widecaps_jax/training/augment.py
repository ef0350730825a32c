"""Augmentation on the device. Images are floats in 0..1; `draws` are uniform in [0, 1)."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from ml_collections import ConfigDict

from widecaps_jax.data.batches import Batch
from widecaps_jax.ops.layers import DEVICE_AXIS


def shift(image: Array, pixels: int, draws: Array) -> Array:
    """Pads with black, and crops back to size."""
    padded = jnp.pad(image, ((pixels, pixels), (pixels, pixels), (0, 0)))
    top, left = (draws * (2 * pixels + 1)).astype(jnp.int32)
    return lax.dynamic_slice(padded, (top, left, 0), image.shape)


def resized_crop(image: Array, min_area: float, draws: Array) -> Array:
    """Enlarges a crop of at least `min_area`, with an aspect ratio from 3/4 to 4/3."""
    area = min_area + (1 - min_area) * draws[0]
    ratio = (4 / 3) ** (2 * draws[1] - 1)
    extent = jnp.minimum(jnp.sqrt(area * jnp.array([1 / ratio, ratio])), 1)
    corner = draws[2:] * (1 - extent) * jnp.array(image.shape[:2])
    return jax.image.scale_and_translate(
        image, image.shape, (0, 1), 1 / extent, -corner / extent, "linear", antialias=False
    )


def cutout(image: Array, side: int, fill: Array, draws: Array) -> Array:
    """Fills a square, which may hang over the edge."""
    rows, columns = (
        (jnp.arange(n) - (draw * n).astype(jnp.int32) + side // 2) // side == 0
        for n, draw in zip(image.shape[:2], draws, strict=True)
    )
    return jnp.where((rows[:, None] & columns)[..., None], fill, image)


def _mixed(x: Array, mix: Array) -> Array:
    """Mixes each example with the one before it in the whole batch, on whichever device that is."""
    lasts = lax.all_gather(x[-1], DEVICE_AXIS)
    before = jnp.concatenate([lasts[lax.axis_index(DEVICE_AXIS) - 1][None], x[:-1]])
    mix = mix.reshape(-1, *[1] * (x.ndim - 1))
    return mix * x + (1 - mix) * before


def augmented(batch: Batch, options: ConfigDict, classes: int, fill: Array) -> tuple[Array, Array]:
    """Pixels in 0..1, and targets that are one-hot unless they were mixed."""

    def one(image: Array, draws: Array) -> Array:
        if options.shift:
            image = shift(image, options.shift, draws[:2])
        if options.flip:
            image = jnp.where(draws[2] < 0.5, image[:, ::-1], image)
        image = image / 255
        if options.min_crop_area < 1:
            image = resized_crop(image, options.min_crop_area, draws[3:7])
        return cutout(image, options.cutout, fill, draws[7:]) if options.cutout else image

    images = jax.vmap(one)(batch.images, batch.draws)
    targets = jax.nn.one_hot(batch.labels, classes)
    if options.mixup:
        return _mixed(images, batch.mix), _mixed(targets, batch.mix)
    return images, targets
