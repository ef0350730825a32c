"""WideCaps on CIFAR-100, which the paper does not train on. Needs a GPU.

widecaps --config=cifar100:fast

Takes the variants of cifar10.py, unchanged.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, updated


def get_config(variant: str = "") -> ConfigDict:
    return updated(load_config(f"cifar10:{variant}"), {"data.name": "cifar100"})
