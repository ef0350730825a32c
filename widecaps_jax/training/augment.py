"""Augmentation on the device. Examples are floats in 0..1; `draws` are uniform in [0, 1)."""

import functools
import inspect
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax import Array, lax

from widecaps_jax import errors
from widecaps_jax.data.batches import Augmentation, Batch
from widecaps_jax.devices import DEVICE_AXIS
from widecaps_jax.training.trivial_augment import trivial_augment_each, turn, warp


def _offset(pixels: int, draws: Array) -> Array:
    return (draws * (2 * pixels + 1)).astype(jnp.int32) - pixels


def _within(key: Array, most: float, shape: tuple[int, ...] = ()) -> Array:
    return jax.random.uniform(key, shape, minval=-most, maxval=most)


def shift(image: Array, pixels: int, draws: Array) -> Array:
    """Pads with black, or a signal with its mirror image, and crops back to size."""
    margins = [(pixels, pixels)] * (image.ndim - 1) + [(0, 0)]
    padded = jnp.pad(image, margins, "reflect" if image.ndim == 2 else "constant")
    corner = _offset(pixels, draws[: image.ndim - 1]) + pixels
    return lax.dynamic_slice(padded, (*corner, 0), image.shape)


def crop_box(rank: int, min_area: float, draws: Array) -> tuple[Array, Array]:
    """Its corner and extent, as shares of the sides. An image's aspect ratio is from 3/4 to 4/3."""
    area = min_area + (1 - min_area) * draws[0]
    ratio = (4 / 3) ** (2 * draws[1] - 1)
    extent = jnp.minimum(jnp.sqrt(area * jnp.array([1 / ratio, ratio])), 1)
    extent = extent if rank == 2 else jnp.full(rank, area ** (1 / rank))
    return draws[-rank:] * (1 - extent), extent


def resized_crop(image: Array, min_area: float, draws: Array) -> Array:
    """Enlarges a crop of at least `min_area`."""
    corner, extent = crop_box(rank := image.ndim - 1, min_area, draws)
    corner *= jnp.array(image.shape[:-1])
    if rank == 1:  # Below, the weights would be a matrix of the length squared.
        steps = jnp.arange(len(image))
        places = corner + (steps + 0.5) * extent - 0.5
        return jax.vmap(functools.partial(jnp.interp, places, steps), 1, 1)(image)
    return jax.image.scale_and_translate(
        image, image.shape, range(rank), 1 / extent, -corner / extent, "linear", antialias=False
    )


def rotate(key: Array, image: Array, degrees: float) -> Array:
    """Turns by up to this angle, either way. The corners become black."""
    return warp(image, turn(_within(key, degrees)))


def jitter(key: Array, image: Array, share: float) -> Array:
    contrast, brightness = _within(key, share, (2,))
    mean = image.mean(tuple(range(image.ndim - 1)))
    return (mean + (1 + contrast) * (image - mean) + brightness / 4).clip(0, 1)


def recolour(key: Array, image: Array, share: float) -> Array:
    """Changes the saturation and each channel's gain. A fifth of the images lose all colour."""
    draws, grey = _within(key, 1, (2 + image.shape[-1],)), image.mean(-1, keepdims=True)
    saturation = jnp.where(draws[0] < -0.6, 0, 1 + share * draws[1])
    image *= 1 + share / 2 * draws[2:]
    return (grey + saturation * (image - grey)).clip(0, 1)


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


def _keys(batch: Batch) -> Array:
    return jax.vmap(lambda seed: jax.random.split(jax.random.key(seed), 4), out_axes=1)(batch.seeds)


def transformed(
    batch: Batch, options: Augmentation, fill: Array
) -> tuple[Array, Array, dict[str, Array]]:
    """Each example by itself: its pixels in 0..1, its label, and its transform's parameters."""
    rank = batch.images.ndim - 2
    if rank != 2 and (options.trivial or options.rotation):
        raise errors.UserError(
            "augment.trivial and augment.rotation are for two-dimensional images."
        )
    trivial_keys, rotation_keys, _, own_keys = _keys(batch)

    def one(
        image: Array, draws: Array, trivial_key: Array, rotation_key: Array
    ) -> tuple[Array, dict]:
        shift_by, flip_by, crop_by, cutout_by = draws[:2], draws[2], draws[3:7], draws[7:]
        if rank == 3:
            third = jax.random.uniform(rotation_key, (2, 1))
            shift_by, cutout_by = jnp.append(shift_by, third[0]), jnp.append(cutout_by, third[1])
        if options.jitter:
            image = jitter(jax.random.fold_in(trivial_key, 1), image, options.jitter)
        if options.colour:
            image = recolour(jax.random.fold_in(trivial_key, 2), image, options.colour)
        if options.rotation:
            image = rotate(rotation_key, image, options.rotation)
        if options.shift:
            image = shift(image, options.shift, shift_by)
        if options.flip:
            image = jnp.where(flip_by < 0.5, jnp.flip(image, int(rank == 2)), image)
        if options.min_crop_area < 1:
            image = resized_crop(image, options.min_crop_area, crop_by)
        corner, extent = crop_box(rank, options.min_crop_area, crop_by)
        is_cropped = options.min_crop_area < 1
        contrast, brightness = _within(jax.random.fold_in(trivial_key, 1), options.jitter, (2,))
        parameters = {
            "contrast": 1 + contrast,
            "brightness": brightness / 4,
            "angle": _within(rotation_key, options.rotation),
            "shift": -_offset(options.shift, shift_by[:rank]),
            "flip": (flip_by < 0.5) & options.flip,
            "corner": corner if is_cropped else jnp.zeros(rank),
            "extent": extent if is_cropped else jnp.ones(rank),
        }
        image = cutout(image, options.cutout, fill, cutout_by) if options.cutout else image
        return image, parameters

    images = jnp.asarray(batch.images) / 255
    if options.trivial:
        images = trivial_augment_each(trivial_keys, images, options.trivial)
    images, parameters = jax.vmap(one)(images, batch.draws, trivial_keys, rotation_keys)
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
    return images, labels, parameters


def augmented(
    batch: Batch, options: Augmentation, encoded: Callable[[Array], Array], fill: Array
) -> tuple[Array, Array]:
    """Pixels in 0..1, and the `encoded` labels, which are mixed where the pixels are.

    With `overlap`, both have a second axis for the two images.
    """
    images, labels, _ = transformed(batch, options, fill)
    targets, rank, box_keys = encoded(labels), images.ndim - 2, _keys(batch)[2]
    if options.overlap:
        return _paired(images, targets)
    if not options.mixup and not options.cutmix:
        return images, targets
    own, own_pixels = batch.mix, batch.mix.reshape(-1, *[1] * (rank + 1))
    if options.cutmix:
        outside = ~jax.vmap(box, (0, None, 0))(box_keys, images.shape[1:-1], batch.cut)
        own, own_pixels = own * outside.reshape(len(own), -1).mean(1), own_pixels * outside
    return _mixed(images, own_pixels), _mixed(targets, own[:, None])
