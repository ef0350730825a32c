"""STAR-Caps {32,8,8,8,10} on CIFAR-10. Needs a GPU.

widecaps --config=starcaps_cifar10
widecaps --config=starcaps_cifar10:separate_weights

Takes sizes and ablations as starcaps_mnist.py does.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, presets, updated


def get_config(variant: str = "") -> ConfigDict:
    changes = {**presets.STARCAPS, **presets.starcaps_sizes(32, 8, 8, 8), "data.name": "cifar10"}
    return updated(default_config(), changes | presets.starcaps_variant(variant))
