"""A labelled data set, and seeded ways to divide it."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax.data import axes, hashes, splitting
from widecaps_jax.data.scale import Scale
from widecaps_jax.units import counted

_COPY_LIMIT = 256 * 2**20  # Subsets of more bytes than this stay on disk.
GIVEN = "the data's"  # Begins the origin of a split that was not drawn here.


class Rows:
    """Chosen images of a memory-mapped array, read only when they are indexed."""

    def __init__(self, images: Any, rows: np.ndarray) -> None:
        self._images, self._rows = images, rows
        self.shape = (len(rows), *images.shape[1:])
        self.dtype = images.dtype
        self.ndim = len(images.shape)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        return self._images[self._rows[index]]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


class _Chain:
    """Arrays of images end to end, which give the rows that they are asked for."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self._arrays, self._starts = arrays, np.cumsum([0, *map(len, arrays)])
        self.shape, self.dtype = (int(self._starts[-1]), *arrays[0].shape[1:]), arrays[0].dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = np.asarray(rows)
        owners = np.searchsorted(self._starts, rows, "right") - 1
        found = np.empty_like(self._arrays[0][:0], shape=(*rows.shape, *self.shape[1:]))
        for i in np.unique(owners):
            found[owners == i] = self._arrays[i][np.atleast_1d(rows[owners == i] - self._starts[i])]
        return found[()]


def places(split: str | None, count: int) -> np.ndarray:
    """Names for images that are no files."""
    return np.array([f"{split or 'data'}[{row}]" for row in range(count)], object)


@dataclasses.dataclass(frozen=True, eq=False)
class Scan:
    """An example that keeps its own size. `scaled` is `[*space, channels]`.

    `spacing` is in millimetres, or None if its file gives none.
    """

    scaled: np.ndarray
    spacing: tuple[float, ...] | None = None
    is_block: bool = False  # Of a lone scene, whose blocks are the examples.


def ragged(items: Sequence[Any]) -> np.ndarray:
    """Scans, or masks, of different sizes as one array of objects."""
    return np.fromiter(items, object, len(items))


