"""IDX, the format of MNIST and Fashion-MNIST."""

import math
import struct
from pathlib import Path

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data.binary import open_file, read_promised
from widecaps_jax.data.listing import Listing, Part
from widecaps_jax.data.options import NONE, ReadOptions
from widecaps_jax.data.readers import families
from widecaps_jax.data.source import Source

NAME = "IDX"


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


def read(source: Source, paths: list[Path], options: ReadOptions) -> Listing:
    families.refuse_several_whole(source, paths, options)
    arrays = {path: _read_array(path) for path in paths}
    needed = ["images"] if options.target == NONE else ["images", "labels"]
    sets = families.arrays_by_split(source, arrays, {1: "labels", 3: "images", 4: "images"}, needed)
    parts = [
        Part(str(path), source.names[path], dict(zip(needed, own, strict=True)))
        for path, own in sets.items()
    ]
    return Listing(NAME, parts, {"input": "images", "rank": 2}, is_benchmark=True)
