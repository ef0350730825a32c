"""Sizes and recipes for cifar10_cpu: two epochs each, scored on validation images.

widecaps sweep --sweep=experiments/sweeps/cifar10_search.py --workdir=DIR
"""

CONFIG = "cifar10_cpu"
FIXED = {
    "data.validation_fraction": 0.1,
    "train.evaluate_test": False,
    "train.epochs": 2,
    "model.stem_widths": (32, 64),
    "model.stem_strides": (1, 2),
    "model.stem_norm": True,
    "model.depths": (1, 2),
    "model.widths": (128, 256),
    "model.strides": (1, 2),
    "model.inner_ratios": (0.25, 0.5),
    "model.init": "identity",
    "train.flip_average": False,
    "optimizer.learning_rate": 0.03,
    "optimizer.adam_learning_rate": 0.01,
}
_SMALL = {"model.stem_widths": (16, 32), "model.widths": (64, 128)}
VARIANTS = {
    "small": _SMALL,
    "small, no stem norm": {**_SMALL, "model.stem_norm": False},
    "small, Adam 0.03": {**_SMALL, "optimizer.adam_learning_rate": 0.03},
    "small, He normal": {**_SMALL, "model.init": "he_normal"},
    "small, batch 64": {**_SMALL, "train.batch_size": 64},
    "small, no attention": {**_SMALL, "model.attention_capsules": False},
    "wide": {},
    "deep": {"model.depths": (2, 3), "model.widths": (64, 128), "model.inner_ratios": (0.5, 0.5)},
}
