"""What STAR-Caps' supplement leaves open, one change at a time, on CIFAR-10.

One epoch each, scored on validation images.

widecaps sweep --sweep=experiments/sweeps/starcaps_cifar10_search.py --workdir=DIR
"""

CONFIG = "starcaps_cifar10"
FIXED = {
    "data.validation_fraction": 0.1,
    "train.evaluate_test": False,
    "train.epochs": 1,
    "train.dtype": "float32",
    "optimizer.warmup_fraction": 0.05,
    "model.routing_options.noise": True,
    "model.routing_options.sharpness": 8.0,
}
VARIANTS = {
    "start": {},
    "no noise": {"model.routing_options.noise": False},
    "sharpness 16": {"model.routing_options.sharpness": 16.0},
}
