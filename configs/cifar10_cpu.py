from widecaps_jax.config import default_config, presets, updated


def get_config(variant=""):
    return updated(
        default_config(),
        {**presets.MUON, "data.name": "cifar10", "augment.shift": 2, "loss.label_smoothing": 0.1},
    )
