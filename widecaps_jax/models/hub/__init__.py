"""Pretrained backbones."""

import flax.linen as nn


def backbone(layout: str, size: int | None, remat: bool) -> nn.Module:
    raise NotImplementedError
