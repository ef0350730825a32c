"""Augmentation on the device. Examples are floats in 0..1; `draws` are uniform in [0, 1)."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from widecaps_jax import errors
from widecaps_jax.data.batches import Batch
from widecaps_jax.devices import DEVICE_AXIS
from widecaps_jax.recipes.trivial_augment import trivial_augment_each, turn, warp


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The config's keys under `augment`. `function(key, image)` is the user's own step.

    With `overlap`, each example is two images of different classes. With `has_masks`, the user's
    step is `function(key, image, mask)`, and gives both.
    """

    shift: int = 0
    flip: bool = False
    cutout: int = 0
    mixup: float = 0
    cutmix: float = 0
    rotation: float = 0
    trivial: float = 0
    min_crop_area: float = 1
    function: Callable[..., Any] | None = None
    jitter: float = 0
    overlap: bool = False
    has_masks: bool = False


def shift(image: Array, pixels: int, draws: Array) -> Array:
    """Pads with black, or a signal with its mirror image, and crops back to size."""
    margins = [(pixels, pixels)] * (image.ndim - 1) + [(0, 0)]
    padded = jnp.pad(image, margins, "reflect" if image.ndim == 2 else "constant")
    corner = (draws[: image.ndim - 1] * (2 * pixels + 1)).astype(jnp.int32)
    return lax.dynamic_slice(padded, (*corner, 0), image.shape)


def resized_crop(image: Array, min_area: float, draws: Array) -> Array:
    """Enlarges a crop of at least `min_area`, in an image with an aspect ratio from 3/4 to 4/3."""
    area = min_area + (1 - min_area) * draws[0]
    ratio, rank = (4 / 3) ** (2 * draws[1] - 1), image.ndim - 1
    extent = jnp.minimum(jnp.sqrt(area * jnp.array([1 / ratio, ratio])), 1)
    extent = extent if rank == 2 else jnp.full(rank, area ** (1 / rank))
    corner = draws[-rank:] * (1 - extent) * jnp.array(image.shape[:-1])
    if rank == 1:  # Below, the weights would be a matrix of the length squared.
        steps = jnp.arange(len(image))
        places = corner + (steps + 0.5) * extent - 0.5
        return jax.vmap(functools.partial(jnp.interp, places, steps), 1, 1)(image)
    return jax.image.scale_and_translate(
        image, image.shape, range(rank), 1 / extent, -corner / extent, "linear", antialias=False
    )


def rotate(key: Array, image: Array, degrees: float) -> Array:
    """Turns by up to this angle, either way. The corners become black."""
    return warp(image, turn(jax.random.uniform(key, minval=-degrees, maxval=degrees)))


def jitter(key: Array, image: Array, share: float) -> Array:
    contrast, brightness = jax.random.uniform(key, (2,), minval=-share, maxval=share)
    mean = image.mean(tuple(range(image.ndim - 1)))
    return (mean + (1 + contrast) * (image - mean) + brightness / 4).clip(0, 1)


def _inside(along: Iterable[Array]) -> Array:
    """A box `[*space, 1]`, from what lies within it along each axis."""
    return functools.reduce(lambda box, axis: box[..., None] & axis, along)[..., None]


def box(key: Array, size: tuple[int, ...], share: Array) -> Array:
    """CutMix's mask, `[*size, 1]`: a box of this share of the area. It may overhang."""
    return _inside(
        jnp.abs((jnp.arange(n) + 0.5) / n - centre) < share ** (1 / len(size)) / 2
        for n, centre in zip(size, jax.random.uniform(key, (len(size),)), strict=True)
    )


