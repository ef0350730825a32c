"""DeepCaps with its authors' recipe, on CIFAR-10 enlarged to 64×64.

widecaps --config=deepcaps
widecaps --config=deepcaps:fashion_mnist
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, presets, updated

VARIANTS = {
    "fashion_mnist": {
        "data.name": "fashion_mnist",
        "data.image_size": None,
        "augment.shift": 3,
        "loss.reconstruction_weight": 0.4 / (28 * 28),
    },
}


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        "data.name": "cifar10",
        "data.image_size": 64,
        "augment.min_crop_area": 0.8,
        "augment.shift": 6,
        "model.network": "deepcaps",
        "model.routing": "capsnet",
        "loss.name": "tightening_margin",
        "loss.reconstruction_weight": 0.4 / (64 * 64 * 3),  # Theirs is of the mean, ours the sum.
        "optimizer.name": "adamw",
        "optimizer.learning_rate": 0.001,
        "optimizer.weight_decay": 0.0,
        "optimizer.decay_every_epochs": 10,
        "optimizer.restart_every_epochs": 100,  # As the margins tighten.
        "train.batch_size": 256,
        "train.epochs": 200,
    }
    return updated(default_config(), changes | presets.choose(variant, VARIANTS))
