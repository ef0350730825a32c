"""Configs: the keys, their defaults, and the files that change them."""

from widecaps_jax.config.loading import load_config
from widecaps_jax.config.values import default_config, updated

__all__ = ["default_config", "load_config", "updated"]
