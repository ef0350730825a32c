"""A config's experiment on one batch of noise, shaped like CIFAR-10."""

from collections.abc import Mapping

import numpy as np

from widecaps_jax.config import load_config, updated
from widecaps_jax.data import Dataset, Split
from widecaps_jax.experiment.resolve import Experiment, prepare


def experiment_of(spec: str, batch: int, changes: Mapping[str, object]) -> Experiment:
    pixels = np.random.default_rng(0).integers(0, 256, (batch, 32, 32, 3), np.uint8)
    noise = Dataset(class_names=[*"0123456789"], train=Split(pixels, np.arange(batch) % 10))
    fixed = {"train.batch_size": batch, "train.evaluate_test": False}
    return prepare(updated(load_config(spec), fixed | dict(changes)), dataset=noise)
