"""Digits at random places on a 40×40 canvas: the training set of the affNIST protocol.

widecaps --config=shifted_mnist --workdir=runs/shifted
widecaps equivariance --workdir=runs/shifted          # affNIST-style, generated here
widecaps eval --workdir=runs/shifted --data=test.mat  # the real affNIST, if you have it

The network is the quickstart's; with the variant starcaps, that of starcaps_mnist:cpu; and with
starcaps_full, the paper's {32,8,16,16,10}. Each has one more stride of 2, for the larger images.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, presets, updated

_PROTOCOL = {"data.name": "mnist", "data.canvas_size": 40, "augment.shift": 6}
_STARCAPS = {"starcaps": "starcaps_mnist:cpu", "starcaps_full": "starcaps_mnist"}


def get_config(variant: str = "") -> ConfigDict:
    if presets.choose(variant, dict.fromkeys(_STARCAPS, _PROTOCOL)):
        changes = {**_PROTOCOL, "model.hidden_strides": (2, 2)}
        return updated(load_config(_STARCAPS[variant]), changes)
    return updated(
        load_config("quickstart"),
        {**_PROTOCOL, "model.strides": (2, 2), "train.log_every_steps": 50},
    )
