"""A small WideCaps on the bundled Fashion-MNIST sample. Needs no download.

widecaps --config=quickstart
widecaps --config=quickstart:em   # With the head that a router's authors gave it.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, presets, updated


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        **presets.MUON,
        "data.name": "fashion_mnist_sample",
        "augment.shift": 0,
        "augment.flip": False,
        "model.stem_widths": (16, 32),
        "model.stem_strides": (2, 1),
        "model.depths": (1, 1),
        "model.widths": (32, 64),
        "model.strides": (1, 2),
        "train.epochs": 6,
        "train.log_every_steps": 20,
    }
    return updated(default_config(), changes | presets.choose(variant, presets.HEADS))
