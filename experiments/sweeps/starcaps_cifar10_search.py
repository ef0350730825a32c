"""What STAR-Caps' supplement leaves open, one change at a time, on CIFAR-10.

Two epochs each, scored on validation images.

widecaps sweep --sweep=experiments/sweeps/starcaps_cifar10_search.py --workdir=DIR
"""

CONFIG = "starcaps_cifar10"
FIXED = {
    "data.validation_fraction": 0.1,
    "train.evaluate_test": False,
    "train.epochs": 2,
    "train.batch_size": 128,
    "train.dtype": "float32",
    "optimizer.name": "adamw",
    "optimizer.learning_rate": 0.03,
    "loss.name": "spread",
}
VARIANTS = {
    "start": {},
    "cross-entropy": {"loss.name": "cross_entropy"},
    "no noise": {"model.routing_options.noise": False},
    "no router": {"model.routing_options.router": False},
    "rate 0.1": {"optimizer.learning_rate": 0.1},
    "width 3": {"model.routing_options.width": 3},
}
