"""STAR-Caps on CIFAR-100. Our source gives no size, so it is CIFAR-10's. Needs a GPU.

widecaps --config=starcaps_cifar100

Takes sizes and ablations as starcaps_mnist.py does.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, updated


def get_config(variant: str = "") -> ConfigDict:
    return updated(load_config(f"starcaps_cifar10:{variant}"), {"data.name": "cifar100"})
