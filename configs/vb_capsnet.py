"""The network of variational Bayes routing, with its authors' recipe for smallNORB.

widecaps --config=vb_capsnet --config.data.path=PATH
widecaps --config=vb_capsnet:fashion_mnist
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, presets, updated

VARIANTS = {
    "fashion_mnist": {
        "data.name": "fashion_mnist",
        "data.norb_stereo": False,
        "data.image_size": None,
        "data.canvas_size": 32,
        "augment.flip": True,
        "augment.shift": 2,
        "model.crop": None,
    },
}


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        "data.norb_stereo": True,
        "data.image_size": 48,
        "augment.flip": False,
        "augment.shift": 8,
        "model.network": "vb_capsnet",
        "model.routing": "vb",
        "model.crop": 32,
        "model.standardize": True,
        "optimizer.name": "adamw",
        "optimizer.learning_rate": 0.001,
        "optimizer.weight_decay": 0.0,
        "optimizer.schedule": "constant",
    }
    return updated(default_config(), changes | presets.choose(variant, VARIANTS))
