"""One image or volume at its own size, one mask, and the file of a predicted mask."""

import contextlib
import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from widecaps_jax import errors
from widecaps_jax.data import decode, image_files, nifti
from widecaps_jax.data.binary import open_file
from widecaps_jax.data.readers import containers
from widecaps_jax.units import times

COLOUR = 2**24  # A mask's colour counts as this plus 0xRRGGBB. A grey is its own level.
SUFFIXES = (".png", ".tif", ".nii.gz", ".npy")  # Of the masks that are written.
_GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)


class Stored(NamedTuple):
    """`values` of a bare array are as it has them. The others' bands are last.

    `geometry` has a GeoTIFF's tags.
    """

    values: np.ndarray
    volume: nifti.Volume | None = None
    is_bare: bool = False
    palette: list[int] | None = None
    geometry: Any = None

    @property
    def spacing(self) -> tuple[float, ...] | None:
        return self.volume.spacing if self.volume else getattr(self.values, "spacing", None)


def name_of(item: decode.Item) -> str:
    return item if isinstance(item, str) else getattr(item, "name", "an array")


@contextlib.contextmanager
def _named(item: decode.Item) -> Iterator[None]:
    try:
        with decode.our_limits():
            yield
    except errors.UserError:
        raise
    except decode.BadImageError as error:
        raise errors.UserError(f"Cannot read {error}.") from error
    except Exception as error:  # Decoders raise many types.
        raise errors.UserError(f"Cannot read {name_of(item)}: {error}.") from error


def _geometry(path: str, head: bytes) -> Any:
    if not head.startswith((b"II", b"MM")):
        return None
    tags = TiffImagePlugin.ImageFileDirectory_v2(head[: 16 if 43 in head[2:4] else 8])
    kept = TiffImagePlugin.ImageFileDirectory_v2()
    with open(path, "rb") as file:  # Pillow reads a tag's value only when it is asked for.
        file.seek(tags.next)
        tags.load(file)
        for tag in set(_GEOTIFF_TAGS) & set(tags):
            kept.tagtype[tag], kept[tag] = tags.tagtype[tag], tags[tag]
    return kept or None


def _joined(item: decode.Channels) -> Stored:
    first, *others = each = list(map(read, item.paths))
    for other, path in zip(others, item.paths[1:], strict=True):
        _check_alignment(first, other, first.values.shape[:-1], (item.paths[0], path))
        if other.values.shape != first.values.shape:
            raise ValueError(f"its channel {path} has another size")
    values = [x.values[..., None] if x.is_bare else x.values for x in each]
    return first._replace(values=np.concatenate(values, -1), is_bare=False)


def read(item: decode.Item) -> Stored:
    with _named(item):
        if isinstance(item, decode.Channels):
            return _joined(item)
        if not isinstance(item, str):
            return Stored(image_files.values_of(decode.open_image(item)))
        if item.lower().endswith(nifti.SUFFIXES):
            volume = nifti.read(Path(item).read_bytes())
            return Stored(volume.values, volume)
        with open_file(Path(item)) as file:
            head = file.read(512)
        if not containers.kind_of(head):
            values = image_files.values_of(decode.open_image(item))
            return Stored(values, geometry=_geometry(item, head))
        arrays = containers.entries(Path(item), head)
        arrays = [entry for entry in arrays if not entry.is_vector] or arrays
        if len(arrays) != 1:
            raise ValueError(f"it holds {len(arrays)} arrays, where one is needed")
        return Stored(arrays[0].load(), is_bare=True)


