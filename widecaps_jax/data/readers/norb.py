"""smallNORB's binary matrices. Of each stereo pair, the first image is used."""

import math
import struct
from pathlib import Path

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import axes
from widecaps_jax.data.binary import open_file, read_promised
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import base
from widecaps_jax.data.source import Source

NAME = "smallNORB"
NEEDS_SIBLINGS = True
OPTIONS = ("norb_viewpoints",)
_TYPES: dict[bytes, np.dtype] = {
    b"\x55\x4c\x3d\x1e": np.dtype("u1"),
    b"\x54\x4c\x3d\x1e": np.dtype("<i4"),
}
_KINDS = {4: "-dat", 1: "-cat", 2: "-info"}  # By the number of dimensions.
_CLASSES = ["animal", "human", "airplane", "truck", "car"]
# The column of -info, and its values that training sees.
_FAMILIAR = {"azimuth": (2, (0, 2, 4, 30, 32, 34)), "elevation": (1, (0, 1, 2))}


def matches(path: Path, head: bytes) -> bool:
    return head[:4] in _TYPES


def in_protocol(viewpoints: str, info: np.ndarray, split: str | None) -> np.ndarray:
    """Marks the familiar viewpoints for training, and the others for testing.

    `info` is the azimuth (0, 2, … 34) or the elevation (0 to 8) of each image.
    """
    return np.isin(info, _FAMILIAR[viewpoints][1]) != (split == "test")


def _read_array(path: Path) -> np.ndarray:
    with open_file(path) as file:
        header = file.read(8).ljust(8, b"\0")
        dtype, rank = _TYPES[header[:4]], int.from_bytes(header[4:], "little")
        stored = 4 if rank == 4 else 3  # There are always at least three sizes.
        shape = struct.unpack(f"<{stored}I", file.read(4 * stored).ljust(4 * stored, b"\0"))[:rank]
        if rank not in _KINDS or 0 in shape:
            raise errors.UserError(f"{path} is damaged: its header gives {rank} sizes, {shape}.")
        content = read_promised(file, math.prod(shape) * dtype.itemsize, path)
    return np.frombuffer(content, dtype).reshape(shape)


def read(source: Source, paths: list[Path], options: ReadOptions) -> base.Reading:
    needed = ["-dat", "-cat", "-info"] if options.norb_viewpoints else ["-dat", "-cat"]
    arrays = {path: _read_array(path) for path in paths}
    reading = base.Reading(NAME, notes=["Of each stereo pair, the first image is used."])
    sets = base.file_sets(source, arrays, _KINDS, needed)
    for split, (path, (pairs, labels, *info)) in sets.items():
        images = axes.arranged(pairs[:, 0], path, "NHW")
        part = base.Part(split, images, labels.astype(int), path)
        if options.norb_viewpoints:
            if info[0].shape != (len(labels), 4):
                raise errors.UserError(
                    f"The -info file beside {path} has the shape {info[0].shape}."
                )
            column = _FAMILIAR[options.norb_viewpoints][0]
            rows = in_protocol(options.norb_viewpoints, info[0][:, column], split)
            part = base.Part(split, images[rows], part.labels[rows], path)
        reading.parts.append(part)
    if all(
        0 <= label < len(_CLASSES) for part in reading.parts for label in np.unique(part.labels)
    ):
        reading.class_names = _CLASSES
    return reading
