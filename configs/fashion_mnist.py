"""WideCaps on Fashion-MNIST, with the paper's recipe. Needs a GPU.

widecaps --config=configs/fashion_mnist.py

Takes the variants of cifar10.py.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, updated


def get_config(variant: str = "") -> ConfigDict:
    return updated(load_config(f"cifar10:{variant}"), {"data.name": "fashion_mnist"})
