"""Does each of the paper's steps help? The ladder on CIFAR-10, at the size of cifar10_cpu."""

_ROWS = ("v1", "v2", "v3", "v4", "v5", "no_capsules")
FIXED = {"train.epochs": 2, "train.flip_average": False}
VARIANTS = {name: {"config": f"cifar10_cpu:{name}"} for name in _ROWS}
PUBLISHED = {"v1": 94.66, "v2": 95.15, "v3": 95.35, "v4": 95.71, "v5": 96.01}
OVER = {"seed": [0, 1, 2]}
