"""Does each of the paper's steps help? The ladder on CIFAR-10, with rows of equal cost.

A basic layer has six times the weights of a bottleneck of its width, so those rows are narrower.
"""

from widecaps_jax.config import presets

_BASIC = ("v1", "v2", "v3")

FIXED = {"model.stem_widths": (16, 32), "train.epochs": 6, "train.flip_average": False}
VARIANTS = {
    name: {
        "config": f"cifar10_cpu:{name}",
        "model.widths": (32, 64) if name in _BASIC else (96, 128),
        **({"model.control": "matched"} if name == "no_capsules" else {}),
    }
    for name in presets.LADDER
}
SEARCH = {"changes": {"train.epochs": 2}}
PUBLISHED = {"v1": 94.66, "v2": 95.15, "v3": 95.35, "v4": 95.71, "v5": 96.01}
OVER = {"seed": [0, 1, 2]}
