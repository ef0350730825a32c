"""DINOv2's vision transformer (Oquab et al. 2023), as transformers computes it."""

import math
import re
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from widecaps_jax import errors, ops
from widecaps_jax.ops.maps import FeatureMap

_CUBIC = -0.75  # PyTorch's. `jax.image.resize` has −0.5.
_REQUIRED = {"hidden_act": "gelu", "qkv_bias": True, "use_swiglu_ffn": False, "num_channels": 3}
_NAMES = [
    (r"^encoder\.layer\.(\d+)", lambda found: f"layer{int(found[1]) + 1}"),
    (r"attention\.attention\.|mlp\.", ""),
    (r"attention\.output\.dense", "output"),
    (r"layer_scale1\.lambda1", "attention_scale"),
    (r"layer_scale2\.lambda1", "mlp_scale"),
    (r"^embeddings\.patch_embeddings\.projection", "embedding.patches"),
    (r"^layernorm", "norm"),
    (r"(norm\d?)\.weight", r"\1.scale"),
    (r"weight$", "kernel"),
]


def _cubic_weights(old: int, new: int) -> np.ndarray:
    """`[new, old]`: PyTorch's bicubic interpolation along one axis."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    d = np.abs(centres - taps)
    near, far = ((_CUBIC + 2) * d - _CUBIC - 3) * d * d + 1, _CUBIC * (d - 1) * (d - 2) ** 2
    chosen = taps.clip(0, old - 1)[..., None] == np.arange(old)
    return (np.where(d <= 1, near, far)[..., None] * chosen).sum(1).astype(np.float32)


def _dense(x: Array, width: int, name: str) -> Array:
    return nn.Dense(width, dtype=x.dtype, name=name)(x)


class Layer(nn.Module):
    """Computes in `dtype`, and keeps the sum of the branches in the type of x."""

    heads: int
    hidden: int
    epsilon: float
    dtype: jnp.dtype

    @nn.compact
    def __call__(self, x: Array) -> Array:
        batch, tokens, width = x.shape
        y = nn.LayerNorm(self.epsilon, self.dtype, name="norm1")(x)
        query, key, value = (
            _dense(y, width, name).reshape(batch, tokens, self.heads, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = (query * query.shape[-1] ** -0.5) @ key.swapaxes(2, 3)
        y = nn.softmax(ops.at_least_float32(scores)).astype(self.dtype) @ value
        y = _dense(y.swapaxes(1, 2).reshape(x.shape), width, "output")
        x += y * self.param("attention_scale", nn.initializers.ones, (width,))
        y = _dense(nn.LayerNorm(self.epsilon, self.dtype, name="norm2")(x), self.hidden, "fc1")
        y = _dense(y * (1 + lax.erf(y * 0.5**0.5)) / 2, width, "fc2")
        return x + y * self.param("mlp_scale", nn.initializers.ones, (width,))


class Embedding(nn.Module):
    """The class token, then a token for each patch."""

    width: int
    patch: int
    grid: int

    @nn.compact
    def __call__(self, x: FeatureMap) -> Array:
        batch, rows, columns = x.shape[0], x.shape[1] // self.patch, x.shape[2] // self.patch
        x = x.reshape(batch, rows, self.patch, columns, -1).swapaxes(2, 3)
        x = _dense(x.reshape(batch, rows * columns, -1), self.width, "patches")
        start = nn.initializers.normal(0.02)
        first = self.param("class_bias", start, (self.width,))
        places = self.param("position_bias", start, (self.grid, self.grid, self.width))
        down, across = (_cubic_weights(self.grid, n) for n in (rows, columns))
        places = jnp.einsum("ri,cj,ijw->rcw", down, across, places, precision="highest")
        first = jnp.broadcast_to(first, (batch, 1, self.width))
        return jnp.concatenate([first, x + places.reshape(-1, self.width)], axis=1)


def tokens(x: FeatureMap, remat: bool, sizes: Mapping[str, Any]) -> Array:
    """transformers' `last_hidden_state`. Makes its layers in the module that calls it."""
    y = Embedding(sizes["width"], sizes["patch"], sizes["grid"], name="embedding")(x)
    make = nn.remat(Layer) if remat else Layer
    for i in range(sizes["depth"]):
        y = make(sizes["heads"], sizes["hidden"], sizes["epsilon"], x.dtype, name=f"layer{i + 1}")(
            y
        )
    return nn.LayerNorm(sizes["epsilon"], x.dtype, name="norm")(y)


def sizes_of(config: Mapping[str, Any], shapes: Mapping[str, list[int]]) -> dict[str, Any]:
    if other := [f"{k}={config[k]}" for k, v in _REQUIRED.items() if config.get(k, v) != v]:
        raise NotImplementedError(f"it is a DINOv2 with {errors.listed(other)}")
    width, heads, patch = (
        int(config[key]) for key in ("hidden_size", "num_attention_heads", "patch_size")
    )
    if width % heads:
        raise NotImplementedError(f"its {heads} heads do not divide its width, {width}")
    return {
        "width": width,
        "depth": int(config["num_hidden_layers"]),
        "heads": heads,
        "hidden": int(width * config.get("mlp_ratio", 4)),
        "patch": patch,
        "grid": config["image_size"] // patch,
        "epsilon": float(config.get("layer_norm_eps", 1e-6)),
    }


def converted(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The variables by dotted path."""
    left = {key.removeprefix("dinov2."): x for key, x in tensors.items()}
    [[first]], [places] = (
        left.pop(f"embeddings.{k}") for k in ("cls_token", "position_embeddings")
    )
    grid = math.isqrt(len(places) - 1)
    found = {
        "params.embedding.class_bias": first + places[0],
        "params.embedding.position_bias": places[1:].reshape(grid, grid, -1),
    }
    for key, x in left.items():
        if not key.startswith(("classifier.", "embeddings.mask_token")):
            for old, new in _NAMES:
                key = re.sub(old, new, key)  # type: ignore[call-overload]
            x = x.transpose(0, 2, 3, 1).reshape(len(x), -1) if x.ndim == 4 else x
            found[f"params.{key}"] = x.T
    return found
