"""WideCaps on ImageNet, which the paper leaves as future work. Needs several GPUs.

widecaps --config=imagenet --config.data.path=FOLDER_WITH_TRAIN_AND_VAL

The recipe is a usual one for ResNets. It has not been tuned, or trained to the end.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, updated


def get_config() -> ConfigDict:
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
    return updated(default_config(), changes)
