"""WideCaps on ImageNet, which the paper leaves as future work. Needs several GPUs.

widecaps --config=imagenet --config.data.path=FOLDER_WITH_TRAIN_AND_VAL
widecaps --config=imagenet:imagenette --config.data.path=FOLDER_WITH_TRAIN_AND_VAL

The recipe is a usual one for ResNets. It has not been tuned, or trained to the end. The variant
imagenette is a smaller network under our own recipe, for one CPU core and those ten classes.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, presets, updated

_VARIANTS = {
    "imagenette": {
        **presets.FAST,
        "data.image_size": 128,
        "data.validation_fraction": 0.05,
        "augment.shift": 0,
        "augment.min_crop_area": 0.35,
        "augment.trivial": 0.5,
        "model.stem_widths": (32, 64),
        "model.stem_strides": (2, 2),
        "model.depths": (1, 2, 2),
        "model.widths": (64, 128, 256),
        "model.se_units": 16,
        "model.skip": "identity",
        "model.init": "he_normal",
        "train.batch_size": 64,
        "train.epochs": 50,
    },
}


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        "data.image_size": 224,
        "augment.shift": 0,
        "augment.min_crop_area": 0.25,
        "model.stem_strides": (2, 1, 2, 1),
        "model.stem_norm": True,
        "model.widths": (256, 512, 1024),
        "model.se_units": 64,
        "model.primary_types": 8,
        "model.share_votes": True,
        "loss.label_smoothing": 0.1,
        "optimizer.learning_rate": 0.1,
        "optimizer.weight_decay": 1e-4,
        "optimizer.schedule": "cosine",
        "optimizer.warmup_fraction": 0.05,
        "train.epochs": 90,
        "train.batch_size": 256,
    }
    return updated(default_config(), changes | presets.choose(variant, _VARIANTS))