def cutout(image: Array, side: int, fill: Array, draws: Array) -> Array:
    """Fills a square, which may hang over the edge."""
    along = (
        (jnp.arange(n) - (draw * n).astype(jnp.int32) + side // 2) // side == 0
        for n, draw in zip(image.shape[:-1], draws, strict=False)
    )
    return jnp.where(_inside(along), fill, image)


def _mixed(x: Array, mix: Array) -> Array:
    """Mixes each example with the one before it in the whole batch, on whichever device that is."""
    lasts = lax.all_gather(x[-1], DEVICE_AXIS)
    before = jnp.concatenate([lasts[lax.axis_index(DEVICE_AXIS) - 1][None], x[:-1]])
    return mix * x + (1 - mix) * before


def _paired(images: Array, targets: Array) -> tuple[Array, Array]:
    """`[batch, 2, ...]`: each example, and the next one of another class in the whole batch."""
    others, labels = (lax.all_gather(x, DEVICE_AXIS, tiled=True) for x in (images, targets))
    own = jnp.arange(len(images)) + len(images) * lax.axis_index(DEVICE_AXIS)
    steps = (jnp.arange(len(others)) - own[:, None]) % len(others)
    partner = (steps + len(others) * (targets @ labels.T)).argmin(1)
    return jnp.stack([images, others[partner]], 1), jnp.stack([targets, labels[partner]], 1)


def augmented(
    batch: Batch, options: Augmentation, encoded: Callable[[Array], Array], fill: Array
) -> tuple[Array, Array]:
    """Pixels in 0..1, and the `encoded` labels, which are mixed where the pixels are.

    With `overlap`, both have a second axis for the two parts.
    """
    rank = batch.images.ndim - 2
    if rank != 2 and (options.trivial or options.rotation):
        raise errors.UserError(
            "augment.trivial and augment.rotation are for two-dimensional images."
        )
    keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed), 4), out_axes=1)(batch.seeds)
    trivial_keys, rotation_keys, box_keys, own_keys = keys

    def one(image: Array, draws: Array, trivial_key: Array, rotation_key: Array) -> Array:
        shift_by, flip_by, crop_by, cutout_by = draws[:2], draws[2], draws[3:7], draws[7:]
        if rank == 3:
            third = jax.random.uniform(rotation_key, (2, 1))
            shift_by, cutout_by = jnp.append(shift_by, third[0]), jnp.append(cutout_by, third[1])
        if options.jitter:
            image = jitter(jax.random.fold_in(trivial_key, 1), image, options.jitter)
        if options.rotation:
            image = rotate(rotation_key, image, options.rotation)
        if options.shift:
            image = shift(image, options.shift, shift_by)
        if options.flip:
            image = jnp.where(flip_by < 0.5, jnp.flip(image, int(rank == 2)), image)
        if options.min_crop_area < 1:
            image = resized_crop(image, options.min_crop_area, crop_by)
        return cutout(image, options.cutout, fill, cutout_by) if options.cutout else image

    images = jnp.asarray(batch.images) / 255
    if options.trivial:
        images = trivial_augment_each(trivial_keys, images, options.trivial)
    images = jax.vmap(one)(images, batch.draws, trivial_keys, rotation_keys)
    labels = batch.labels
    if options.function:
        if not options.has_masks:
            images = jax.vmap(options.function)(own_keys, images)
        elif len(inspect.signature(options.function).parameters) >= 3:
            images, labels = jax.vmap(options.function)(own_keys, images, labels)
        else:
            raise errors.UserError(
                "With masks, augment.function takes (key, image, mask), and gives the last two."
            )
        if (found := getattr(images, "shape", (0,))[1:]) != batch.images.shape[1:]:
            raise errors.UserError(
                f"augment.function must give the shape {batch.images.shape[1:]}, not {found}."
            )
    targets = encoded(labels)
    if options.overlap:
        return _paired(images, targets)
    if not options.mixup and not options.cutmix:
        return images, targets
    own, own_pixels = batch.mix, batch.mix.reshape(-1, *[1] * (rank + 1))
    if options.cutmix:
        outside = ~jax.vmap(box, (0, None, 0))(box_keys, images.shape[1:-1], batch.cut)
        own, own_pixels = own * outside.reshape(len(own), -1).mean(1), own_pixels * outside
    return _mixed(images, own_pixels), _mixed(targets, own[:, None])
