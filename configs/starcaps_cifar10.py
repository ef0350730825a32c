"""STAR-Caps {32,8,8,8,10} on CIFAR-10. It takes hours on a CPU.

widecaps --config=starcaps_cifar10
widecaps --config=starcaps_cifar10:no_router

Takes sizes and ablations as starcaps_mnist.py does. The variant plain has that config's layers and
recipe. It sets no option of the router, so it also takes any other model.routing. The variant
cnn is the control, deep_stem has four convolutions below one hidden capsule layer, and long trains
three times as long.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import default_config, presets, updated

# What the paper leaves open, as it did best on validation images.
_FOR_PHOTOGRAPHS = {
    **presets.MUON,
    "model.stem_kernel": 3,
    "model.stem_strides": (1,),
    "model.primary_kernel": 3,
    "model.primary_stride": 2,
    "model.primary_relu": True,
    "model.class_kernel": 3,
    "model.routing_options.offsets": 2.0,
    "model.routing_options.pose_norm": True,
    "model.routing_options.sharpness": 16.0,
    "model.routing_options.gate_units": 2,
    "optimizer.adam_learning_rate": 0.03,
    "optimizer.weight_decay": 0.02,
    "optimizer.warmup_fraction": 0.02,
    "augment.shift": 2,
    "train.epochs": 50,
}

# The control: as many layers and parameters, with convolutions in the place of capsule layers.
_CNN = {
    "model.routing": "none",
    "model.stem_widths": (32, 56, 64, 84),
    "model.stem_strides": (1, 2, 2, 1),
}

# Of the shapes under 100,000 parameters that we tried, the best on validation images.
_DEEP_STEM = {
    "model.stem_widths": (24, 36, 56, 56),
    "model.stem_strides": (1, 1, 2, 1),
    "model.primary_types": 6,
    "model.primary_kernel": 1,
    "model.primary_stride": 1,
    "model.hidden_types": (8,),
    "model.hidden_kernels": (3,),
    "model.hidden_strides": (2,),
}


def get_config(variant: str = "") -> ConfigDict:
    words = variant.replace(" ", "").split(",")
    changes = {
        **presets.STARCAPS,
        **presets.starcaps_sizes(32, 8, 8, 8),
        **({} if "plain" in words else _FOR_PHOTOGRAPHS),
        "data.name": "cifar10",
    }
    if "cnn" in words:
        changes = {key: value for key, value in changes.items() if "routing_options" not in key}
    own = {"plain": {}, "cnn": _CNN, "deep_stem": _DEEP_STEM, "long": {"train.epochs": 150}}
    changes |= presets.starcaps_variant(variant, **own)
    return updated(default_config(), changes)
