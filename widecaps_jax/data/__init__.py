"""Reading labelled images. Nothing here needs JAX."""

from widecaps_jax.data.dataset import Dataset, Split
from widecaps_jax.data.loading import load_dataset

__all__ = ["Dataset", "Split", "load_dataset"]
