"""Three learning rates for each row of affine_robustness.py.

16,000 images each, scored on untransformed validation images. This is Adam's rate: STAR-Caps trains
with Adam alone, and the other rows use it for all but their convolutions.
"""

_RATES = (0.01, 0.03, 0.1)

CONFIG = "shifted_mnist"
FIXED = {
    "data.validation_fraction": 0.05,
    "data.train_limit": 16_000,
    "train.epochs": 1,
    "train.evaluate_test": False,
}
VARIANTS = {
    f"{name}, {rate}": {"model.routing": name, "optimizer.adam_learning_rate": rate}
    for name in ("fm", "dynamic", "uniform", "none")
    for rate in _RATES
} | {
    f"STAR-Caps, {rate}": {"config": "shifted_mnist:starcaps", "optimizer.learning_rate": rate}
    for rate in _RATES
}
