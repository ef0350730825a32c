"""Three learning rates for each row of ladder.py: 125 steps each, scored on validation images.

This is Muon's rate, which the convolutions train with.
"""

from widecaps_jax.config import presets

FIXED = {
    "model.stem_widths": (16, 32),
    "model.widths": (64, 128),
    "data.validation_fraction": 0.1,
    "data.train_limit": 16_000,
    "train.epochs": 1,
    "train.evaluate_test": False,
    "train.flip_average": False,
}
VARIANTS = {name: {"config": f"cifar10_cpu:{name}"} for name in presets.LADDER}
OVER = {"optimizer.learning_rate": [0.01, 0.03, 0.1]}
