"""Three learning rates for each row of starcaps_ablations.py.

250 steps each, scored on validation images.
"""

from widecaps_jax.config import presets

CONFIG = "starcaps_mnist:cpu"
FIXED = {
    "data.validation_fraction": 0.05,
    "data.train_limit": 16_000,
    "train.epochs": 1,
    "train.evaluate_test": False,
}
VARIANTS = {"whole": {}, **presets.STARCAPS_ABLATIONS}
OVER = {"optimizer.learning_rate": [0.01, 0.03, 0.1]}
