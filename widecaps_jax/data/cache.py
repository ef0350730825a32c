"""Decodes images once, in parallel, into a memory-mapped file."""

import contextlib
import hashlib
import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
from tqdm import tqdm

from widecaps_jax import errors, files
from widecaps_jax.data import decode
from widecaps_jax.data.readers.base import Encoded

_VERSION = 1  # Raise it when the decoder's output changes.
_LARGEST_KEPT_SIDE, _REDUCED_SIDE = 256, 224
_PROBES = 200
_PARALLEL_FROM_PIXELS = 2**23


class Wanted(NamedTuple):
    """The size and channels to decode to. None leaves it to the images."""

    size: tuple[int, ...] | None = None
    channels: int | None = None


class Cached(NamedTuple):
    """The readable images of all parts, end to end, and the others' errors by position."""

    images: np.ndarray
    failures: dict[int, str]


def _probe(parts: Sequence[Encoded], wanted: Wanted) -> tuple[decode.Shape, int]:
    """The shape to decode to, and the pixels of a typical image, from a sample."""
    count = sum(part.count for part in parts)
    found = []
    with decode.our_limits():
        for item in itertools.islice(_items(parts), 0, None, math.ceil(count / _PROBES)):
            with contextlib.suppress(decode.BadImageError):
                image = decode.open_image(item)
                found.append((image.height, image.width, len(image.getbands())))
            if sum(h * w for h, w, _ in found) > 2**27:
                break  # Large photographs: a few tell enough.
    shapes = np.array(found or [(1, 1, 1)])
    typical = np.sort(shapes[:, :2], axis=0)[len(shapes) // 2]
    scale = _REDUCED_SIDE / typical.max() if typical.max() > _LARGEST_KEPT_SIDE else 1
    size = wanted.size or tuple(max(1, round(side * scale)) for side in typical.tolist())
    return (*size, wanted.channels or int(shapes[:, 2].max())), int(typical.prod())


def _items(parts: Sequence[Encoded]) -> Iterator[decode.Item]:
    return itertools.chain.from_iterable(part.items() for part in parts)


def _decode_all(
    items: Iterable[decode.Item], shape: decode.Shape, chunk: int, parallel: bool
) -> Iterator[decode.Decoded]:
    """Decodes chunks in order, a few ahead, in worker processes if `parallel`."""
    remaining = iter(items)
    chunks = iter(lambda: list(itertools.islice(remaining, chunk)), [])
    if not parallel:
        return (decode.decode_chunk(items, shape) for items in chunks)
    import joblib

    pool = joblib.Parallel(-1, return_as="generator", batch_size=1, max_nbytes=None)
    return pool(joblib.delayed(decode.decode_chunk)(items, shape) for items in chunks)


def _write(parts: Sequence[Encoded], wanted: Wanted, path: Path) -> dict[str, object]:
    count = sum(part.count for part in parts)
    shape, typical = _probe(parts, wanted)
    cost = max(typical, shape[0] * shape[1], 1024)
    chunk, parallel = min(max(2**20 // cost, 4), 512), count * cost > _PARALLEL_FROM_PIXELS
    failures: dict[int, str] = {}
    done, colour = 0, False
    bar = tqdm(total=count, desc="Decoding", unit=" images", disable=None, leave=False, delay=0.5)
    with files.atomic_path(path) as scratch, scratch.open("wb") as file, bar:
        for decoded in _decode_all(_items(parts), shape, chunk, parallel):
            file.write(decoded.pixels.data)
            failures.update({done + i: error for i, error in decoded.failures.items()})
            colour |= decoded.colour
            bar.update(size := len(decoded.pixels) + len(decoded.failures))
            done += size
    if colour and shape[2] == 1 and not wanted.channels:  # The sample held only grey images.
        return _write(parts, Wanted(shape[:2], 3), path)
    return {"shape": [count - len(failures), *shape], "failures": failures}


def _open(folder: Path, signature: str) -> Cached | None:
    """None if the cache is missing, stale or damaged."""
    try:
        index = json.loads((folder / "index.json").read_text(encoding="utf-8"))
        pixels, shape = folder / "pixels.u8", tuple(index["shape"])
        if index["signature"] != signature or pixels.stat().st_size != math.prod(shape):
            return None
        images = (
            np.memmap(pixels, np.uint8, "r", shape=shape) if shape[0] else np.empty(shape, "u1")
        )
        return Cached(images, {int(i): error for i, error in index["failures"].items()})
    except (OSError, ValueError, KeyError):
        return None


def decoded(origin: str, parts: Sequence[Encoded], wanted: Wanted) -> Cached:
    """The parts' images. Each origin and size has one entry, rebuilt when the files change."""
    slot = hashlib.sha256(os.fsencode(f"{origin}\0{tuple(wanted)}")).hexdigest()[:24]
    folder = files.cache_folder("images") / slot
    contents = repr([(part.count, part.signature) for part in parts])
    signature = f"{_VERSION}:{hashlib.sha256(contents.encode()).hexdigest()}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / "lock"):
            if (cached := _open(folder, signature)) is None:
                (folder / "index.json").unlink(missing_ok=True)
                for left_over in folder.glob(".*.u8"):
                    left_over.unlink()
                index = {**_write(parts, wanted, folder / "pixels.u8"), "signature": signature}
                files.write_text(folder / "index.json", json.dumps(index))
                cached = _open(folder, signature)
    except OSError as error:
        raise files.cache_error(folder, error) from error
    if cached is None:
        raise errors.UserError(f"{origin} changed while it was being read. Try again.")
    return cached
