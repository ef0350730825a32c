"""Runs a split through the network, and scores the answers."""

import math
from typing import Any

import jax
import numpy as np

from widecaps_jax.data import Split, batches
from widecaps_jax.training import devices
from widecaps_jax.training.steps import Steps


def split_logits(
    steps: Steps, variables: Any, split: Split, size: int, mirror: bool = False
) -> np.ndarray:
    """One row for each example, the last partial batch too, on every host."""
    rows = []
    for images in batches.padded(split.images, size, devices.host_share(size)):
        rows.append(
            steps.logits(variables, devices.shard(images[:, :, ::-1] if mirror else images))
        )
        jax.block_until_ready(rows[-2:-1])  # Keeps the queue of batches short.
    return devices.joined(devices.unreplicate(rows), len(split))


def top_k_accuracy(scores: np.ndarray, labels: np.ndarray, k: int) -> float:
    return float(np.mean((np.argpartition(-scores, k - 1)[:, :k] == labels[:, None]).any(-1)))


def accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(scores.argmax(-1) == labels))


def balanced_accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    """The mean recall of the classes that occur."""
    counts = np.bincount(labels)
    hits = np.bincount(labels, predicted == labels)
    return float(np.mean(hits[counts > 0] / counts[counts > 0]))


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval of a share of `count` examples."""
    z = 1.959964
    centre = share + z * z / (2 * count)
    radius = z * math.sqrt(share * (1 - share) / count + z * z / (4 * count * count))
    low, high = ((centre + sign * radius) / (1 + z * z / count) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)
