"""Three learning rates for each row of routers.py: one epoch each, scored on validation images.

This is Adam's rate, which the votes, the routers and the norms train with.
"""

from widecaps_jax.routing import registry

CONFIG = "quickstart"
FIXED = {
    "data.name": "fashion_mnist",
    "data.validation_fraction": 0.1,
    "model.attention_capsules": False,
    "train.epochs": 1,
    "train.evaluate_test": False,
}
OVER = {
    "model.routing": [*registry.BUILT_IN, "none"],
    "optimizer.adam_learning_rate": [0.01, 0.03, 0.1],
}
