"""A router's own control: the same router, with every coupling held equal."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array

_flat = jax.make_user_context(default_value=None)  # Part of jit's cache key.


class Witness:
    """Notes whether any router has asked for its couplings. A new one also makes jit trace anew."""

    was_asked = False


@contextlib.contextmanager
def flat_couplings(witness: Witness | None = None) -> Iterator[None]:
    """Within the block, `coupled` holds every coupling equal, as `model.couplings=flat` does."""
    with _flat(witness or True):
        yield


def coupled(couplings: Array, equal: float | None = None) -> Array:
    """A router passes its couplings `[..., children, parents]` through this before it uses them.

    Args:
        couplings: They come back as they are, unless they are to be held flat.
        equal: What each is then. None is 1 / parents, as a softmax over the parents would give.
    """
    if _flat.value is None:
        return couplings
    if isinstance(_flat.value, Witness):
        _flat.value.was_asked = True
    return jnp.full_like(couplings, 1 / couplings.shape[-1] if equal is None else equal)
