"""Recipes for fashion_mnist_cpu: two epochs each, scored on validation images.

widecaps sweep --sweep=experiments/sweeps/fashion_mnist_search.py --workdir=DIR
"""

CONFIG = "fashion_mnist_cpu"
FIXED = {
    "data.validation_fraction": 0.1,
    "train.evaluate_test": False,
    "train.epochs": 2,
    "train.flip_average": False,
    "augment.shift": 1,
    "model.widths": (128, 256),
}
VARIANTS = {
    "wide": {},
    "narrow": {"model.widths": (64, 128)},
    "wide, shift 2": {"augment.shift": 2},
}
