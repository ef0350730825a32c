"""A frozen backbone's feature maps in the place of images, each computed once."""

import functools
import hashlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from widecaps_jax import devices, ops
from widecaps_jax.config import build
from widecaps_jax.data import batches
from widecaps_jax.experiment.resolve import Experiment
from widecaps_jax.log import log
from widecaps_jax.models.variables import Variables
from widecaps_jax.runs.feature_cache import FeatureCache
from widecaps_jax.units import duration

_VERSION = 1  # Raise it when a backbone's output changes.
_MOST_BYTES_IN_MEMORY = 2**30


class Extractor:
    """`weights()` gives the backbone's variables and their digest, once they are needed."""

    def __init__(
        self, experiment: Experiment, weights: Callable[[], tuple[Variables, str]]
    ) -> None:
        model, info = experiment.config.model, experiment.info
        backbone = experiment.network.inner.backbone
        dtype = build.compute_dtype(experiment.config)

        def run(variables: Variables, images: jax.Array) -> jax.Array:
            pixels = info.normalized(images / 255).astype(dtype)
            return ops.at_least_float32(backbone.apply(variables, pixels))

        self._run, self._weights = jax.jit(run), weights
        sizes = (model.backbone_size, model.backbone_grid)
        self._settings = (_VERSION, model.backbone_layout, *sizes, dtype.name)
        self.batch = 8 if devices.are_cpus() else 32
        shapes = {
            k: v["backbone"] for k, v in experiment.variable_shapes.items() if "backbone" in v
        }
        self.shape = jax.eval_shape(run, shapes, np.zeros((1, *info.input_shape))).shape[1:]
        self._cache, self._memory = FeatureCache(self.shape), dict[str, np.ndarray]()

    @functools.cached_property
    def _variables(self) -> Variables:
        return jax.device_put(self._weights()[0])

    @functools.cached_property
    def _digest(self) -> str:
        return self._weights()[1]

    def keys(self, images: Any) -> list[str]:
        """By content, so that folds, subsets and other runs share them."""
        start = repr((self._settings, self._digest, tuple(images.shape[1:]))).encode()
        each = (start + np.asarray(images[i]).tobytes() for i in range(len(images)))
        return [hashlib.sha256(content).hexdigest()[:32] for content in each]

    def computed(self, images: np.ndarray) -> np.ndarray:
        """Up to `batch` images, always in a batch of that size."""
        rows = np.minimum(np.arange(self.batch), len(images) - 1)
        return np.asarray(self._run(self._variables, images[rows]))[: len(images)]

    def _remembered(self, key: str, features: np.ndarray) -> np.ndarray:
        if len(self._memory) * features.nbytes < _MOST_BYTES_IN_MEMORY:
            self._memory[key] = features
        return features

    def known(self, key: str) -> np.ndarray | None:
        if key in self._memory:
            return self._memory[key]
        return None if (found := self._cache.get(key)) is None else self._remembered(key, found)

    def of(self, images: Any, keys: Sequence[str], rows: Sequence[int]) -> np.ndarray:
        found: dict[int, Any] = {row: self.known(keys[row]) for row in rows}
        missing = [row for row, features in found.items() if features is None]
        for start in range(0, len(missing), self.batch):
            some = np.array(missing[start : start + self.batch])
            for row, features in zip(some, self.computed(np.asarray(images[some])), strict=True):
                self._cache.put(keys[row], features)
                found[row] = self._remembered(keys[row], features)
        return np.stack([found[row] for row in rows])

    def fill(self, splits: Sequence["FeatureMaps"]) -> None:
        """Computes all that the cache lacks."""
        keys, began, count = {key for maps in splits for key in maps.keys}, time.monotonic(), 0
        size = 4 * math.prod(self.shape) * len(keys)
        if not self._cache.reserve(keys) and size > _MOST_BYTES_IN_MEMORY:
            log.warning(
                "The features take %.1f GB, and not all fit in %s. The rest are computed anew in "
                "every epoch. Raise $WIDECAPS_FEATURES_GB, or lower model.backbone_grid.",
                *(size / 1e9, self._cache.folder),
            )
            return
        with tqdm(
            total=len(keys), desc="Features", unit=" images", disable=None, leave=False
        ) as bar:
            for maps in splits:
                rows = {key: row for row, key in enumerate(maps.keys) if key in keys}
                missing = [row for key, row in rows.items() if self.known(key) is None]
                bar.update(len(rows) - len(missing))
                for start in range(0, len(missing), self.batch):
                    bar.update(len(maps[missing[start : start + self.batch]]))
                count += len(missing)
        log.info(
            "Features: %d images computed in %s, and %d found in the cache.",
            *(count, duration(time.monotonic() - began), len(keys) - count),
        )


class FeatureMaps:
    """Stands for a split's images, and gives their features when it is indexed."""

    dtype = np.dtype(np.float32)

    def __init__(self, images: Any, extractor: Extractor) -> None:
        self.images, self.extractor = images, extractor
        self.shape = (len(images), *extractor.shape)

    @functools.cached_property
    def keys(self) -> list[str]:
        return self.extractor.keys(self.images)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.extractor.of(self.images, self.keys, np.arange(len(self))[index].tolist())

    def mirrored(self) -> "FeatureMaps":
        return FeatureMaps(batches.mirrored(self.images), self.extractor)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
