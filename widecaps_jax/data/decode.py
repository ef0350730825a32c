"""The one image decoder, shared by training and prediction."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from widecaps_jax import errors, text
from widecaps_jax.data import image_files, limits
from widecaps_jax.data.image_files import Picture
from widecaps_jax.data.scale import Scale

Size = int | Sequence[int] | None
Shape = tuple[int, ...]  # The sides, and then the channels.
_EIGHT_BIT = Scale()
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Stored(NamedTuple):
    """An image file's bytes, from inside a table, with a name for errors."""

    name: str
    content: bytes


class Deferred(NamedTuple):
    """Pixels that `load` gives, in any process."""

    name: str
    load: Callable[[], np.ndarray]


class Channels(NamedTuple):
    """A scan with a file for each channel."""

    name: str
    paths: tuple[str, ...]


Item = str | Stored | Deferred | Channels | np.ndarray  # A text is a path.


class BadImageError(ValueError):
    """The message names the image and the cause."""


@contextlib.contextmanager
def our_limits() -> Iterator[None]:
    """Lifts Pillow's pixel limit to ours, and silences its warnings about odd metadata."""
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, limits.PIXELS_PER_IMAGE
    tiff_log = logging.getLogger("PIL.TiffImagePlugin")  # It logs what it then raises.
    was_disabled, tiff_log.disabled = tiff_log.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS, tiff_log.disabled = before, was_disabled


def bad(item: Item, error: Exception) -> BadImageError:
    if isinstance(error, BadImageError):
        return error
    if isinstance(error, Image.DecompressionBombError):
        cause = f"it has more than the limit of {limits.PIXELS_PER_IMAGE:,} pixels"
    elif isinstance(error, UnidentifiedImageError):
        cause = "it is not an image in a known format"
    else:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    name = item if isinstance(item, str) else getattr(item, "name", "An array")
    return BadImageError(text.one_line(f"{name}: {' '.join(cause.split())}"))


def open_image(item: Item, axes: str | None = None, rank: int | None = None) -> Picture:
    """Decodes an item at its own size, with its own values."""
    if isinstance(item, np.ndarray):
        return item
    try:
        if isinstance(item, Deferred):
            return item.load()
        if isinstance(item, Stored):
            return image_files.read(io.BytesIO(item.content), item.name, axes, rank)
        with open(str(item), "rb") as file:
            return image_files.read(file, str(item), axes, rank)
    except errors.UserError:
        raise
    except Exception as error:  # Decoders raise many types.
        raise bad(item, error) from error


def shape_of(picture: Picture) -> Shape:
    if isinstance(picture, np.ndarray):
        return picture.shape
    return (picture.height, picture.width, len(picture.getbands()))


def on_white(scaled: np.ndarray) -> np.ndarray:
    """Takes the fourth band as alpha."""
    alpha = scaled[..., 3:] / np.float32(255)
    colour = scaled[..., :3] * alpha + 255 * (1 - alpha)
    return colour.round().astype(np.uint8) if scaled.dtype == np.uint8 else colour


def _with_bands(scaled: np.ndarray, bands: int) -> np.ndarray:
    """Grey and colour convert to each other. Only where they are wanted is a fourth band alpha."""
    if scaled.shape[2] == 4 and bands in (1, 3):
        return on_white(scaled)
    if scaled.shape[2] != bands and {scaled.shape[2], bands} != {1, 3}:
        raise ValueError(f"it has {scaled.shape[2]} band(s), where {bands} are needed")
    return scaled


def _stretched(image: Image.Image, shape: Shape) -> Image.Image:
    size = (shape[1], shape[0])
    return image if image.size == size else image.resize(size, Image.Resampling.BICUBIC)


