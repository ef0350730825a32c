"""A small WideCaps for your own images, signals or volumes. Its sizes adapt to the data.

widecaps --config=custom --config.data.path=PATH
widecaps --config=custom --config.data.path=PATH --config.data.target=number
"""

from ml_collections import ConfigDict

from widecaps_jax.config import adapt, default_config, presets, updated


def get_config() -> ConfigDict:
    changes = {
        **presets.FAST,
        "data.validation_fraction": 0.1,
        "augment.flip": False,  # A mirrored digit or letter may be another class.
        **dict.fromkeys(adapt.FOR_IMAGES),  # These depend on the number of axes.
        "model.stem_widths": (16, 32),
        "model.stem_strides": None,
        "model.depths": (1, 2),
        "model.widths": (64, 128),
        "model.strides": None,
        "model.init": "he_normal",
        "model.primary_stride": None,
        "train.batch_size": None,
        "train.epochs": None,
    }
    return updated(default_config(), changes)
