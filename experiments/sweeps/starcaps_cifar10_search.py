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
}
VARIANTS = {
    "starcaps_cifar10": {},
    "no noise on the gates": {"model.routing_options.noise": False},
    "sharpness 32": {"model.routing_options.sharpness": 32.0},
    "a third of the rates": {"optimizer.learning_rate": 0.01, "optimizer.adam_learning_rate": 0.01},
    "Adam alone": {"optimizer.name": "adamw"},
    "estimators 2 wide": {"model.routing_options.width": 2},
    "no shift of the votes": {"model.routing_options.offsets": 0.0},
    "no norm of the poses": {"model.routing_options.pose_norm": False},
    "plain activation, spread loss": {"model.routing_options.sharpness": 0.0},
    "stem at stride 2, 1×1 primary capsules": {
        "model.stem_kernel": 5,
        "model.stem_strides": (2,),
        "model.primary_kernel": 1,
        "model.primary_stride": 1,
    },
    "three times the rates": {"optimizer.learning_rate": 0.1, "optimizer.adam_learning_rate": 0.1},
}
