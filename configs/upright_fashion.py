"""Upright Fashion-MNIST, for testing on turned and on attacked images.

widecaps --config=upright_fashion --config.model.symmetry=p4 --workdir=runs/upright
widecaps equivariance --workdir=runs/upright
widecaps attack --model=runs/upright --epsilon=0.03

Takes the variants of quickstart.py.
"""

from ml_collections import ConfigDict

from widecaps_jax.config import load_config, updated


def get_config(variant: str = "") -> ConfigDict:
    changes = {
        "data.name": "fashion_mnist",
        "model.attention_capsules": False,
        "optimizer.adam_learning_rate": 0.03,
        "train.log_every_steps": 100,
    }
    return updated(load_config(f"quickstart:{variant}"), changes)
