"""The plain operations that layers and routers are built from."""

from widecaps_jax.ops.contractions import agreement, grouped_product, weighted_sum
from widecaps_jax.ops.maps import add, channel_moments, conv, relu, scale_shift
from widecaps_jax.ops.symmetry import Group
from widecaps_jax.ops.twins import use_kernels
from widecaps_jax.ops.vectors import at_least_float32, length, normalize, squash

__all__ = [
    "Group",
    "add",
    "agreement",
    "at_least_float32",
    "channel_moments",
    "conv",
    "grouped_product",
    "length",
    "normalize",
    "relu",
    "scale_shift",
    "squash",
    "use_kernels",
    "weighted_sum",
]
