"""Capsule networks in JAX and Flax: WideCaps, STAR-Caps, and routing as a part you swap."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from widecaps_jax.api import train_and_evaluate
    from widecaps_jax.config import default_config, load_config
    from widecaps_jax.errors import DivergedError, Interrupted, UserError
    from widecaps_jax.estimators import CapsuleClassifier, CapsuleRegressor
    from widecaps_jax.model import Model, load

__version__ = "0.2.0"
__all__ = [
    "CapsuleClassifier",
    "CapsuleRegressor",
    "DivergedError",
    "Interrupted",
    "Model",
    "UserError",
    "default_config",
    "load",
    "load_config",
    "train_and_evaluate",
]

# Imported on first use, so that `--help` and the data readers do not wait for JAX.
_HOMES = {
    "api": ("train_and_evaluate",),
    "config": ("default_config", "load_config"),
    "errors": ("DivergedError", "Interrupted", "UserError"),
    "estimators": ("CapsuleClassifier", "CapsuleRegressor"),
    "model": ("Model", "load"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    if name in ("config", "data", "layers", "losses", "models", "ops", "routing"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
