"""Capsules on a pretrained backbone, for a few hundred images of your own.

widecaps --config=transfer --config.data.path=PATH
widecaps crossval --config=transfer --config.data.path=PATH

The backbone is frozen and nothing is augmented, so each image goes through it once. The variant
finetune trains it too, slowly; no_capsules is the control.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, presets, updated

_VARIANTS = {
    "finetune": {
        "train.freeze_backbone": False,
        "optimizer.backbone_rate": 0.003,
        "augment.min_crop_area": 0.6,
    },
    "no_capsules": {"model.routing": "none"},
}


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        "data.validation_fraction": 0.1,
        "augment.shift": 0,
        "augment.flip": False,
        "model.backbone": "hf:facebook/dinov2-small",
        "model.backbone_grid": 4,
        "model.primary_kernel": 1,
        "model.primary_stride": None,
        "model.vote_init_std": 0.5,
        "loss.label_smoothing": 0.1,
        "optimizer.name": "adamw",
        "optimizer.learning_rate": 0.003,
        "optimizer.weight_decay": 0.05,
        "optimizer.schedule": "linear",
        "optimizer.warmup_fraction": 0.1,
        "train.freeze_backbone": True,
        "train.batch_size": None,
        "train.epochs": 20,
    }
    return updated(default_config(), changes | presets.choose(variant, _VARIANTS))
