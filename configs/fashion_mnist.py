"""WideCaps on Fashion-MNIST, with the paper's recipe. Needs a GPU.

widecaps --config=configs/fashion_mnist.py

Takes the variants of cifar10.py, and short: the recipe of fast in 30 epochs, which a CPU can train.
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
_SHORT = {**_FAST, "train.epochs": 30, "train.batch_size": 256}
# Each as a variant of cifar10.py, and what differs from that.
_OWN = {"fast": ("fast", _FAST), "short": ("fast", _SHORT), "capsnet": ("capsnet_mnist", {})}


def get_config(variant: str = "") -> ConfigDict:
    base, changes = _OWN.get(variant, (variant, {}))
    return updated(load_config(f"cifar10:{base}"), {"data.name": "fashion_mnist", **changes})
