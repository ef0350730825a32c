"""A labelled data set, and seeded ways to divide it."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax.data.scale import Scale

_COPY_LIMIT = 256 * 2**20  # Subsets of more bytes than this stay on disk.


class Rows:
    """Chosen images of a memory-mapped array, read only when they are indexed."""

    def __init__(self, images: Any, rows: np.ndarray) -> None:
        self._images, self._rows = images, rows
        self.shape, self.dtype, self.ndim = (len(rows), *images.shape[1:]), images.dtype, 4

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        return self._images[self._rows[index]]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def held_out(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Marks this share of every class. A class always keeps one image unmarked."""
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    held = np.zeros(len(labels), bool)
    for rows in np.split(order, np.cumsum(np.bincount(labels))):
        held[rows[: min(max(round(fraction * len(rows)), 1), len(rows) - 1)]] = True
    return held


class Stock(NamedTuple):
    """What a sample of the images is like as stored: the extremes of their shapes and values."""

    smallest: tuple[int, ...]
    largest: tuple[int, ...]
    values: tuple[float, ...]

    @classmethod
    def of(cls, shapes: Sequence[Sequence[int]], values: tuple[float, float]) -> "Stock":
        return cls(tuple(min(shapes, key=math.prod)), tuple(max(shapes, key=math.prod)), values)


@dataclasses.dataclass(frozen=True)
class Split:
    """`images` are uint8 `[N, H, W, C]`, perhaps on disk; `labels` index the class names.

    Images that were files have their paths from the data's folder in `files`. `columns` has the
    cells, as text, of the tables that list them.
    """

    images: Any
    labels: np.ndarray
    files: np.ndarray | None = None
    columns: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    groups: np.ndarray | None = None
    ids: np.ndarray | None = None

    @property
    def names(self) -> np.ndarray:
        """What a table of predictions calls each image: its file, or else its place in the data."""
        known = self.files if self.ids is None else self.ids
        return np.arange(len(self)).astype(str) if known is None else known

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Split":
        small = len(rows) * math.prod(self.images.shape[1:]) <= _COPY_LIMIT
        return self.of_rows(rows, self.images[rows] if small else Rows(self.images, rows))

    def of_rows(self, rows: np.ndarray | slice, images: Any) -> "Split":
        """These rows, whose images the caller has taken."""
        files = None if self.files is None else self.files[rows]
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        groups, ids = (None if x is None else x[rows] for x in (self.groups, self.ids))
        return Split(images, self.labels[rows], files, columns, groups, ids)

    def sample(self, values: int) -> np.ndarray:
        """Evenly spaced images that hold about this many pixel values in all."""
        return np.asarray(self.images[:: math.ceil(math.prod(self.images.shape) / values)])

    def limited(self, count: int | None, seed: int) -> "Split":
        """A seeded subset, in the original order."""
        if count is None or count >= len(self):
            return self
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def divided(self, fraction: float, seed: int) -> tuple["Split", "Split"]:
        """The rest, and this share of every class. A class always keeps one image in the rest."""
        held = held_out(self.labels, fraction, seed)
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """`notes` say what was ignored, skipped or decided while reading.

    `scale` is how stored values became the images' levels, and `stock` what was stored.
    """

    class_names: list[str]
    train: Split
    validation: Split | None
    test: Split
    format: str = "arrays"
    notes: tuple[str, ...] = ()
    scale: Scale = dataclasses.field(default_factory=Scale)
    stock: Stock | None = None

    @property
    def image_shape(self) -> tuple[int, ...]:
        return tuple(self.train.images.shape[1:])

    @property
    def multilabel(self) -> bool:
        return self.train.labels.ndim == 2

    @property
    def splits(self) -> dict[str, Split]:
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in named.items() if split is not None}

    def normalization(self) -> tuple[list[float], list[float]]:
        """Each channel's mean and deviation in 0..1, over a sample of the training images."""
        pixels = self.train.sample(2**24).reshape(-1, self.image_shape[-1])
        counts = np.stack([np.bincount(channel, minlength=256) for channel in pixels.T])
        shares, levels = counts / len(pixels), np.arange(256) / 255
        mean = shares @ levels
        std = np.sqrt(np.maximum(shares @ levels**2 - mean**2, 1 / 255**2))
        return mean.round(6).tolist(), std.round(6).tolist()

    def digest(self) -> str:
        """Of every pixel and label. It recognises the same data at another path."""
        digest = hashlib.sha256()
        for name, split in self.splits.items():
            digest.update(f"{name}{tuple(split.images.shape)}".encode())
            digest.update(split.labels.astype("<i8").tobytes())
            rows = max(2**24 // math.prod(self.image_shape), 1)
            for start in range(0, len(split), rows):
                digest.update(np.ascontiguousarray(split.images[start : start + rows]).data)
        return digest.hexdigest()

    def fingerprint(self) -> str:
        """Of all labels and a sample of the pixels: all that runs of format 1 recorded."""
        digest = hashlib.sha256()
        for split in self.splits.values():
            digest.update(split.labels.astype("<i8").tobytes() + split.sample(2**24).tobytes())
        return digest.hexdigest()[:32]
