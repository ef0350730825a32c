"""Do the ablations of STAR-Caps' supplement hold on MNIST?"""

from widecaps_jax.config import presets

CONFIG = "starcaps_mnist:cpu"
FIXED = {
    "optimizer.learning_rate": 0.03,  # Every row's best in starcaps_ablations_search.py.
    "train.epochs": 2,
}
VARIANTS = {"whole": {}, **presets.STARCAPS_ABLATIONS}
PUBLISHED = {
    "whole": 99.59,
    "no_router": 99.41,
    "separate_weights": "no gain",
    "no_attention": "poor",
}
OVER = {"seed": [0, 1, 2]}
