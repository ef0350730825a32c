"""Does routing matter, and at what cost in time? Every router on one backbone, on Fashion-MNIST."""

from widecaps_jax.routing import registry

CONFIG = "quickstart"
FIXED = {"data.name": "fashion_mnist", "model.attention_capsules": False, "train.epochs": 8}
OVER = {"model.routing": [*registry.BUILT_IN, "none"], "seed": [0, 1, 2]}
