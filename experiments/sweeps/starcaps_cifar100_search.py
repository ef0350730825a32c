"""What STAR-Caps needs for a hundred classes. Three epochs each, scored on validation images."""

CONFIG = "starcaps_cifar10"
FIXED = {
    "data.name": "cifar100",
    "data.validation_fraction": 0.1,
    "train.evaluate_test": False,
    "train.epochs": 3,
}
_SHARP = {"model.routing_options.sharpness": 32.0}
VARIANTS = {
    "as for CIFAR-10": {},
    "sharpness 32": _SHARP,
    "sharpness 32, a stem of 128": {**_SHARP, "model.stem_widths": (128,)},
}