def packed(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    return np.where((red == green) & (red == blue), red, COLOUR + (red << 16 | green << 8 | blue))


def unpacked(values: np.ndarray) -> np.ndarray:
    """Mask values as RGB bytes."""
    colours = np.stack([values >> 16, values >> 8, values], -1)
    return (np.where(values[..., None] < COLOUR, values[..., None], colours) & 255).astype(np.uint8)


def _drawn(item: decode.Item, by_colour: bool) -> Stored | None:
    """A palette's indices; or the colours of a picture in which what is transparent is 0."""
    if not isinstance(item, str | decode.Stored):
        return None
    with (
        contextlib.suppress(OSError, ValueError),
        decode.our_limits(),
        # Given a path, Pillow before 13.1 scrambles a TIFF whose tag turns it by a quarter.
        open(item, "rb") if isinstance(item, str) else io.BytesIO(item.content) as file,
        Image.open(file) as image,
    ):
        if image.mode == "P" and not by_colour and image.info.get("transparency", 0) == 0:
            return Stored(np.asarray(ImageOps.exif_transpose(image)), palette=image.getpalette())
        if image.has_transparency_data and not image.mode.startswith("I"):
            colours = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
            values, is_clear = packed(colours[..., :3]), colours[..., 3] < 128
            black = COLOUR if is_clear.any() and values[~is_clear].max(initial=0) == 0 else 0
            return Stored(np.where(is_clear, 0, np.where(values == 0, black, values)))
    return None


def read_mask(item: decode.Item, by_colour: bool = False) -> Stored:
    """Whole numbers `[*space]`: a palette's indices, unless `by_colour`, or else the values."""
    if drawn := _drawn(item, by_colour):
        return drawn
    stored, path = read(item), name_of(item)
    stored = stored._replace(is_bare=True) if isinstance(item, np.ndarray) else stored
    values = np.asarray(stored.values)
    if values.shape[-1] == 3 and values.ndim == 3 and not stored.is_bare:
        values = packed(values)
    elif values.shape[-1] == 1:
        values = values[..., 0]
    elif not stored.is_bare:
        raise errors.UserError(
            f"The mask {path} has {values.shape[-1]} bands, where one is needed."
        )
    if values.dtype.kind == "f" and not (np.abs(values - values.round()) < 1e-3).all():
        raise errors.UserError(
            f"The mask {path} has values that are not whole numbers, as after interpolation."
        )
    whole = values.round() if values.dtype.kind == "f" else values
    return stored._replace(values=whole if whole.dtype.kind in "iu" else whole.astype(np.int32))


def beside(image: Stored, mask: Stored, names: tuple[str, str]) -> np.ndarray:
    """The image's values with their bands last, if it lies on the mask."""
    values, grid = image.values, mask.values.shape
    if image.is_bare and values.shape[:-1] != grid:
        values = values[..., None] if values.shape == grid else np.moveaxis(values, 0, -1)
    remedy = "Mend the mask, or leave the pair out with --config.data.exclude."
    if values.shape[:-1] != grid:
        own = image.values.shape if image.is_bare else values.shape[:-1]
        raise errors.UserError(
            f"The image {names[0]} is {times(own)}, and its mask {names[1]} is {times(grid)}. "
            f"{remedy}"
        )
    _check_alignment(image, mask, grid, names)
    return values


def _check_alignment(
    image: Stored, mask: Stored, grid: tuple[int, ...], names: Sequence[str]
) -> None:
    if image.volume and mask.volume:
        corners = np.array([[*corner, 1] for corner in np.diag(grid)] + [[0, 0, 0, 1]]).T
        gap = np.abs((image.volume.affine - mask.volume.affine) @ corners).max()
        if gap > 0.1 * min(image.volume.spacing):
            raise errors.UserError(
                f"{names[0]} and {names[1]} have different affines, so they do not lie on each "
                "other. Mend them, or leave them out with --config.data.exclude."
            )


def for_model(values: np.ndarray, shape: tuple[int, ...], is_bare: bool) -> np.ndarray:
    """With the axes and the channels of `shape`, at its own size. Raises ValueError."""
    if is_bare and values.ndim == len(shape) - 1:
        values = values[..., None]
    elif is_bare and values.shape[0] == shape[-1] != values.shape[-1]:
        values = np.moveaxis(values, 0, -1)
    is_picture = values.ndim == 3 and {values.shape[-1], shape[-1]} == {1, 3}
    if values.ndim != len(shape) or (values.shape[-1] != shape[-1] and not is_picture):
        raise ValueError(
            f"it is {times(values.shape)}, and the model takes {len(shape) - 1} axes of space "
            f"with {shape[-1]} channel(s)"
        )
    return (
        values
        if values.shape[-1] == shape[-1]
        else decode.fit(values, (*values.shape[:2], shape[-1]))
    )


def encoded(mask: np.ndarray, source: Stored, palette: Any) -> tuple[str, bytes]:
    """The extension and the content of a file for these mask values."""
    low, high = int(mask.min()), int(mask.max())
    if mask.ndim == 3:
        mask = mask.astype(np.uint8 if low >= 0 and high < 256 else np.int32)
        return ".nii.gz", nifti.encoded(mask, source.volume and source.volume.original)
    content = io.BytesIO()
    if mask.ndim != 2 or low < 0:
        np.save(content, mask)
        return ".npy", content.getvalue()
    if palette == "colours":
        image = Image.fromarray(unpacked(mask))
        if (mask == COLOUR).any():  # Black that was drawn on nothing.
            image.putalpha(Image.fromarray(mask != 0).convert("L"))
    else:
        image = Image.fromarray(mask.astype(np.uint8 if high < 256 else np.uint16))
    if isinstance(palette, list):
        image.putpalette(palette)
    if source.geometry:
        image.save(content, "tiff", tiffinfo=source.geometry, compression="tiff_adobe_deflate")
        return ".tif", content.getvalue()
    image.save(content, "png")
    return ".png", content.getvalue()


def blocks(grid: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Divides a lone image into about a hundred, with sides of 16 or more."""
    side = max(16, 8 * round((math.prod(grid) / 100) ** (1 / len(grid)) / 8))
    counts = [max(n // side, 1) for n in grid]
    for place in np.ndindex(*counts):
        yield tuple(
            slice(i * n // count, (i + 1) * n // count)
            for i, n, count in zip(place, grid, counts, strict=True)
        )
