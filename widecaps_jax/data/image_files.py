"""Opens one image file, of any format, with its values as they are stored."""

import io
import posixpath
import re
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from widecaps_jax.data import axes as layouts
from widecaps_jax.data import dicom, extras, limits, nifti, recordings
from widecaps_jax.data.scale import Pixels

# 8-bit pictures stay with Pillow, in mode L or RGB. All others are `[*space, bands]`, of any type.
Picture = Image.Image | np.ndarray
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".jp2"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".avif", *dicom.SUFFIXES, *nifti.SUFFIXES),
    ".wav",
)
PHOTOS = (".jpg", ".jpeg")
OTHER_VOLUMES = (".nrrd", ".mha", ".mhd", ".mgz")
AS_NIFTI = "Save volumes as NIfTI files or as NumPy arrays"
_TIFF, _HEIC = rb"II[*+]\0|MM\0[*+]", rb"....ftyp(hei[cxms]|hev[cx])"
_OTHERS = rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP|BM....\0{4}|....ftypavif|P[1-6]\s+(#|\d+\s+\d)"
_WAV = rb"(RIFF|RIFX|RF64)....WAVE"
MAGIC = re.compile(b"|".join([_TIFF, _HEIC, _WAV, dicom.MAGIC, _OTHERS]), re.S)
NPY = b"\x93NUMPY"
_GREY_MODES = ("1", "L", "LA", "La")
_ORIENTATION, _BITS, _SAMPLES, _SAMPLE_FORMAT = 0x0112, 258, 277, 339
_PHOTOMETRIC, _NO_DATA = 262, 42113


def stem(name: str) -> str:
    """A file's path without its extension."""
    return posixpath.splitext(name[:-3] if name[-7:].lower() == ".nii.gz" else name)[0]


def own_stem(name: str) -> str:
    """A file's name without its folders and its extension."""
    return stem(name.rpartition("/")[2])


def values_of(picture: Picture) -> np.ndarray:
    return picture if isinstance(picture, np.ndarray) else np.atleast_3d(np.asarray(picture))


def _check_size(height: int, width: int) -> None:
    if height * width > limits.PIXELS_PER_IMAGE:
        raise Image.DecompressionBombError


def plain(image: Image.Image) -> Picture:
    """Upright, with no transparency."""
    _check_size(*image.size)
    image.load()
    has_exif = image.format == "TIFF" or "exif" in image.info
    if has_exif and image.getexif().get(_ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image)[..., None]
    grey = image.mode in _GREY_MODES
    if image.mode == "P":
        palette = np.reshape(image.getpalette() or [], (-1, 3))
        grey = bool((palette == palette[:, :1]).all())
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if grey else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _over_white(values: np.ndarray) -> np.ndarray:
    """For unsigned values whose last band is alpha."""
    white = np.iinfo(values.dtype).max
    alpha = values[..., -1:] / np.float32(white)
    return np.rint(values[..., :-1] * alpha + white * (1 - alpha)).astype(values.dtype)


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """By the eight orientations of EXIF and TIFF."""
    values = values.swapaxes(0, 1) if orientation > 4 else values
    down, across = (-1 if orientation in flips else 1 for flips in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return values[::down, ::across]


def _tiff(file: IO[bytes], name: str) -> np.ndarray:
    with extras.library("tifffile", name).TiffFile(file) as tiff:
        series, page = tiff.series[0], tiff.pages[0]
        _check_size(page.imagelength, page.imagewidth)
        shape, axes = series.shape, series.axes
        alike = sum(other.shape == shape for other in tiff.series)
        # An array that was saved as it is names no axes. Its bands are last, if they are few.
        bands_last = axes == "QYX" and shape[2] < min(shape[:2])
        if alike > 1 or len(shape) > 3 or not (bands_last or set(axes) <= set("YXSC")):
            size = "×".join(map(str, (alike, *shape) if alike > 1 else shape))
            raise ValueError(f"it is a volume, or a stack of pages, of {size}. {AS_NIFTI}")
        values, look, tag = series.asarray(), page.photometric.name, page.tags.valueof
        values = np.moveaxis(values, 0, -1) if axes[0] in "SC" else np.atleast_3d(values)
        if look == "PALETTE":
            values = page.colormap.T[values[..., 0]]
        elif look == "MINISWHITE" and values.dtype.kind == "u":
            values = values.dtype.type(2**page.bitspersample - 1) - values
        elif look == "MINISWHITE":
            values = 1 - values if values.dtype.kind == "f" else ~values
        pixels = _upright(values, tag(_ORIENTATION, 1)).view(Pixels)
        pixels.missing = None if tag(_NO_DATA) is None else float(tag(_NO_DATA))
    return pixels


def _is_ordinary_tiff(file: IO[bytes]) -> bool:
    """Whether Pillow keeps all of it. Of the others it drops bits, bands or tags."""
    try:
        with Image.open(file) as image:
            tags: Any = getattr(image, "tag_v2", {})
            bands, bits = tags.get(_SAMPLES, 1), max(tags.get(_BITS, (1,)))
            whole = bands == len(image.getbands()) and image.mode != "RGBX"
            unsigned = tags.get(_SAMPLE_FORMAT, (1,))[0] == 1
            is_plain = tags.get(_PHOTOMETRIC) == 1 and not tags.keys() & {_ORIENTATION, _NO_DATA}
            is_plain = is_plain and bands == 1 and (bits, unsigned) != (32, True)
            kept = unsigned if bits <= 8 else is_plain
            return whole and kept and not getattr(image, "is_animated", False)
    except UnidentifiedImageError:
        return False
    finally:
        file.seek(0)


def _deep_png(content: bytes) -> np.ndarray:
    """Pillow keeps each value's first byte. Told that the order is reversed, it keeps the other."""

    def decoded(mode: str) -> np.ndarray:
        with Image.open(io.BytesIO(content)) as image:
            _check_size(*image.size)
            image.tile = [tile._replace(args=mode) for tile in image.tile]
            values = np.asarray(image, np.uint16)
            return _upright(values, image.getexif().get(_ORIENTATION, 1))

    if content[25] == 4:  # Grey and alpha: their four bytes fit in one pixel of RGBA.
        both = decoded("RGBA")
        return _over_white(both[..., ::2] << 8 | both[..., 1::2])
    mode = "RGB" if content[25] == 2 else "RGBA"
    values = decoded(f"{mode};16B") << 8 | decoded(f"{mode};16L")
    return values if mode == "RGB" else _over_white(values)


def read(file: IO[bytes], name: str, axes: str | None = None, rank: int | None = None) -> Picture:
    """`axes` and `rank` are for a file that is a bare array."""
    head = file.read(132)
    file.seek(0)
    if head.startswith(NPY):
        return layouts.of_one(np.load(file), name, axes, rank)
    if re.match(_WAV, head, re.S):
        return recordings.read_wav(file)
    if name.lower().endswith(nifti.SUFFIXES):
        return nifti.read(file.read()).values
    is_bare_dicom = name.lower().endswith(dicom.SUFFIXES) and head[:2] in (b"\2\0", b"\x08\0")
    if is_bare_dicom or re.match(dicom.MAGIC, head, re.S):
        return dicom.read(file, name)
    if re.match(_TIFF, head) and not _is_ordinary_tiff(file):
        return _tiff(file, name)
    if head.startswith(b"\x89PNG") and head[24] == 16 and head[25] in (2, 4, 6):
        return _deep_png(file.read())
    if re.match(_HEIC, head, re.S) or (head[4:12] == b"ftypmif1" and b"avif" not in head):
        extras.library("pillow_heif", name).register_heif_opener()
    with Image.open(file) as image:
        picture = plain(image)
        if image.mode == "I" and getattr(image, "tag_v2", {}).get(_BITS, (16,)) == (16,):
            # Pillow has widened it.
            return np.asarray(picture, "i2" if image.format == "TIFF" else "u2")
        return picture
