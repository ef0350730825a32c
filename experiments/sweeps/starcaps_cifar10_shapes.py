"""What limits STAR-Caps on CIFAR-10? Other networks of under 100,000 parameters, with its recipe.

Ten epochs each, scored on validation images.
"""

CONFIG = "starcaps_cifar10"
FIXED = {"data.validation_fraction": 0.1, "train.evaluate_test": False, "train.epochs": 10}

_POINTWISE = {"model.primary_kernel": 1, "model.primary_stride": 1}
_VECTORS = {"model.votes": "vector", "model.share_votes": True, "model.vote_init_std": 0.25}
VARIANTS = {
    "{32,8,8,8,10}": {},
    "a plain CNN, four convolutions": {"config": "starcaps_cifar10:cnn"},
    "a third capsule layer, a stem of 14": {
        "model.stem_widths": (14,),
        "model.hidden_types": (8, 8, 8),
        "model.hidden_kernels": (3, 3, 3),
        "model.hidden_strides": (2, 1, 1),
    },
    "two convolutions, 1×1 primary capsules": {
        **_POINTWISE,
        "model.stem_widths": (32, 80),
        "model.stem_strides": (1, 2),
    },
    "vector votes, a stem of 28": {**_VECTORS, "model.stem_widths": (28,)},
    "separate weights, estimators 2 wide": {
        "model.routing_options.separate_weights": True,
        "model.routing_options.width": 2,
    },
    "four convolutions, one capsule layer": {"config": "starcaps_cifar10:deep_stem"},
}
