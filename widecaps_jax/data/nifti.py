"""NIfTI volumes, turned to one orientation as they are read, and back as they are written."""

import gzip
from typing import Any, NamedTuple

import numpy as np

SUFFIXES = (".nii", ".nii.gz")


class Volume(NamedTuple):
    """`values` are `[*space, bands]`, with the axes nearest to right, anterior and superior.

    `affine` and `spacing` go with those axes, and `original` is nibabel's image of the file.
    """

    values: np.ndarray
    affine: np.ndarray
    spacing: tuple[float, ...]
    original: Any


def read(content: bytes) -> Volume:
    import nibabel  # Slow to import.

    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    kind = nibabel.Nifti2Image if content[4:7] == b"n+2" else nibabel.Nifti1Image
    image = kind.from_bytes(content)
    values = np.asanyarray(image.dataobj)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"its values are of type {values.dtype}, not numbers")
    values = np.atleast_3d(values.astype(values.dtype.newbyteorder("="), copy=False))
    turn = nibabel.io_orientation(image.affine)
    affine = image.affine @ nibabel.orientations.inv_ornt_aff(turn, values.shape[:3])
    values = nibabel.apply_orientation(values.reshape(*values.shape[:3], -1), turn)
    return Volume(values, affine, tuple(nibabel.affines.voxel_sizes(affine).tolist()), image)


def encoded(mask: np.ndarray, original: Any | None) -> bytes:
    """A `.nii.gz` file that lies exactly on `original`, from a mask as `read` turns it."""
    import nibabel

    if original is None:
        return gzip.compress(nibabel.Nifti1Image(mask, np.eye(4)).to_bytes(), mtime=0)
    ours = nibabel.orientations.axcodes2ornt("RAS")
    back = nibabel.orientations.ornt_transform(ours, nibabel.io_orientation(original.affine))
    mask = nibabel.apply_orientation(mask, back).reshape(original.shape[:3])
    image = type(original)(mask, original.affine, original.header, dtype=mask.dtype)
    image.header["cal_min"] = image.header["cal_max"] = 0  # The scan's display range.
    return gzip.compress(image.to_bytes(), mtime=0)
