"""Hashes that know an example by its content, under any name.

Each example has two, of 64 bits: one of its bytes as they are stored, which no size or window
changes, and one of its pixels as they were decoded, which no file format changes.
"""

import hashlib
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

STORED, DECODED = 0, 1
_CHUNK_VALUES = 2**22


def of_bytes(contents: Iterable[Any]) -> np.ndarray:
    joined = b"".join(hashlib.sha256(content).digest()[:8] for content in contents)
    return np.frombuffer(joined, "<u8")


def of_images(images: Any) -> np.ndarray:
    rows = _CHUNK_VALUES // math.prod(images.shape[1:]) + 1
    chunks = (np.ascontiguousarray(images[i : i + rows]) for i in range(0, len(images), rows))
    return of_bytes(image for chunk in chunks for image in chunk)


def shared(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each example of `hashes`, whether it is one of `others`. Both are `[examples, 2]`."""
    known = set(others.ravel().tolist())
    return np.array([a in known or b in known for a, b in hashes.tolist()], bool)


def of_turns(images: Any) -> np.ndarray:
    """A number for each image that its mirror images and quarter turns have too.

    It is a sum of the scaled values, with random weights that those changes leave as they are.
    """
    if images.dtype == object:  # A quarter turn of one that is not square has another shape.
        each = (np.asarray(scan.scaled) for scan in images[:])
        upright = (x.swapaxes(0, 1) if x.ndim > 2 and len(x) > x.shape[1] else x for x in each)
        return np.concatenate([of_turns(x[None]) for x in upright])
    weights = np.random.default_rng(0).integers(2**24, size=images.shape[1:]).astype(float)
    for axis in range(weights.ndim - 1):
        weights += np.flip(weights, axis)
    if weights.ndim > 2 and weights.shape[0] == weights.shape[1]:
        weights += weights.swapaxes(0, 1)
    rows = _CHUNK_VALUES // weights.size + 1
    chunks = (np.rint(images[i : i + rows], dtype=float) for i in range(0, len(images), rows))
    return np.concatenate([x.reshape(len(x), -1) @ weights.ravel() for x in chunks])
