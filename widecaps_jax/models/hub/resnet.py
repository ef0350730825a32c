"""timm's plain ResNets (He et al. 2016), with the stride in the 3×3 convolution."""

import re
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from widecaps_jax import errors, ops
from widecaps_jax.layers.conv import Conv
from widecaps_jax.ops.maps import FeatureMap

_HARMLESS = {"layers", "channels", "num_classes", "drop_rate", "drop_path_rate", "zero_init_last"}
_PLACES = {
    "weight": "params.{}.norm.scale",
    "bias": "params.{}.norm.bias",
    "running_mean": "batch_stats.{}.norm.mean",
    "running_var": "batch_stats.{}.norm.var",
}


def _padded(x: FeatureMap, margin: int) -> FeatureMap:
    return jnp.pad(x, ((0, 0), (margin, margin), (margin, margin), (0, 0)))


def _conv(x: FeatureMap, train: bool, width: int, size: int, stride: int, name: str) -> ops.Scaled:
    """PyTorch pads both sides evenly, which `SAME` does only at stride 1."""
    if stride == 1 or size == 1:
        return Conv(width, size, stride, name=name).scaled(x, train)
    return Conv(width, size, stride, "VALID", name=name).scaled(_padded(x, size // 2), train)


class Layer(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: FeatureMap, train: bool) -> FeatureMap:
        width, stride = self.width, self.stride
        plan = [(width, 3, stride), (width, 3, 1)]
        if self.bottleneck:
            plan = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        y = _conv(x, train, *plan[0], "conv1")
        for i, sizes in enumerate(plan[1:], start=2):
            y = _conv(ops.combine(y, relu=True), train, *sizes, f"conv{i}")
        skip, outputs = ops.Scaled(x), y.x.shape[-1]
        if stride > 1 or x.shape[-1] != outputs:
            skip = _conv(x, train, outputs, 1, stride, "downsample")
        return ops.combine(y, skip, relu=True)


def features(x: FeatureMap, train: bool, remat: bool, sizes: Mapping[str, Any]) -> FeatureMap:
    """Makes its layers in the module that calls it."""
    x = ops.combine(_conv(x, train, sizes["stem"], 7, 2, "stem"), relu=True)
    x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
    make = nn.remat(Layer, static_argnums=(2,)) if remat else Layer
    for stage, (depth, width) in enumerate(zip(sizes["depths"], sizes["widths"], strict=True)):
        for i in range(depth):
            stride, name = 2 if stage and not i else 1, f"stage{stage + 1}_layer{i + 1}"
            x = make(width, stride, sizes["bottleneck"], name=name)(x, train)
    return x


def sizes_of(config: Mapping[str, Any], shapes: Mapping[str, list[int]]) -> dict[str, Any]:
    """timm's config only names the network, so the sizes are read from its tensors."""
    if unknown := sorted(config.get("model_args", {}).keys() - _HARMLESS):
        raise NotImplementedError(f"its model_args change the network: {errors.listed(unknown)}")
    stages = [f"layer{i}" for i in (1, 2, 3, 4)]
    return {
        "stem": shapes["conv1.weight"][0],
        "depths": [len({k.split(".")[1] for k in shapes if k.startswith(s)}) for s in stages],
        "widths": [shapes[f"{stage}.0.conv1.weight"][0] for stage in stages],
        "bottleneck": "layer1.0.conv3.weight" in shapes,
    }


def converted(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The variables by dotted path. A tensor that has no place here keeps its name."""
    found = {}
    for key, x in tensors.items():
        if key.startswith("fc.") or key.endswith(".num_batches_tracked"):
            continue
        pattern = r"(?:layer(\d)\.(\d+)\.)?(?:(?:conv|bn)(\d)|downsample\.[01])\.(\w+)"
        if not (parts := re.fullmatch(pattern, key)) or parts[4] not in _PLACES:
            found[key] = x
            continue
        stage, layer, number, leaf = parts.groups()
        inner = f"conv{number}" if number else "downsample"
        module = f"stage{stage}_layer{int(layer) + 1}.{inner}" if stage else "stem"
        if x.ndim == 4:
            found[f"params.{module}.kernel"] = x.transpose(2, 3, 1, 0)
        else:
            found[_PLACES[leaf].format(module)] = x
    return found
