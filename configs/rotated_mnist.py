"""Digits at any angle, with 10,000 to train on. The set is made here, after Larochelle et al.'s.

widecaps --config=rotated_mnist
widecaps --config=rotated_mnist:p4

The variant p4 is equivariant, and twice as wide, which gives it as many parameters. p4_large is
wider and deeper, and trains longer, on digits that are turned anew in every step.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, presets, updated

_P4 = {
    "model.symmetry": "p4",
    "model.stem_widths": (32, 64),
    "model.widths": (64, 128),
    "model.primary_types": 8,
}
_LARGE = {
    **_P4,
    "model.stem_strides": (1, 2),
    "model.depths": (1, 2),
    "augment.rotation": 180.0,
    "augment.shift": 1,
    "loss.label_smoothing": 0.1,
    "train.epochs": 30,
}


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        "data.name": "mnist",
        "data.task": "rotated",
        "model.attention_capsules": False,
        "optimizer.adam_learning_rate": 0.03,
        "train.epochs": 20,
        "train.log_every_steps": 100,
        **presets.choose(variant, {"p4": _P4, "p4_large": _LARGE}),
    }
    return updated(load_config("quickstart"), changes)
