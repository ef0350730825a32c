"""Batches on the host. What a training step gets depends only on the seed and the step."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from widecaps_jax.data.dataset import Split

T = TypeVar("T")
DRAWS = 9  # Uniform numbers that augmentation uses for each image.


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The config's keys under `augment`. `function(key, image)` is the user's own step.

    With `overlap`, each example is two images of different classes. With `has_masks`, the user's
    step is `function(key, image, mask)`, and gives both.
    """

    shift: int = 0
    flip: bool = False
    cutout: int = 0
    mixup: float = 0
    cutmix: float = 0
    rotation: float = 0
    trivial: float = 0
    min_crop_area: float = 1
    function: Callable[..., Any] | None = None
    jitter: float = 0
    colour: float = 0
    overlap: bool = False
    has_masks: bool = False


class Batch(NamedTuple):
    """Scaled examples and their labels, with the random numbers that the device augments them by.

    `mix` is the share of each image that mixup keeps, `cut` the share that CutMix replaces, and
    `seeds` make each image's own random key.
    """

    images: Any
    labels: Any
    draws: Any
    mix: Any
    cut: Any
    seeds: Any


class TrainingBatches:
    """Shuffles anew each epoch, and drops the images that do not fill its last batch."""

    are_rows = True  # Whether a batch is just some rows of the split, which a device could hold.

    def __init__(
        self,
        split: Split,
        size: int,
        seed: int,
        mixup: float = 0,
        share: slice = slice(None),
        cutmix: float = 0,
        repeats: int = 1,
    ) -> None:
        """`share` is this host's part of each batch; it reads no other images.

        An epoch has every example `repeats` times.
        """
        self._split, self._size, self._seed = split, size, seed
        self._mixup, self._cutmix, self._share = mixup, cutmix, share
        self._count = count = repeats * len(split)
        self._order = functools.lru_cache(1)(
            lambda epoch: np.random.default_rng([seed, 0, epoch]).permutation(count) % len(split)
        )

    def numbered_at(self, step: int) -> Batch:
        """With the images' row numbers in their place, for a device that holds them all."""
        size, mixup, cutmix = self._size, self._mixup, self._cutmix
        epoch, i = divmod(step, self._count // size)
        rows = self._order(epoch)[i * size : (i + 1) * size].astype(np.int32)
        # Stored runs resume to these numbers, so a new draw must come after the others.
        rng = np.random.default_rng([self._seed, 1, step])
        draws = rng.random((size, DRAWS), np.float32)
        mix = rng.beta(mixup, mixup, size) if mixup else np.ones(size)
        seeds = rng.integers(0, 2**32, size, np.uint32)
        cut = rng.beta(cutmix, cutmix, size) if cutmix else np.zeros(size)
        if mixup and cutmix:  # Each image gets one of the two.
            is_cut = rng.random(size) < 0.5
            mix, cut = np.where(is_cut, 1, mix), np.where(is_cut, cut, 0)
        whole = (rows, self._split.labels[rows], draws, mix.astype("f4"), cut.astype("f4"), seeds)
        return Batch(*(x[self._share] for x in whole))

    def at(self, step: int) -> Batch:
        batch = self.numbered_at(step)
        return batch._replace(images=np.asarray(self._split.images[batch.images]))


def padded(images: Any, size: int, share: slice = slice(None)) -> Iterator[np.ndarray]:
    """All images in batches of one size. The last is filled up from the first."""
    for start in range(0, len(images), size):
        yield np.asarray(images[np.arange(start, start + size)[share] % len(images)])


def prefetched(make: Callable[[Any], T], steps: Iterable[Any], ahead: int = 2) -> Iterator[T]:
    """`make(step)` for each of the steps, made ahead of time in a thread."""
    with ThreadPoolExecutor(1) as pool:
        queue: collections.deque[Future[T]] = collections.deque()
        for step in steps:
            queue.append(pool.submit(make, step))
            if len(queue) > ahead:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()


class _Mirrored:
    def __init__(self, images: Any) -> None:
        self._images, self.shape = images, images.shape

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.asarray(self._images[index])[..., ::-1, :]


def mirrored(images: Any) -> Any:
    """Left to right. What stands for images, as their features do, knows its own mirror."""
    return images.mirrored() if hasattr(images, "mirrored") else _Mirrored(images)
