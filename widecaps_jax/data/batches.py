"""Batches on the host. What a training step gets depends only on the seed and the step."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from widecaps_jax.data.dataset import Split

T = TypeVar("T")
DRAWS = 9  # Uniform numbers that augmentation uses for each image.


class Batch(NamedTuple):
    """uint8 images and their labels, with the random numbers that the device augments them by."""

    images: Any
    labels: Any
    draws: Any
    mix: Any


class TrainingBatches:
    """Shuffles anew each epoch, and drops the images that do not fill its last batch."""

    def __init__(
        self, split: Split, size: int, seed: int, mixup: float = 0, share: slice = slice(None)
    ) -> None:
        """`share` is this host's part of each batch; it reads no other images."""
        self._split, self._size, self._seed = split, size, seed
        self._mixup, self._share = mixup, share
        self._order = functools.lru_cache(1)(
            lambda epoch: np.random.default_rng([seed, 0, epoch]).permutation(len(split))
        )

    def at(self, step: int) -> Batch:
        epoch, i = divmod(step, len(self._split) // self._size)
        rows = self._order(epoch)[i * self._size : (i + 1) * self._size][self._share]
        rng = np.random.default_rng([self._seed, 1, step])
        draws = rng.random((self._size, DRAWS), np.float32)
        mix = rng.beta(self._mixup, self._mixup, self._size) if self._mixup else np.ones(self._size)
        images = np.asarray(self._split.images[rows])
        return Batch(
            images, self._split.labels[rows], draws[self._share], mix[self._share].astype("f4")
        )


def padded(images: Any, size: int, share: slice = slice(None)) -> Iterator[np.ndarray]:
    """All images in batches of one size. The last is filled up with copies of the last image."""
    for start in range(0, len(images), size):
        yield np.asarray(images[np.minimum(np.arange(start, start + size), len(images) - 1)[share]])


def prefetched(make: Callable[[int], T], steps: Iterable[int], ahead: int = 2) -> Iterator[T]:
    """`make(step)` for each step, made ahead of time in a thread."""
    with ThreadPoolExecutor(1) as pool:
        queue: collections.deque[Future[T]] = collections.deque()
        for step in steps:
            queue.append(pool.submit(make, step))
            if len(queue) > ahead:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
