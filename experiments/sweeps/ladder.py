"""Does each of the paper's steps help? The ladder on CIFAR-10, at half of cifar10_cpu's width."""

from widecaps_jax.config import presets

FIXED = {
    "model.stem_widths": (16, 32),
    "model.widths": (64, 128),
    "optimizer.learning_rate": 0.1,  # Every row's best in ladder_search.py.
    "train.epochs": 3,
    "train.flip_average": False,
}
VARIANTS = {name: {"config": f"cifar10_cpu:{name}"} for name in presets.LADDER}
PUBLISHED = {"v1": 94.66, "v2": 95.15, "v3": 95.35, "v4": 95.71, "v5": 96.01}
OVER = {"seed": [0, 1, 2]}
