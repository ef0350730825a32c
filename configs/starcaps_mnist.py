"""STAR-Caps {32,8,16,16,10} on MNIST.

widecaps --config=starcaps_mnist
widecaps --config=starcaps_mnist:cpu
widecaps --config=starcaps_mnist:32,4,64,4,10,no_router

A variant is a comma-separated list of: sizes A,B,C,D (E, the classes, comes from the data); cpu,
a size and length for a laptop; and an ablation: no_router, separate_weights or no_attention.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, presets, updated

_CPU = {
    **presets.starcaps_sizes(64, 4, 6, 8),
    "model.padding": "VALID",
    "optimizer.learning_rate": 0.03,
    "train.epochs": 8,
    "train.batch_size": 64,
}


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        **presets.STARCAPS,
        **presets.starcaps_sizes(32, 8, 16, 16),
        "data.name": "mnist",
        "augment.shift": 2,
        "augment.flip": False,
        "train.epochs": 50,
        **presets.starcaps_variant(variant, cpu=_CPU),
    }
    return updated(default_config(), changes)
