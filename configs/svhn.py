"""WideCaps on SVHN, with the paper's recipe. Digits are not mirrored. Needs a GPU.

widecaps --config=configs/svhn.py

Takes the variants of cifar10.py.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, updated


def get_config(variant: str = "") -> ConfigDict:
    return updated(load_config(f"cifar10:{variant}"), {"data.name": "svhn", "augment.flip": False})
