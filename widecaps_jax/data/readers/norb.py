"""smallNORB's binary matrices."""

import math
import struct
from pathlib import Path

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import naming
from widecaps_jax.data.binary import open_file, read_promised
from widecaps_jax.data.listing import Listing, Part
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import families
from widecaps_jax.data.source import Source

NAME = "smallNORB"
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


def read(source: Source, paths: list[Path], options: ReadOptions) -> Listing:
    """An image is the first camera's, or both cameras' as two channels."""
    families.refuse_several_whole(source, paths, options)
    viewpoints, arrays = options.norb_viewpoints, {path: _read_array(path) for path in paths}
    needed = ["-dat", "-cat", "-info"] if viewpoints else ["-dat", "-cat"]
    defined = {"input": "image", "axes": "NCHW", "options": ["norb_viewpoints"]}
    listing = Listing(NAME, [], defined, is_benchmark=True)
    splits = families.arrays_by_split(source, arrays, _KINDS, needed)
    for path, (pairs, labels, *info) in splits.items():
        columns = {"image": pairs if options.norb_stereo else pairs[:, :1], "label": labels}
        listing.parts.append(part := Part(str(path), source.names[path], columns))
        if viewpoints:
            if info[0].shape != (len(labels), 4):
                raise errors.UserError(
                    f"The -info file beside {path} has the shape {info[0].shape}."
                )
            angles = info[0][:, _FAMILIAR[viewpoints][0]]
            rows = in_protocol(viewpoints, angles, naming.split_on(part.place))
            part.columns = {title: column[rows] for title, column in columns.items()}
    if all(np.isin(part.columns["label"], range(len(_CLASSES))).all() for part in listing.parts):
        listing.class_names["label"] = _CLASSES
    return listing
