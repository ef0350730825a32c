"""Recipes for starcaps_mnist:cpu: 250 steps each, scored on validation images.

widecaps sweep --sweep=experiments/sweeps/starcaps_search.py --workdir=DIR
"""

CONFIG = "starcaps_mnist:cpu"
FIXED = {
    "data.validation_fraction": 0.05,
    "data.train_limit": 16_000,
    "train.evaluate_test": False,
    "train.epochs": 1,
    "model.vote_norm": True,
    "optimizer.learning_rate": 0.01,
}
VARIANTS = {
    "rate 0.01": {},
    "rate 0.03": {"optimizer.learning_rate": 0.03},
    "rate 0.01, no vote norm": {"model.vote_norm": False},
}
