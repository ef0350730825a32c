"""WideCaps on CIFAR-10 with the paper's recipe, which is what the defaults are. Needs a GPU.

widecaps --config=configs/cifar10.py
widecaps --config=configs/cifar10.py:v3

Variants: the ablation's rows v1 to v5, capsnet, capsnet_mnist and fm_resnet; the control
no_capsules; a router's name, for its authors' head; and fast, the paper's model under our recipe,
which is the more accurate one.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, presets, updated

_VARIANTS = {
    **presets.LADDER,
    **presets.HEADS,
    "capsnet": presets.CAPSNET_CIFAR10,
    "capsnet_mnist": presets.CAPSNET,
    "fm_resnet": {
        **presets.FM_RESNET,
        "optimizer.learning_rate": 0.1,
        "optimizer.weight_decay": 2e-4,
        "optimizer.decay_at_epochs": (81, 122),
        "optimizer.decay_factor": 0.1,
        "train.epochs": 163,
    },
    "fast": {
        **presets.MUON,
        "optimizer.skip_rate": 0.1,
        "optimizer.adam_learning_rate": 0.01,
        "optimizer.weight_decay": 0.03,
        "optimizer.warmup_fraction": 0.05,
        "loss.label_smoothing": 0.1,
        "augment.trivial": 1.0,
        "augment.cutout": 16,
        "train.batch_size": 512,
        "train.epochs": 350,
        "train.checkpoint_every_steps": 10_000,
        "train.flip_average": True,
    },
}


def get_config(variant: str = "") -> ConfigDict:
    return updated(default_config(), {"data.name": "cifar10", **presets.choose(variant, _VARIANTS)})
