"""From class capsules back to pixels."""

import math

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax import ops
from widecaps_jax.layers.conv import Conv
from widecaps_jax.ops.maps import FeatureMap


def kept_capsules(poses: Float[Array, "batch classes dim"], labels: Array | None) -> Array:
    """1 for each capsule that is kept: the labels', or without labels the longest."""
    chex.assert_rank(poses, 3)
    kept = ops.length(poses).argmax(-1) if labels is None else jnp.asarray(labels)
    batch = {1, poses.shape[0]} if isinstance(poses.shape[0], int) else None
    chex.assert_shape(kept, (batch,) if kept.ndim == 1 else (batch, ..., poses.shape[1]))
    return jax.nn.one_hot(kept, poses.shape[1], dtype=poses.dtype) if kept.ndim == 1 else kept


class Decoder(nn.Module):
    """Sabour et al.'s reconstruction of the pixels, in 0..1, from one class's pose.

    Attributes:
        widths: Of its hidden dense layers.
        image_shape: The sides of an example, and its channels.
        symmetry: That of the poses. Each is then decoded in every orientation, and the images are
            turned back and averaged, so that a turned image has the turned reconstruction.
    """

    widths: tuple[int, ...]
    image_shape: tuple[int, ...]
    symmetry: str | None = None

    @nn.compact
    def __call__(
        self, poses: Float[Array, "batch classes dim"], labels: Array | None = None
    ) -> Float[Array, "batch ..."]:
        """`labels` choose the capsule that is kept. Without them, the longest is.

        As 0 and 1 in `[batch, classes]` they keep several; `[batch, pictures, classes]` gives
        so many pictures.
        """
        poses = poses.squeeze(tuple(range(1, poses.ndim - 2)))  # A grid of one position.
        kept = kept_capsules(poses, labels)
        x = (poses[:, None] if kept.ndim == 3 else poses) * kept[..., None]
        *hidden, last = (nn.Dense(n) for n in (*self.widths, math.prod(self.image_shape)))

        def decoded(x: jax.Array) -> jax.Array:
            x = x.reshape(*x.shape[:-2], math.prod(x.shape[-2:]))
            for layer in hidden:
                x = nn.relu(layer(x))
            return last(x).reshape(*x.shape[:-1], *self.image_shape)

        return nn.sigmoid(ops.Group(self.symmetry).averaged(decoded, x))


class PixelDecoder(nn.Module):
    """SegCaps' reconstruction of each pixel, in 0..1, from the features at that pixel."""

    channels: int

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        for width in (64, 128):
            x = Conv(width, norm=False, relu=True)(x)
        return nn.sigmoid(ops.at_least_float32(Conv(self.channels, norm=False)(x)))