def _label_bytes(labels: np.ndarray) -> bytes:
    if labels.dtype == object:
        return hashes.of_bytes(map(np.ascontiguousarray, labels)).tobytes()
    return labels.astype("<f8" if labels.dtype.kind == "f" else "<i8").tobytes()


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
    """`images` are `[N, *space, C]`, perhaps on disk, and `labels` index the class names.

    A reader scales them to 0..255: uint8 for 8-bit data, and float32 for deeper data. With
    several labels an image, `labels` is 0 or 1 in `[N, classes]`, and numbers are floats in
    `[N, numbers]`. With masks, there is a `Scan` and an array of class indices for each example,
    in which −1 is unlabelled. `groups` has a text for each image, such as its patient; a group is
    never divided between splits.

    Images that were files have their paths from the data's folder in `files`. `columns` has the
    cells, as text, of the tables that list them. `hashes` is `[N, 2]`, if a reader has made them.
    """

    images: Any
    labels: np.ndarray
    files: np.ndarray | None = None
    columns: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    groups: np.ndarray | None = None
    ids: np.ndarray | None = None
    hashes: np.ndarray | None = None

    @property
    def names(self) -> np.ndarray:
        """What a table of predictions calls each image: its file, or else its place in the data."""
        known = self.files if self.ids is None else self.ids
        return np.arange(len(self)).astype(str) if known is None else known

    def __len__(self) -> int:
        return len(self.labels)

    def content_hashes(self) -> np.ndarray:
        """Where no reader has made them, the images are as they were stored."""
        if self.hashes is not None:
            return self.hashes
        return hashes.of_images(self.images)[:, None].repeat(2, 1)

    @property
    def group_count(self) -> int:
        return 0 if self.groups is None else len(set(self.groups))

    @classmethod
    def pooled(cls, splits: Sequence["Split"]) -> "Split":
        """End to end, with what all of them have. No image is read."""

        def joined(arrays: list[Any]) -> Any:
            return None if any(array is None for array in arrays) else np.concatenate(arrays)

        labels, files, groups, content = (
            joined([getattr(split, field) for split in splits])
            for field in ("labels", "files", "groups", "hashes")
        )
        titles = [title for title in splits[0].columns if all(title in s.columns for s in splits)]
        columns = {title: joined([split.columns[title] for split in splits]) for title in titles}
        ids = joined([s.names for s in splits]) if any(s.ids is not None for s in splits) else None
        images = Rows(_Chain([split.images for split in splits]), np.arange(len(labels)))
        return cls(images, labels, files, columns, groups, ids, content)

    def take(self, rows: np.ndarray) -> "Split":
        small = len(rows) * math.prod(self.images.shape[1:]) <= _COPY_LIMIT
        return self.of_rows(rows, self.images[rows] if small else Rows(self.images, rows))

    def of_rows(self, rows: np.ndarray | slice, images: Any) -> "Split":
        """These rows, whose images the caller has taken."""
        files = None if self.files is None else self.files[rows]
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        further = (None if x is None else x[rows] for x in (self.groups, self.ids, self.hashes))
        return Split(images, self.labels[rows], files, columns, *further)

    def sample(self, values: int) -> np.ndarray:
        """Evenly spaced images that hold about this many pixel values in all."""
        if self.images.dtype != object:
            return np.asarray(self.images[:: math.ceil(math.prod(self.images.shape) / values)])
        pixels = [scan.scaled.reshape(-1, scan.scaled.shape[-1]) for scan in self.images[:]]
        step = math.ceil(sum(x.size for x in pixels) / values)
        return np.concatenate([x[::step] for x in pixels])

    def limited(self, count: int | None, seed: int) -> "Split":
        """A seeded subset, in the original order."""
        if count is None or count >= len(self):
            return self
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def divided(self, fraction: float, seed: int) -> tuple["Split", "Split"]:
        """The rest, and this share of every class, in whole groups. The rest has every class."""
        held = splitting.held_out(self.labels, fraction, seed, self.groups)
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """`notes` say what was ignored, skipped or decided while reading.

    `scale` is how the stored values were scaled, and `stock` what was stored.
    `origins` says how each split was made, if it is not the data's own; `group_by` which column or
    pattern names the groups; and `shots` how many training images a class were asked for. `target`
    is as `data.target`: for `"number"`, `class_names` names the numbers. `coding` says how masks
    store their classes, and `rate` at how many hertz recordings were sampled. `unused` are the
    columns that a reader gave no role. A missing `test` is held out.
    """

    class_names: list[str]
    train: Split
    validation: Split | None = None
    test: Split = None  # type: ignore[assignment]
    format: str = "arrays"
    notes: tuple[str, ...] = ()
    scale: Scale = dataclasses.field(default_factory=Scale)
    stock: Stock | None = None
    origins: Mapping[str, str] = dataclasses.field(default_factory=dict)
    group_by: str | None = None
    shots: int | None = None
    target: str = "class"
    coding: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    unused: tuple[str, ...] | None = None
    is_benchmark: bool = False
    rate: int | None = None
    patch_size: tuple[int, ...] | None = None

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Of every example; or of scans, the median."""
        if self.train.images.dtype != object:
            return tuple(self.train.images.shape[1:])
        shapes = [scan.scaled.shape for scan in self.train.images[:]]
        return tuple(np.median(shapes, 0).astype(int).tolist())

    @property
    def noun(self) -> str:
        return axes.NOUNS.get(len(self.image_shape) - 1, "examples")

    @property
    def multilabel(self) -> bool:
        return self.target == "class" and self.train.labels.ndim == 2

    @property
    def splits(self) -> dict[str, Split]:
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in named.items() if split is not None}

    def mapped(self, change: Callable[[str, Split], Split], **fields: Any) -> "Dataset":
        """With `change(name, split)` in each split's place, and with these fields."""
        fields |= {name: change(name, split) for name, split in self.splits.items()}
        return dataclasses.replace(self, **fields)

    def origin(self, split: str) -> str:
        return self.origins.get(split, f"{GIVEN} own")

    def is_given(self, split: str) -> bool:
        """Whether the data came with this split, which may since have been cut."""
        return self.origin(split).startswith(GIVEN)

    def is_published(self, split: str) -> bool:
        return self.is_benchmark and self.is_given(split)

    def pooled(self) -> Split:
        return Split.pooled(list(self.splits.values()))

    @property
    def split_method(self) -> str:
        """How the splits were made, in words."""
        said = []
        for name, split in reversed(self.splits.items()):
            groups = "" if split.groups is None else f" in {counted(split.group_count, 'group')}"
            said.append(
                f"{name.title()}: {self.origin(name)} ({len(split):,} {self.noun}{groups})."
            )
        ending = "There are no groups."
        if self.train.groups is not None:
            by = f" by {self.group_by}" if self.group_by else ""
            ending = f"Each group{by}, such as {self.train.groups[0]}, lies in one split."
            if alone := sum(group.endswith(" alone") for group in np.asarray(self.pooled().groups)):
                ending += f" {alone:,} {self.noun} have no group, and count as one each."
        return " ".join([*said, ending])

    def normalization(self) -> tuple[list[float], list[float]]:
        """Each channel's mean and deviation in 0..1, over a sample of the training images."""
        pixels = self.train.sample(2**24).reshape(-1, self.image_shape[-1])
        if pixels.dtype == np.uint8:  # Counting is much quicker.
            counts = np.stack([np.bincount(channel, minlength=256) for channel in pixels.T])
            shares, scaled = counts / len(pixels), np.arange(256) / 255
            mean = shares @ scaled
            std = np.sqrt(np.maximum(shares @ scaled**2 - mean**2, 1 / 255**2))
        else:
            mean, std = pixels.mean(0, float) / 255, pixels.std(0, float) / 255
            std = np.where(std < 1e-5, 1 / 255, std)
        return mean.round(6).tolist(), std.round(6).tolist()

    def digest(self) -> str:
        """Of every pixel and label. It recognises the same data at another path."""
        digest = hashlib.sha256()
        for name, split in self.splits.items():
            digest.update(f"{name}{tuple(split.images.shape)}".encode())
            digest.update(_label_bytes(split.labels))
            if split.images.dtype == object:
                digest.update(split.content_hashes().tobytes())
                continue
            rows = max(2**24 // math.prod(self.image_shape), 1)
            for start in range(0, len(split), rows):
                digest.update(np.ascontiguousarray(split.images[start : start + rows]).data)
        return digest.hexdigest()

    def fingerprint(self) -> str:
        """Of all labels and a sample of the pixels, as the splits now have them."""
        digest = hashlib.sha256()
        for split in self.splits.values():
            digest.update(_label_bytes(split.labels) + split.sample(2**24).tobytes())
        return digest.hexdigest()[:32]
