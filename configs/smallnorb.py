"""smallNORB, trained on some viewpoints and tested on the others.

widecaps --config=smallnorb:azimuth
widecaps --config=smallnorb:elevation

With no variant, all viewpoints are in both splits.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, presets, updated

_VARIANTS = {name: {"data.norb_viewpoints": name} for name in ("azimuth", "elevation")}


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        "data.name": "smallnorb",
        "data.norb_stereo": True,
        "data.image_size": 48,
        "model.crop": 32,
        "augment.shift": 8,
        "augment.jitter": 0.5,
        "train.epochs": 30,
    }
    return updated(load_config("custom"), changes | presets.choose(variant, _VARIANTS))
