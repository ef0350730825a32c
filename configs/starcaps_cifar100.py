"""STAR-Caps {128,8,8,8,100} on CIFAR-100. It takes hours on a CPU.

widecaps --config=starcaps_cifar100

Our source gives no size. This one and the sharpness did best on validation images, in the sweep
starcaps_cifar100_search. Takes the variants of starcaps_cifar10.py, whose networks plain, cnn and
deep_stem stay as they are there.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, presets, updated


def get_config(variant: str = "") -> ConfigDict:
    changes: presets.Changes = {"data.name": "cifar100"}
    if not {"plain", "cnn", "deep_stem"} & set(variant.replace(" ", "").split(",")):
        changes |= presets.starcaps_sizes(128, 8, 8, 8) | presets.starcaps_variant(variant, long={})
        changes["model.routing_options.sharpness"] = 32.0
    return updated(load_config(f"starcaps_cifar10:{variant}"), changes)
