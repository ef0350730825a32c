"""Are capsules more robust to affine transforms, and their poses more equivariant?

Run it with --equivariance.
"""

CONFIG = "shifted_mnist"
FIXED = {"train.epochs": 4}
VARIANTS = {
    **{name: {"model.routing": name} for name in ("fm", "dynamic", "uniform", "none")},
    "STAR-Caps": {"config": "shifted_mnist:starcaps"},
}
# On the real affNIST, with other networks.
PUBLISHED = {"fm": 93.85, "dynamic": 79, "uniform": 93.21, "none": 66, "STAR-Caps": 93.03}
OVER = {"seed": [0, 1, 2]}
