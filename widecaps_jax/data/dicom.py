"""DICOM files, in the standard's order of steps: modality table, window, and then inversion."""

import contextlib
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from widecaps_jax.data import extras, limits
from widecaps_jax.data.scale import Pixels

SUFFIXES = (".dcm", ".dicom")
MAGIC = rb".{128}DICM"
_SEQUENCES = ("PixelValueTransformationSequence", "FrameVOILUTSequence", "PixelMeasuresSequence")
_WITH_UNITS = ("CT", "PT")  # Their values mean the same in every file.


def _read(file: IO[bytes] | str, name: str, **options: Any) -> Any:
    pydicom = extras.library("pydicom", name)
    data = pydicom.dcmread(file, force=True, **options)
    if "TransferSyntaxUID" not in data.file_meta:  # As in a file with no preamble.
        syntax = "Implicit" if data.original_encoding[0] else "Explicit"
        data.file_meta.TransferSyntaxUID = getattr(pydicom.uid, f"{syntax}VRLittleEndian")
    return data


def _with_functional_groups(data: Any) -> Any:
    """An enhanced file keeps its rescale and its window in sequences."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in data.get(groups, ())[:1]:
            for name in _SEQUENCES:
                for item in group.get(name, ())[:1]:
                    data.update(item)
    return data


def read(file: IO[bytes], name: str) -> np.ndarray:
    data = _with_functional_groups(_read(file, name))
    pixels = _values(data, extras.library("pydicom", name).pixels)
    found = pixels if isinstance(pixels, Pixels) else pixels.view(Pixels)
    if spacing := data.get("PixelSpacing") or data.get("ImagerPixelSpacing"):
        found.spacing = tuple(map(float, np.resize(spacing, 2)))
    return found


def _values(data: Any, steps: Any) -> np.ndarray:
    if (frames := int(data.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it is a volume of {frames} frames. Save it as NIfTI")
    if data.get("Rows", 0) * data.get("Columns", 0) > limits.PIXELS_PER_IMAGE:
        raise ValueError(f"it has more than the limit of {limits.PIXELS_PER_IMAGE:,} pixels")
    values = data.pixel_array
    if data.PhotometricInterpretation == "PALETTE COLOR":
        return steps.apply_color_lut(values, data)
    if values.ndim == 3 or values.dtype.kind == "f":
        return np.atleast_3d(values)
    least = -(2 ** (data.BitsStored - 1)) if data.PixelRepresentation else 0
    possible = np.arange(least, least + 2 ** min(data.BitsStored, 16))
    rescale = (data.get("RescaleSlope") or 1, data.get("RescaleIntercept") or 0)
    if rescale != (1, 0) or "ModalityLUTSequence" in data:
        values, possible = (steps.apply_modality_lut(x, data) for x in (values, possible))
        values = values.astype(np.float32)
    shown, all_shown = (steps.apply_voi_lut(x, data).astype(float) for x in (values, possible))
    shown = 255 * (shown - all_shown.min()) / (np.ptp(all_shown) or 1)
    if data.PhotometricInterpretation == "MONOCHROME1":  # Its least value is white.
        values, shown = values.dtype.type(possible.min() + possible.max()) - values, 255 - shown
    pixels = values[..., None].view(Pixels)
    pixels.shown = shown[..., None].clip(0, 255).astype(np.float32)
    if data.get("Modality") not in _WITH_UNITS:
        pixels.span = float(np.ravel(data.get("WindowWidth") or np.ptp(possible))[0])
    return pixels


def is_one(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return path.lower().endswith(SUFFIXES) or file.read(132)[128:] == b"DICM"
    return False


def tags(paths: Sequence[str], wanted: str | None) -> dict[str, list[str]]:
    """Each file's `PatientID`, and the tag called `wanted` if there is one, as columns."""
    is_tag = extras.library("pydicom", paths[0]).datadict.tag_for_keyword
    names = [name for name in dict.fromkeys(["PatientID", wanted]) if name and is_tag(name)]
    found = {name: [""] * len(paths) for name in names}
    for row, path in enumerate(paths):
        with contextlib.suppress(Exception):  # Decoding will say what is wrong with the file.
            data = _read(path, path, stop_before_pixels=True, specific_tags=names)
            for name in names:
                found[name][row] = str(data.get(name) or "").strip()
    return {name: cells for name, cells in found.items() if any(cells)}
