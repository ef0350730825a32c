"""The one image decoder, shared by training and prediction."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from widecaps_jax.data import limits

Shape = tuple[int, ...]  # Height, width, channels.
_GREY_MODES = ("1", "L", "LA", "La", "I", "F")
_ORIENTATION = 0x0112


class Stored(NamedTuple):
    """An image file's bytes, from inside a table, with a name for errors."""

    name: str
    content: bytes


Item = str | Stored | np.ndarray  # A path, stored bytes, or pixels.


class BadImageError(ValueError):
    """The message names the image and the cause."""


@contextlib.contextmanager
def our_limits() -> Iterator[None]:
    """Lifts Pillow's pixel limit to ours, and silences its warnings about odd metadata."""
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, limits.PIXELS_PER_IMAGE
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = before


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images to white, so scale them."""
    pixels = np.asarray(image, np.float32)
    if not np.isfinite(pixels).all():
        raise ValueError("it has NaN pixels")
    top = pixels.max()
    scale = 1 / 257 if image.mode.startswith("I;16") or top > 255 else 1
    if image.mode == "F" and top <= 1:
        scale = 255
    return Image.fromarray((pixels * scale).round().clip(0, 255).astype(np.uint8))


def _plain(image: Image.Image) -> Image.Image:
    """Upright, 8-bit, with no transparency, in mode L or RGB."""
    if image.width * image.height > limits.PIXELS_PER_IMAGE:
        raise Image.DecompressionBombError
    image.load()
    has_exif = image.format == "TIFF" or "exif" in image.info
    if has_exif and image.getexif().get(_ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        return _eight_bit(image)
    grey = image.mode in _GREY_MODES
    if image.mode == "P":
        palette = np.reshape(image.getpalette() or [], (-1, 3))
        grey = bool((palette == palette[:, :1]).all())
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if grey else "RGB"
    return image if image.mode == mode else image.convert(mode)


def open_image(item: Item) -> Image.Image:
    """Decodes an item at its own size, in mode L or RGB."""
    if isinstance(item, np.ndarray):
        return _plain(Image.fromarray(item[..., 0] if item.shape[2:] == (1,) else item))
    name, file = (item.name, io.BytesIO(item.content)) if isinstance(item, Stored) else (item, item)
    try:
        with Image.open(file) as image:
            return _plain(image)
    except Image.DecompressionBombError:
        cause = f"it has more than the limit of {limits.PIXELS_PER_IMAGE:,} pixels"
    except UnidentifiedImageError:
        cause = "it is not an image in a known format"
    except Exception as error:  # Pillow's decoders raise many types.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    raise BadImageError(f"{name}: {cause}")


def fit(image: Image.Image, shape: Shape) -> np.ndarray:
    """The whole image, stretched to `shape`, as uint8."""
    mode = "L" if shape[2] == 1 else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if image.size != (shape[1], shape[0]):
        image = image.resize((shape[1], shape[0]), Image.Resampling.BICUBIC)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(shape)


def on_canvas(images: Any, side: int) -> Any:
    """`[N, H, W, C]` images, in NumPy or JAX, centred on black squares."""
    margins = [((side - n) // 2, (side - n + 1) // 2) for n in images.shape[1:3]]
    library = images.__array_namespace__() if hasattr(images, "__array_namespace__") else np
    return library.pad(images, [(0, 0), *margins, (0, 0)])


class Decoded(NamedTuple):
    """The readable images of a chunk; the others' errors, by position; whether any had colour."""

    pixels: np.ndarray
    failures: dict[int, str]
    colour: bool


def decode_chunk(items: list[Item], shape: Shape) -> Decoded:
    pixels, failures, colour = np.empty((len(items), *shape), np.uint8), {}, False
    with our_limits():
        for i, item in enumerate(items):
            try:
                image = open_image(item)
            except BadImageError as error:
                failures[i] = str(error)
            else:
                colour |= image.mode == "RGB"
                pixels[i - len(failures)] = fit(image, shape)
    return Decoded(pixels[: len(items) - len(failures)], failures, colour)