def _resampled(scaled: np.ndarray, shape: Shape) -> np.ndarray:
    """For signals and volumes. What shrinks is smoothed first."""
    if scaled.shape == shape:
        return scaled
    if (scaled.ndim, scaled.shape[-1]) != (len(shape), shape[-1]):
        found, needed = ("×".join(map(str, sides)) for sides in (scaled.shape, shape))
        raise ValueError(f"it is {found}, which cannot be resized to {needed}")
    from scipy import ndimage

    factors = np.divide(shape, scaled.shape)
    smooth = ndimage.gaussian_filter(scaled.astype(np.float32), ((1 / factors - 1) / 2).clip(0))
    resized = ndimage.zoom(smooth, factors, order=1, mode="nearest", grid_mode=True)
    return resized.round().astype(np.uint8) if scaled.dtype == np.uint8 else resized


def fit(picture: Picture, shape: Shape) -> np.ndarray:
    """The whole of a scaled picture, stretched to `shape`. Floats are not rounded."""
    if len(shape) != 3 or len(shape_of(picture)) != 3:
        return _resampled(image_files.values_of(picture), shape)
    if isinstance(picture, np.ndarray):
        scaled = _with_bands(picture, shape[2])
        if scaled.shape == shape:
            return scaled
        if scaled.dtype != np.uint8 or shape[2] not in (1, 3):
            if scaled.shape[2] != shape[2]:
                scaled = (scaled @ _LUMA)[..., None] if shape[2] == 1 else scaled.repeat(3, -1)
            bands = [_stretched(Image.fromarray(b), shape) for b in np.moveaxis(scaled, -1, 0)]
            return np.stack([np.asarray(band) for band in bands], -1).clip(0, 255)
        picture = Image.fromarray(scaled[..., 0] if scaled.shape[2] == 1 else scaled)
    if shape[2] not in (1, 3):
        return fit(np.atleast_3d(np.asarray(picture)), shape)
    mode = "L" if shape[2] == 1 else "RGB"
    picture = _stretched(picture if picture.mode == mode else picture.convert(mode), shape)
    return np.frombuffer(picture.tobytes(), np.uint8).reshape(shape)


def checked_size(size: Size) -> tuple[int, ...] | None:
    """One side for all axes, or one for each."""
    if size is None or (np.ndim(size) == 0 and not size):
        return None
    sides = np.ravel(size)
    if len(sides) not in (1, 2, 3) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise errors.UserError(
            f"data.image_size must be a side, or a height and a width such as 64,128, not {size!r}."
        )
    return tuple(sides.tolist())


def sides_for(size: Sequence[int], rank: int) -> tuple[int, ...]:
    if len(size) not in (1, rank):
        raise errors.UserError(
            f"The size {tuple(size)} does not fit data with {rank} axes of space."
        )
    return tuple(size) * (rank // len(size))


def on_canvas(images: Any, side: int) -> Any:
    """`[N, H, W, C]` images, in NumPy or JAX, centred on black squares."""
    margins = [((side - n) // 2, (side - n + 1) // 2) for n in images.shape[1:3]]
    library = images.__array_namespace__() if hasattr(images, "__array_namespace__") else np
    return library.pad(images, [(0, 0), *margins, (0, 0)])


class Chunk(NamedTuple):
    """The readable images of a chunk; the others' errors, by position; the most bands of any."""

    pixels: np.ndarray
    failures: dict[int, str]
    bands: int


def decode_chunk(
    items: list[Item], shape: Shape, scale: Scale = _EIGHT_BIT, axes: str | None = None
) -> Chunk:
    pixels, bands = np.empty((len(items), *shape), scale.dtype), 1
    failures: dict[int, str] = {}
    with our_limits():
        for i, item in enumerate(items):
            try:
                picture = open_image(item, axes, len(shape) - 1)
                if isinstance(picture, np.ndarray) or not scale.keeps_bytes:
                    picture = scale.stored(image_files.values_of(picture))
                pixels[i - len(failures)] = fit(picture, shape)
                bands = max(bands, shape_of(picture)[-1])
            except errors.UserError:
                raise
            except ValueError as error:
                failures[i] = str(bad(item, error))
    return Chunk(pixels[: len(items) - len(failures)], failures, bands)
