"""Fashion-MNIST with a few training images a class: 100, or as many as the variant says.

widecaps --config=few_shots:10
"""

import math

from ml_collections import ConfigDict

from widecaps_jax import errors
from widecaps_jax.config import load_config, updated

_BATCH, _STEPS = 32, 900


def get_config(variant: str = "") -> ConfigDict:
    if variant and not (variant.isdecimal() and int(variant) >= 4):
        raise errors.UserError(f"few_shots takes the images a class, 4 or more, not {variant!r}.")
    shots = int(variant or 100)
    changes = {
        "data.shots": shots,
        "augment.shift": 1,
        "train.batch_size": _BATCH,
        "train.epochs": math.ceil(_STEPS / (10 * shots // _BATCH)),
    }
    return updated(load_config("upright_fashion"), changes)
