"""The networks. They take plain arguments, never a config."""

from widecaps_jax.models.backbone import Backbone
from widecaps_jax.models.network import CapsuleNetwork

__all__ = ["Backbone", "CapsuleNetwork"]
