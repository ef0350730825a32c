"""Decodes images once, in parallel, into a memory-mapped file."""

import contextlib
import functools
import hashlib
import itertools
import json
import math
import os
import statistics
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
from tqdm import tqdm

from widecaps_jax import errors, files
from widecaps_jax.data import decode, hashes, image_files, scale
from widecaps_jax.data.dataset import Stock
from widecaps_jax.data.listing import Encoded, items_of

_VERSION = 5  # Raise it when the decoder's output changes.
_LARGEST_KEPT_AND_REDUCED_SIDE = {2: (256, 224), 3: (64, 64)}  # By rank.
_PROBES = 200
_PARALLEL_FROM_PIXELS = 2**23
_Decoder = Callable[[list[decode.Item]], decode.Chunk]
_Hashed = tuple[decode.Chunk, np.ndarray]  # With the hashes of its readable images.


class Wanted(NamedTuple):
    """The size, channels and scale to decode to. None leaves it to the images."""

    size: tuple[int, ...] | None = None
    channels: int | None = None
    window: scale.Window | None = None
    known: scale.Scale | None = None  # A trained model's.
    axes: str | None = None
    rank: int | None = None
    longest: int | None = None  # Large images are reduced to no less than this.
    rate: int | None = None  # That a trained model's recordings were sampled at.
    coding: Any = None  # Of a trained model's masks.
    others: tuple[tuple[int, ...], ...] = ()  # Further shapes that a trained model takes.

    def decided(self, training: Iterable[np.ndarray]) -> tuple[scale.Scale, tuple[float, float]]:
        """The scale, and the range of these examples' values."""
        found, seen = scale.decide(training, self.known.window if self.known else self.window)
        return self.known or found, seen

    def fitting(self, pieces: Sequence[Any]) -> "Wanted":
        """Arrays keep their shape if the model takes it."""
        held = {getattr(piece, "shape", ())[1:] for piece in pieces}
        shape = next((shape for shape in self.others if held == {shape}), None)
        return self._replace(size=shape[:-1]) if shape else self


class Decoded(NamedTuple):
    """The readable images, scaled, and why the others could not be read, by row."""

    images: Any
    failures: dict[int, str]
    scale: scale.Scale
    stock: Stock
    hashes: np.ndarray | None
    rate: int | None = None


def _pictures(columns: Sequence[Encoded], rows: Iterable[int], wanted: Wanted) -> Iterator[Any]:
    """Those of these images that can be read."""
    chosen = set(rows)
    for row, item in enumerate(itertools.islice(items_of(columns), max(chosen) + 1)):
        if row in chosen:
            with contextlib.suppress(decode.BadImageError):
                yield decode.open_image(item, wanted.axes, wanted.rank)


