"""A pretrained network as a backbone."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from widecaps_jax import ops
from widecaps_jax.models.hub import dinov2, resnet
from widecaps_jax.models.hub.layout import Layout
from widecaps_jax.ops.maps import FeatureMap


class Pretrained(nn.Module):
    """Takes grey or colour images of any size, normalised as `Layout.normalization` says.

    A transformer's map holds each patch's token, followed by the class token.

    Attributes:
        layout: A `Layout`, as text.
        size: The longer side that images are resized to. None: the one that it was trained at.
        grid: The most rows and columns of the feature map, which is averaged down to them.
        remat: Recomputes each layer in the backward pass.
    """

    layout: str
    size: int | None = None
    grid: int | None = None
    remat: bool = False

    @nn.compact
    def __call__(self, x: FeatureMap, train: bool = False) -> FeatureMap:
        layout, dtype = Layout.parse(self.layout), x.dtype
        (batch, *shape, channels), x = x.shape, ops.at_least_float32(x)
        x = jax.image.resize(x, (batch, *layout.seen(tuple(shape), self.size), channels), "cubic")
        if channels != 3:
            [mean], [std] = layout.normalization(channels)
            means, stds = np.array([layout.mean, layout.std], np.float32)
            x = (x * std + mean - means) / stds
        if layout.family == "resnet":
            x = resnet.features(x.astype(dtype), train, self.remat, layout.sizes)
        else:
            tokens = dinov2.tokens(x.astype(dtype), self.remat, layout.sizes)
            x = tokens[:, 1:].reshape(batch, *layout.grid(tuple(shape), self.size), -1)
            x = jnp.concatenate([x, jnp.broadcast_to(tokens[:, :1, None], x.shape)], -1)
        grid = layout.grid(tuple(shape), self.size, self.grid)
        return jax.image.resize(x, (batch, *grid, x.shape[-1]), "linear")
