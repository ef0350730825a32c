"""A config that trains in a second or two, for 8×8 images."""

from widecaps_jax.config import default_config, updated


def get_config():
    changes = {
        "augment.shift": 1,
        "model.stem_widths": (8,),
        "model.stem_strides": (1,),
        "model.depths": (1,),
        "model.widths": (16,),
        "model.strides": (1,),
        "model.se_units": 4,
        "model.primary_types": 2,
        "model.vote_init_std": 2.0,
        "optimizer.learning_rate": 0.05,
        "train.epochs": 4,
        "train.batch_size": 16,
        "train.log_every_steps": 2,
        "train.checkpoint_every_steps": 8,
    }
    return updated(default_config(), changes)