def _probe(
    columns: Sequence[Encoded], wanted: Wanted, training: np.ndarray
) -> tuple[decode.Shape, int, scale.Scale, Stock]:
    """From a sample: the shape to decode to, a typical image's pixels, the scale and the stock."""
    count = sum(column.size for column in columns)
    found, samples = [], []
    with decode.our_limits():
        for picture in _pictures(columns, range(0, count, math.ceil(count / _PROBES)), wanted):
            found.append(shape := decode.shape_of(picture))
            sample = scale.sampled(image_files.values_of(picture))
            samples.append(sample.reshape(*[1] * (len(shape) - 2), *sample.shape))
            if sum(math.prod(shape[:-1]) for shape in found) > 2**27:
                break  # Large photographs: a few tell enough.
        if not wanted.known and any(sample.dtype != np.uint8 for sample in samples):
            rows = training[:: math.ceil(len(training) / scale.SAMPLE_IMAGES)].tolist()
            samples = map(image_files.values_of, _pictures(columns, rows, wanted))  # type: ignore[assignment]
        decided, seen = wanted.decided(samples)
    rank = wanted.rank or statistics.mode(map(len, found or [(1, 1, 1)])) - 1
    shapes = np.array([shape for shape in found if len(shape) == rank + 1] or [(1,) * (rank + 1)])
    typical = np.sort(shapes[:, :-1], axis=0)[len(shapes) // 2]
    kept, reduced = _LARGEST_KEPT_AND_REDUCED_SIDE.get(rank, (math.inf, 1))
    if wanted.longest and rank == 2:
        kept, reduced = max(kept, wanted.longest), max(reduced, wanted.longest)
    factor = reduced / typical.max() if typical.max() > kept else 1
    size = wanted.size or tuple(max(1, round(side * factor)) for side in typical.tolist())
    shape = (*decode.sides_for(size, rank), wanted.channels or int(shapes[:, -1].max()))
    return shape, int(typical.prod()), decided, Stock.of(shapes.tolist(), seen)


def _in_memory(item: decode.Item) -> tuple[decode.Item, Any]:
    """The item, so that it is read only once, and its content as it is stored."""
    with contextlib.suppress(Exception):  # Decoding will say what is wrong with it.
        if isinstance(item, str):
            with open(item, "rb", buffering=0) as file:
                item = decode.Stored(item, file.read())
        if isinstance(item, decode.Stored):
            return item, item.content
        if isinstance(item, decode.Deferred):
            pixels = item.load()
            return item._replace(load=lambda: pixels), np.ascontiguousarray(pixels)
        return item, np.ascontiguousarray(item)
    return item, b""


def _hashed(items: list[decode.Item], decoder: _Decoder) -> _Hashed:
    loaded, contents = zip(*map(_in_memory, items), strict=True)
    decoded = decoder(list(loaded))
    stored = np.delete(hashes.of_bytes(contents), list(decoded.failures))
    return decoded, np.stack([stored, hashes.of_bytes(decoded.pixels)], 1)


def _decode_all(
    items: Iterable[decode.Item], decoder: _Decoder, chunk: int, parallel: bool
) -> Iterator[_Hashed]:
    """Decodes chunks in order, a few ahead, in worker processes if `parallel`."""
    remaining = iter(items)
    chunks = iter(lambda: list(itertools.islice(remaining, chunk)), [])
    if not parallel:
        return (_hashed(items, decoder) for items in chunks)
    import joblib

    pool = joblib.Parallel(-1, return_as="generator", batch_size=1, max_nbytes=None)
    return pool(joblib.delayed(_hashed)(items, decoder) for items in chunks)


def _write(
    columns: Sequence[Encoded], wanted: Wanted, training: np.ndarray, path: Path
) -> dict[str, object]:
    count = sum(column.size for column in columns)
    shape, typical, decided, stock = _probe(columns, wanted, training)
    cost = max(typical, math.prod(shape[:-1]), 1024)
    decoder = functools.partial(decode.decode_chunk, shape=shape, scale=decided, axes=wanted.axes)
    chunk, parallel = min(max(2**20 // cost, 4), 512), count * cost > _PARALLEL_FROM_PIXELS
    failures: dict[int, str] = {}
    done, bands, crc, found = 0, 1, 0, []
    bar = tqdm(total=count, desc="Decoding", unit=" images", disable=None, leave=False, delay=0.5)
    with files.atomic_path(path) as scratch, scratch.open("wb") as file, bar:
        for decoded, own in _decode_all(items_of(columns), decoder, chunk, parallel):
            found.append(own)
            file.write(decoded.pixels.data)
            crc = zlib.crc32(decoded.pixels.data, crc)
            failures.update({done + i: error for i, error in decoded.failures.items()})
            bands = max(bands, decoded.bands)
            bar.update(size := len(decoded.pixels) + len(decoded.failures))
            done += size
    if bands > shape[-1] and not wanted.channels:  # As when the sample held only grey images.
        return _write(columns, wanted._replace(size=shape[:-1], channels=bands), training, path)
    with files.atomic_path(path.with_name("hashes.u8")) as scratch:
        scratch.write_bytes(content := np.concatenate(found).tobytes())
    shape, crc = (count - len(failures), *shape), zlib.crc32(content, crc)
    return {"shape": shape, "failures": failures, "scale": decided, "stock": stock, "crc": crc}


def _open(folder: Path, signature: str) -> Decoded | None:
    """None if the cache is missing, stale or damaged."""
    try:
        index = json.loads((folder / "index.json").read_text(encoding="utf-8"))
        pixels, shape = folder / "pixels.u8", tuple(index["shape"])
        to = scale.Scale.from_json(*index["scale"])
        size = math.prod(shape) * to.dtype.itemsize
        if index["signature"] != signature or pixels.stat().st_size != size:
            return None
        images = (
            np.memmap(pixels, to.dtype, "r", shape=shape) if size else np.empty(shape, to.dtype)
        )
        content = (folder / "hashes.u8").read_bytes()
        if zlib.crc32(content, zlib.crc32(images.data)) != index["crc"]:
            return None
        failures = {int(i): error for i, error in index["failures"].items()}
        stock = Stock(*map(tuple, index["stock"]))
        found = np.frombuffer(content, "<u8").reshape(-1, 2)
        return Decoded(images, failures, to, stock, found)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def decoded(
    origin: str, columns: Sequence[Encoded], wanted: Wanted, training: np.ndarray
) -> Decoded:
    """These columns' images. Each origin and size has one entry, rebuilt when the files change.

    The images in the rows `training` decide the scale.
    """
    slot = hashlib.sha256(os.fsencode(f"{origin}\0{tuple(wanted)}")).hexdigest()[:24]
    folder = files.cache_folder("images") / slot
    contents = repr([(column.size, column.signature) for column in columns])
    signature = f"{_VERSION}:{hashlib.sha256(contents.encode() + training.tobytes()).hexdigest()}"
    if cached := _open(folder, signature):  # Without the lock, which a read-only cache cannot give.
        return cached
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / "lock"):
            if (cached := _open(folder, signature)) is None:
                (folder / "index.json").unlink(missing_ok=True)
                for left_over in folder.glob(".*.u8"):
                    left_over.unlink()
                index = _write(columns, wanted, training, folder / "pixels.u8")
                files.write_text(
                    folder / "index.json", json.dumps(index | {"signature": signature})
                )
                cached = _open(folder, signature)
    except OSError as error:
        raise files.cache_error(folder, error) from error
    if cached is None:
        raise errors.UserError(f"{origin} changed while it was being read. Try again.")
    return cached
