"""The WideCaps for CIFAR-10 that a laptop can train in under an hour.

widecaps --config=cifar10_cpu

Variants: the ablation's rows v1 to v5, capsnet and fm_resnet at about this cost, the control
no_capsules, and a router's name, for its authors' head.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, presets, updated

_VARIANTS = {
    **presets.LADDER,
    **presets.HEADS,
    "capsnet": {**presets.CAPSNET, "model.stem_widths": (64,), "model.primary_types": 8},
    "fm_resnet": {**presets.FM_RESNET, "model.depths": (3, 3, 3)},
}


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        **presets.FAST,
        "data.name": "cifar10",
        "model.stem_widths": (32, 64),
        "model.stem_strides": (1, 2),
        "model.depths": (1, 2),
        "model.widths": (128, 256),
        "model.strides": (1, 2),
        "model.init": "he_normal",
        "train.epochs": 24,
        "train.flip_average": True,
    }
    return updated(default_config(), changes | presets.choose(variant, _VARIANTS))
