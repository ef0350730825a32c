"""Small operations that models and routers are built from. All tuning for speed lives here."""

from widecaps_jax.ops.backend import use_kernels
from widecaps_jax.ops.vectors import length, normalize, squash

__all__ = ["length", "normalize", "squash", "use_kernels"]
