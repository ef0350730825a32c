"""Pretrained backbones, from the Hugging Face Hub or from a folder of the same files."""

import flax.linen as nn

from widecaps_jax.models.hub.layout import Layout
from widecaps_jax.models.hub.module import Pretrained
from widecaps_jax.models.hub.source import describe, weights

__all__ = ["Layout", "Pretrained", "backbone", "describe", "weights"]


def backbone(layout: str, size: int | None, remat: bool) -> nn.Module:
    return Pretrained(layout, size, remat)
