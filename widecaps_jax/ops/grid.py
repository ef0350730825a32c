"""Many independent convolutions over tiny images, such as a 4×4 pose matrix."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax.ops.norm import Norm, of_present
from widecaps_jax.ops.twins import twinned

Images = Float[Array, "batch groups channels pixels"]
Kernels = Float[Array, "count taps inputs outputs"]
Layer = tuple[Kernels, Norm]
LEAST_TOTAL = 1e-12  # Added to a total of attention, which is divided by.


class Pooled(NamedTuple):
    """Images x pooled over their channels c by an attention a.

    Attributes:
        mean: Σ_c a · x / Σ_c a, at each pixel.
        total: Σ_c a, at each pixel.
        by_channel: The mean of a over the pixels.
    """

    mean: Float[Array, "batch count pixels"]
    total: Float[Array, "batch count pixels"]
    by_channel: Float[Array, "batch count channels"]


@twinned
def normed_grid_conv(x: Images, kernels: Kernels, norm: Norm, train: bool) -> Images:
    """`count` zero-padded convolutions of square images, each followed by its own batch norm.

    Each group of x feeds `count / groups` neighbouring convolutions. `norm` takes E[y] and E[y²]
    (None unless training), and gives the scale and shift, all `[count, outputs]`.
    """
    batch, groups, inputs, pixels = x.shape
    count, taps, _, outputs = kernels.shape
    side, size = math.isqrt(pixels), math.isqrt(taps)
    margins = [(0, 0)] * 3 + [(size // 2, size // 2)] * 2
    padded = jnp.pad(x.reshape(batch, groups, inputs, side, side), margins)
    shifted = [padded[..., r : r + side, c : c + side] for r in range(size) for c in range(size)]
    windows = jnp.stack(shifted, 2).reshape(batch, groups, taps, inputs, pixels)
    y = jnp.einsum("bgtip,gntio->bgnop", windows, kernels.reshape(groups, -1, *kernels.shape[1:]))
    y = y.reshape(batch, count, outputs, pixels)
    scale, shift = norm(jnp.stack([y.mean((0, 3)), jnp.square(y).mean((0, 3))]) if train else None)
    return y * scale[..., None] + shift[..., None]


def pooled(x: Images, attention: Float[Array, "batch count channels pixels"]) -> Pooled:
    """Each group of x is pooled by `count / groups` neighbouring attentions."""
    total = attention.sum(2) + LEAST_TOTAL
    grouped = attention.reshape(*x.shape[:2], attention.shape[1] // x.shape[1], *x.shape[2:])
    weighted = jnp.sum(grouped * x[:, :, None], 3).reshape(total.shape)
    return Pooled(weighted / total, total, attention.mean(3))


@twinned
def attention_pool(
    x: Float[Array, "batch channels groups pixels"],
    layers: Sequence[Layer],
    activations: Sequence[Callable[[Array], Array]],
    train: bool,
) -> Pooled:
    """Pools x by the attention that small networks compute from it, a `normed_grid_conv` a layer.

    On a CPU, layers of 1×1, 3×3 and 1×1 with `leaky_relu`, `leaky_relu` and `sigmoid` run as one
    kernel that never stores the attention. Any other network runs as it is written here.
    """
    attention = images = x.swapaxes(1, 2)
    for (kernels, norm), activation in zip(layers, activations, strict=True):
        attention = activation(normed_grid_conv(attention, kernels, norm, train))
    return pooled(images, attention)


def masked_attention_pool(
    x: Float[Array, "batch channels groups pixels"],
    layers: Sequence[Layer],
    activations: Sequence[Callable[[Array], Array]],
    train: bool,
    mask: Float[Array, "batch channels groups"],
) -> Pooled:
    """Masked channels must be 0, and get no attention. A group of only those counts in no norm."""
    attention = images = x.swapaxes(1, 2)
    mask = jnp.repeat(mask.swapaxes(1, 2), len(layers[0][0]) // x.shape[2], 1)[..., None]
    is_present = mask.any(2, keepdims=True)
    for (kernels, norm), activation in zip(layers, activations, strict=True):
        norm = of_present(norm, is_present.mean((0, 3), jnp.float32))
        attention = activation(normed_grid_conv(attention, kernels, norm, train)) * is_present
    return pooled(images, attention * mask)
