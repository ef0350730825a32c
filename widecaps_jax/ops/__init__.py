"""The plain operations that layers and routers are built from."""

from widecaps_jax.ops.contractions import agreement, grouped_product, weighted_sum
from widecaps_jax.ops.convolutions import conv, conv_transposed
from widecaps_jax.ops.maps import Scaled, channel_moments, combine, scale_shift
from widecaps_jax.ops.norm import synchronised
from widecaps_jax.ops.symmetry import Group
from widecaps_jax.ops.twins import use_kernels
from widecaps_jax.ops.vectors import at_least_float32, length, normalize, squash

__all__ = [
    "Group",
    "Scaled",
    "agreement",
    "at_least_float32",
    "channel_moments",
    "combine",
    "conv",
    "conv_transposed",
    "grouped_product",
    "length",
    "normalize",
    "scale_shift",
    "squash",
    "synchronised",
    "use_kernels",
    "weighted_sum",
]
