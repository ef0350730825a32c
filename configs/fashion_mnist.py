"""WideCaps on Fashion-MNIST, with the paper's recipe. Needs a GPU.

widecaps --config=configs/fashion_mnist.py

Takes the variants of cifar10.py.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, updated

# Milder than CIFAR-10's: these images are centred, and smaller.
_FAST = {
    "augment.shift": 2,
    "augment.trivial": 0.5,
    "augment.cutout": 12,
    "train.epochs": 100,
}


def get_config(variant: str = "") -> ConfigDict:
    changes = {"data.name": "fashion_mnist", **(_FAST if variant == "fast" else {})}
    variant = "capsnet_mnist" if variant == "capsnet" else variant
    return updated(load_config(f"cifar10:{variant}"), changes)
