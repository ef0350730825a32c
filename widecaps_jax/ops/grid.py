"""Many independent convolutions over tiny images, such as a 4×4 pose matrix."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from widecaps_jax.ops import affine
from widecaps_jax.ops.layers import BatchNorm
from widecaps_jax.ops.votes import grouped_product


def _taps(side: int, size: int) -> np.ndarray:
    """`[tap, from, to]`: 1 where that tap of a zero-padded convolution links two pixels."""
    line = np.stack([np.eye(side, k=size // 2 - tap, dtype=np.float32) for tap in range(size)])
    return np.einsum("ayv,bxw->abyxvw", line, line).reshape(size**2, side**2, side**2)


class GridConv(nn.Module):
    """`count` convolutions with batch norm, each with weights of its own.

    Takes `[batch, groups, channels · side²]`, where each group feeds `count / groups` neighbouring
    convolutions, and gives `[batch, count, features · side²]`. On so few pixels a convolution is
    quickest as one dense matrix.
    """

    count: int
    side: int
    features: int
    size: int
    leaky_relu: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "batch groups inputs"], train: bool) -> Array:
        batch, groups, inputs = x.shape
        pixels = self.side**2
        shape = (self.count, self.size**2, inputs // pixels, self.features)
        kernels = self.param(
            "kernels", nn.initializers.normal((2 / (shape[1] * shape[2])) ** 0.5), shape
        )
        kernels = kernels.reshape(groups, -1, *shape[1:])
        dense = jnp.einsum("gntio,tpq->gipnoq", kernels, _taps(self.side, self.size))
        y = grouped_product(x, dense.reshape(groups, inputs, -1))

        # Rows of the batch take the place of pixels, in a few blocks that threads can share.
        blocks = int(np.gcd(batch, 8)) if isinstance(batch, int) else 1
        y = y.reshape(blocks, batch // blocks, self.count * self.features * pixels)
        moments = None
        if train:
            sums = jnp.stack(affine.channel_sums(y)).reshape(
                2, blocks, self.count, self.features, pixels
            )
            moments = sums.sum((1, 4)) / (batch * pixels)
        scale, shift = BatchNorm((self.count, self.features), name="norm")(moments)
        normed = affine.Affine(y, *(jnp.repeat(x.ravel(), pixels) for x in (scale, shift)))  # type: ignore[arg-type]
        y = affine.evaluate(normed, relu=self.leaky_relu, leak=0.01)
        return y.reshape(batch, self.count, self.features * pixels)
