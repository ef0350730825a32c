"""Efficient-CapsNet on MNIST.

widecaps --config=efficient_capsnet             # The authors' recipe.
widecaps --config=efficient_capsnet:fast        # Ours, which trained pretrained:efficient_capsnet.
widecaps --config=efficient_capsnet:smallnorb --config.data.path=PATH

The authors shift a digit by part of its blank margin, and keep the checkpoint that tests best. Here
the shift is two pixels, the learning rate has no floor, and the last weights are tested.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, presets, updated

VARIANTS = {
    "fast": {
        "data.validation_fraction": 0.02,
        "augment.cutout": 0,
        "augment.min_crop_area": 0.8,
        "augment.rotation": 12.0,
        "optimizer.name": "muon",
        "optimizer.learning_rate": 0.02,
        "optimizer.adam_learning_rate": 0.002,
        "optimizer.weight_decay": 0.03,
        "optimizer.schedule": "linear",
        "optimizer.warmup_fraction": 0.03,
        "train.batch_size": 128,
        "train.epochs": 14,
    },
    "smallnorb": {
        "data.name": None,
        "data.norb_stereo": True,
        "data.image_size": 64,
        "model.crop": 48,
        "augment.cutout": 0,
        "augment.jitter": 0.5,
        "augment.rotation": 0.0,
        "augment.shift": 8,
        "loss.reconstruction_weight": 0.392 / (48 * 48 * 2),
        "model.network_options.smallnorb": True,
    },
}


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        "data.name": "mnist",
        "augment.cutout": 4,
        "augment.flip": False,
        "augment.rotation": 15.0,
        "augment.shift": 2,
        "model.network": "efficient_capsnet",
        "model.routing": "attention",
        "loss.reconstruction_weight": 0.392 / (28 * 28),  # Theirs is of the mean, and ours the sum.
        "optimizer.name": "adamw",
        "optimizer.learning_rate": 5e-4,
        "optimizer.weight_decay": 0.0,
        "optimizer.decay_every_epochs": 1,
        "optimizer.decay_factor": 0.97,
        "train.batch_size": 16,
        "train.epochs": 150,
    }
    return updated(default_config(), changes | presets.choose(variant, VARIANTS))
