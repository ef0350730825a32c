"""IDX, the format of MNIST and Fashion-MNIST."""

import collections
import math
import struct
from pathlib import Path

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data.readers import base
from widecaps_jax.data.source import Source, open_file, read_promised

NAME = "IDX"
NEEDS_SIBLINGS = True


def matches(head: bytes) -> bool:
    return head[:4] in (b"\0\0\x08\x01", b"\0\0\x08\x03", b"\0\0\x08\x04")


def read_array(path: Path) -> np.ndarray:
    with open_file(path) as file:
        rank = file.read(4)[3]
        shape = struct.unpack(f">{rank}I", file.read(4 * rank).ljust(4 * rank, b"\0"))
        if 0 in shape:
            raise errors.UserError(
                f"{path} is empty or damaged: its header gives the shape {shape}."
            )
        return np.frombuffer(read_promised(file, math.prod(shape), path), np.uint8).reshape(shape)


def read(source: Source, paths: list[Path], options: base.ReadOptions) -> base.Found:
    found: dict[str | None, dict[str, dict[Path, np.ndarray]]] = collections.defaultdict(
        lambda: {"images": {}, "labels": {}}
    )
    for path in paths:
        array = read_array(path)
        found[source.split_of(path)]["labels" if array.ndim == 1 else "images"][path] = array
    parts = []
    for split, kinds in found.items():
        for kind, other in (("images", "labels"), ("labels", "images")):
            if not kinds[kind]:
                raise errors.UserError(
                    f"{next(iter(kinds[other]))} has no file of {kind} beside it."
                )
        (path, images), (label_path, labels) = map(base.only_version, kinds.values())
        origin = f"{path} with {label_path.name}"
        parts.append(base.Part(split, base.as_images(images, path), labels.astype(int), origin))
    return base.Found(parts)
