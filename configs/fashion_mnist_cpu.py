"""The WideCaps for Fashion-MNIST that a laptop can train in half an hour.

widecaps --config=fashion_mnist_cpu

Takes the variants of cifar10_cpu.py.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, updated


def get_config(variant: str = "") -> ConfigDict:
    changes = {"data.name": "fashion_mnist", "augment.shift": 1, "train.epochs": 12}
    return updated(load_config(f"cifar10_cpu:{variant}"), changes)
