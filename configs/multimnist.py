"""Two overlapping digits an image (Sabour et al. 2017), each reconstructed apart.

widecaps --config=multimnist

Takes the variants of quickstart.py.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, updated


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        "data.name": "mnist",
        "data.task": "overlap",
        "data.canvas_size": 36,
        "augment.shift": 4,
        "model.widths": (64, 128),
        "model.strides": (2, 2),
        "model.decoder_widths": (128, 256),
        "model.attention_capsules": False,
        "optimizer.adam_learning_rate": 0.03,
        "train.epochs": 8,
        "train.log_every_steps": 100,
    }
    return updated(load_config(f"quickstart:{variant}"), changes)
