"""Pretraining without labels, and then the same network with them.

widecaps --config=pretrain --config.data.path=IMAGES --workdir=runs/first
widecaps --config=pretrain:finetune --config.data.path=DATA --config.train.init_from=runs/first

The views are made for photographs. The variant masked has the other objective.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, presets, updated

_NETWORK = {"model.stem_widths": (32, 64), "model.widths": (128, 256), "model.stem_norm": True}
_WITHOUT_LABELS = {
    "data.target": "none",
    "data.validation_fraction": 0.02,
    "augment.shift": 0,
    "augment.flip": True,
    "augment.min_crop_area": 0.25,
    "augment.jitter": 0.5,
    "augment.colour": 0.5,
    "optimizer.learning_rate": 0.02,
    "optimizer.adam_learning_rate": 0.003,
    "optimizer.warmup_fraction": 0.03,
    "train.epochs": 40,
}
_VARIANTS = {
    "masked": {
        **_WITHOUT_LABELS,
        "train.objective": "masked",
        "augment.jitter": 0.0,
        "augment.colour": 0.0,
    },
    "finetune": {
        "augment.flip": True,
        "augment.min_crop_area": 0.6,
        # The best after pretraining, in the sweep of that name. From nothing, 0.1 was best.
        "optimizer.learning_rate": 0.003,
        "optimizer.adam_learning_rate": 0.003,
    },
}


def get_config(variant: str = "") -> ConfigDict:
    changes = presets.choose(variant, _VARIANTS) or _WITHOUT_LABELS
    return updated(load_config("custom"), _NETWORK | changes)
