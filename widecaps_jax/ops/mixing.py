"""1×1 convolutions of tiny images, with weights for each group, and their inputs' moments."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax.ops import backend, native

Images = Float[Array, "batch groups channels pixels"]
Matrices = Float[Array, "groups inputs outputs"]
Vectors = Float[Array, "groups channels"]


def mix(x: Images, weights: Matrices, bias: Vectors) -> Images:
    if backend.current_kernels(x.dtype) == "native":
        return _native_mix(x, weights, bias)
    return jnp.einsum("bgip,gio->bgop", x, weights) + bias[..., None]


def moments(x: Images) -> tuple[Matrices, Vectors]:
    """E[x xᵀ] and E[x] of the channels, over the batch and the pixels."""
    if backend.current_kernels(x.dtype) == "native":
        sums = _native_moments(x)
    else:
        sums = jnp.einsum("bgip,bgop->gio", x, x, precision="highest"), x.sum((0, 3))
    count = x.shape[0] * x.shape[3]
    return sums[0] / count, sums[1] / count


def _products(x: Images, y: Images) -> tuple[Matrices, Vectors]:
    """Σ x yᵀ and Σ y, summed first in shares of the batch, which threads can take."""
    batch, groups, inputs, _ = x.shape
    shares, outputs = min(max(batch // 32, 1), 32), y.shape[2]
    shapes = [(shares, groups, inputs, outputs), (shares, groups, outputs)]
    products, sums = native.call("mix_products", [x, y], shapes)
    return products.sum(0), sums.sum(0)


@jax.custom_vjp
def _native_mix(x: Array, weights: Array, bias: Array) -> Array:
    return native.call("mix", [x, weights, bias], [(len(x), *bias.shape, x.shape[3])])[0]


def _mix_backward(saved: Any, dy: Array) -> tuple[Array, Array, Array]:
    x, weights = saved
    return _native_mix(dy, weights.mT, jnp.zeros(weights.shape[:2])), *_products(x, dy)


_native_mix.defvjp(lambda x, w, bias: (_native_mix(x, w, bias), (x, w)), _mix_backward)


@jax.custom_vjp
def _native_moments(x: Array) -> tuple[Array, Array]:
    return _products(x, x)


_native_moments.defvjp(
    lambda x: (_native_moments(x), x), lambda x, d: (_native_mix(x, d[0] + d[0].mT, d[1]),)
)
