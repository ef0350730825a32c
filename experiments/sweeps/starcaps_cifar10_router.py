"""Does STAR-Caps' router help on CIFAR-10? Two epochs, scored on validation images."""

CONFIG = "starcaps_cifar10"
FIXED = {
    "data.validation_fraction": 0.1,
    "train.evaluate_test": False,
    "train.epochs": 2,
    "train.dtype": "float32",
}
VARIANTS = {"whole": {}, "no_router": {"model.routing_options.router": False}}
OVER = {"seed": [0, 1, 2]}
BASELINE = "whole"
