"""IDX, the format of MNIST and Fashion-MNIST."""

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

NAME = "IDX"
NEEDS_SIBLINGS = True
OPTIONS = ()


def matches(path: Path, head: bytes) -> bool:
    return head[:4] in (b"\0\0\x08\x01", b"\0\0\x08\x03", b"\0\0\x08\x04")


def _read_array(path: Path) -> np.ndarray:
    with open_file(path) as file:
        rank = file.read(4)[3]
        shape = struct.unpack(f">{rank}I", file.read(4 * rank).ljust(4 * rank, b"\0"))
        if 0 in shape:
            raise errors.UserError(
                f"{path} is empty or damaged: its header gives the shape {shape}."
            )
        return np.frombuffer(read_promised(file, math.prod(shape), path), np.uint8).reshape(shape)


def read(source: Source, paths: list[Path], options: ReadOptions) -> base.Reading:
    arrays = {path: _read_array(path) for path in paths}
    sets = base.file_sets(
        source, arrays, {1: "labels", 3: "images", 4: "images"}, ["images", "labels"]
    )
    return base.Reading(
        NAME,
        [
            base.Part(split, axes.arranged(images, path, rank=2), labels.astype(int), path)
            for split, (path, (images, labels)) in sets.items()
        ],
    )
