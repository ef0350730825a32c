"""Are capsules more robust to affine transforms, and their poses more equivariant?

Run it with --equivariance.
"""

_RATE = 0.1  # Every row's best in affine_robustness_search.py.

CONFIG = "shifted_mnist"
FIXED = {"train.epochs": 8}
VARIANTS = {
    name: {"model.routing": name, "optimizer.adam_learning_rate": _RATE}
    for name in ("fm", "dynamic", "uniform", "none")
} | {"STAR-Caps": {"config": "shifted_mnist:starcaps", "optimizer.learning_rate": _RATE}}
# On the real affNIST, with other networks.
PUBLISHED = {"fm": 93.85, "dynamic": 79, "none": 66, "STAR-Caps": 93.03}
OVER = {"seed": [0, 1, 2]}
