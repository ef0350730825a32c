"""Pretrained backbones, from the Hugging Face Hub or from a folder of the same files."""

from widecaps_jax.models.hub.layout import Layout
from widecaps_jax.models.hub.module import Pretrained
from widecaps_jax.models.hub.source import describe, weights

__all__ = ["Layout", "Pretrained", "describe", "weights"]
