"""Many independent convolutions over tiny images, such as a 4×4 pose matrix."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from widecaps_jax.ops import affine, mixing
from widecaps_jax.ops.layers import BatchNorm
from widecaps_jax.ops.votes import grouped_product

_LEAK = 0.01


def _taps(side: int, size: int) -> np.ndarray:
    """`[tap, from, to]`: 1 where that tap of a zero-padded convolution links two pixels."""
    line = np.stack([np.eye(side, k=size // 2 - tap, dtype=np.float32) for tap in range(size)])
    return np.einsum("ayv,bxw->abyxvw", line, line).reshape(size**2, side**2, side**2)


class GridConv(nn.Module):
    """`count` convolutions with batch norm, each with weights of its own.

    Takes `[batch, groups, channels · side²]`, where each group feeds `count / groups` neighbouring
    convolutions, and gives `[batch, count, features · side²]`.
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
        init = nn.initializers.normal((2 / (shape[1] * shape[2])) ** 0.5)
        kernels = self.param("kernels", init, shape).reshape(groups, -1, *shape[1:])
        norm = BatchNorm((self.count, self.features), name="norm")
        y = (self._pointwise if self.size == 1 else self._dense)(x, kernels, norm, train)
        return y.reshape(batch, self.count, self.features * pixels)

    def _pointwise(self, x: Array, kernels: Array, norm: BatchNorm, train: bool) -> Array:
        """The output's statistics follow from the input's, so the norm folds into the weights."""
        groups, _, _, channels, _ = kernels.shape
        x = x.reshape(x.shape[0], groups, channels, self.side**2)
        weights = kernels[:, :, 0].swapaxes(1, 2).reshape(groups, channels, -1)
        moments = None
        if train:
            products, means = mixing.moments(x)
            mean = jnp.sum(means[..., None] * weights, 1)
            square = jnp.sum(jnp.matmul(products, weights, precision="highest") * weights, 1)
            moments = jnp.stack([mean, square]).reshape(2, *norm.shape)
        scale, shift = (part.reshape(groups, -1) for part in norm(moments))
        y = mixing.mix(x, weights * scale[:, None], shift)
        return nn.leaky_relu(y, _LEAK) if self.leaky_relu else y

    def _dense(self, x: Array, kernels: Array, norm: BatchNorm, train: bool) -> Array:
        """On so few pixels a wider convolution is quickest as one dense matrix."""
        batch, groups, inputs = x.shape
        pixels = self.side**2
        dense = jnp.einsum("gntio,tpq->gipnoq", kernels, _taps(self.side, self.size))
        y = grouped_product(x, dense.reshape(groups, inputs, -1))

        # Rows of the batch take the place of pixels, in a few blocks that threads can share.
        blocks = int(np.gcd(batch, 8)) if isinstance(batch, int) else 1
        y = y.reshape(blocks, batch // blocks, self.count * self.features * pixels)
        moments = None
        if train:
            sums = jnp.stack(affine.channel_sums(y)).reshape(2, blocks, *norm.shape, pixels)
            moments = sums.sum((1, 4)) / (batch * pixels)
        scale, shift = (jnp.repeat(part.ravel(), pixels) for part in norm(moments))
        return affine.evaluate(affine.Affine(y, scale, shift), relu=self.leaky_relu, leak=_LEAK)
