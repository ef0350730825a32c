"""NIfTI volumes, turned to one orientation as they are read, and back as they are written."""

import gzip
from typing import Any, NamedTuple

import numpy as np

SUFFIXES = (".nii", ".nii.gz")
_MILLIMETRES = {1: 1000, 3: 0.001}  # In a metre and in a micron, by their codes in the header.
_GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


class Volume(NamedTuple):
    """`values` are `[*space, bands]`, with the axes nearest to right, anterior and superior.

    `affine` and `spacing` go with those axes, in millimetres. `original` is nibabel's image.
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
    unit = _MILLIMETRES.get(int(image.header["xyzt_units"]) & 7, 1)
    affine = np.diag([unit, unit, unit, 1]) @ affine
    spacing = nibabel.affines.voxel_sizes(affine)
    return Volume(values, affine, tuple(spacing.tolist()), image)


def encoded(mask: np.ndarray, original: Any | None) -> bytes:
    """A `.nii.gz` file that lies exactly on `original`, from a mask as `read` turns it."""
    import nibabel

    if original is None:
        return gzip.compress(nibabel.Nifti1Image(mask, np.eye(4)).to_bytes(), mtime=0)
    ours = nibabel.orientations.axcodes2ornt("RAS")
    back = nibabel.orientations.ornt_transform(ours, nibabel.io_orientation(original.affine))
    mask = nibabel.apply_orientation(mask, back).reshape(original.shape[:3])
    image = type(original)(mask, None)
    for field in _GEOMETRY:  # Its other fields may name the patient.
        image.header[field] = original.header[field]
    return gzip.compress(image.to_bytes(), mtime=0)
