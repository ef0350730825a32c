"""A mask for each of your own images or volumes. Patches and their spacing adapt to the data.

widecaps --config=segment --config.data.path=PATH           # A small capsule network.
widecaps --config=segment:unet --config.data.path=PATH      # Its control.
widecaps --config=segment:segcaps --config.data.path=PATH   # SegCaps; needs a GPU.
widecaps --config=segment:ucaps --config.data.path=PATH     # 3D-UCaps; needs a GPU.
widecaps --config=segment:sample                            # Generated shapes, in about a minute.

SegCaps and 3D-UCaps have their authors' losses, optimizers and learning rates. All variants share
our patches, augmentation and length of training.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, presets, updated

_ADAM = {"model.routing": "capsnet", "optimizer.name": "adamw", "loss.reconstruction_weight": 0.1}
_AUTHORS = {**_ADAM, "loss.name": "cross_entropy", "optimizer.weight_decay": 0.0}
VARIANTS = {
    "unet": {"model.network": "unet"},
    "segcaps": {
        **_AUTHORS,
        "model.network": "segcaps",
        "loss.class_weights": "balanced",
        "optimizer.learning_rate": 1e-4,
        "optimizer.momentum": 0.99,
    },
    "ucaps": {
        **_AUTHORS,
        "model.network": "ucaps",
        "loss.reconstruction_over": "foreground",
        "optimizer.name": "adam",
        "optimizer.learning_rate": 2e-4,
        "optimizer.weight_decay": 2e-6,
    },
    "sample": {"data.name": "shapes_sample", "data.patch_size": 32, "train.epochs": 16},
}


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        "data.target": "mask",
        "data.validation_fraction": 0.1,
        "model.network": "capsule_unet",
        "model.routing": "dynamic",
        "augment.flip": False,  # Left and right may be different classes.
        "augment.jitter": 0.3,
        "augment.min_crop_area": 0.75,
        "augment.rotation": 15.0,
        "optimizer.name": "muon",
        "optimizer.learning_rate": 0.01,
        "optimizer.adam_learning_rate": 0.01,
        "optimizer.weight_decay": 0.03,
        "optimizer.schedule": "linear",
        "optimizer.warmup_fraction": 0.05,
        "train.batch_size": None,
        "train.epochs": None,
    }
    return updated(default_config(), changes | presets.choose(variant, VARIANTS))
