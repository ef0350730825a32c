"""Lets a fast twin in `_fast/` stand in for a plain function, with the same result.

Only general operations have twins. No equation of a paper does, so editing one changes the model.
"""

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp

from widecaps_jax import errors, hardware

P = ParamSpec("P")
T = TypeVar("T")
KERNELS = ("native", "portable", "xla")
_chosen = jax.make_user_context(default_value=None)  # Part of jit's cache key.
_compute_type = jax.make_user_context(default_value=None)


def _checked(name: str) -> str:
    if name not in KERNELS:
        raise errors.unknown_name("kernels", name, KERNELS)
    return name


def use_kernels(name: str) -> AbstractContextManager[object]:
    """Within the block, operations use these kernels. All give the same results up to rounding.

    Args:
        name: `"native"`, the default, is every fast twin. `"portable"` leaves out those in C++.
            `"xla"` is the plain definitions alone, which is what can be exported.
    """
    return _chosen(_checked(name))


@functools.cache
def _twins() -> Mapping[str, Callable]:
    if not (Path(__file__).parents[1] / "_fast" / "__init__.py").exists():
        return {}
    return importlib.import_module("widecaps_jax._fast").TWINS


def in_force() -> str:
    return _checked(_chosen.value or os.environ.get("WIDECAPS_KERNELS") or "native")


def has_fast_bfloat16() -> bool:
    """Whether this processor has bfloat16 instructions, and the kernels in force use them."""
    if in_force() != "native" or not _twins() or not hardware.has_bfloat16():
        return False
    return importlib.import_module("widecaps_jax._fast.native").available("bfloat16")


def _is_partitioned(x: object) -> bool:
    """Whether the compiler may divide this array among devices, which only plain code allows."""
    if not isinstance(x, jax.Array):
        return False
    mesh = jax.typeof(x).sharding.mesh
    return any(mesh.shape[axis] > 1 for axis in (*mesh.auto_axes, *mesh.explicit_axes))


def computing_in(dtype: object) -> AbstractContextManager[object]:
    """Within the block, a twin may round to this type between its sums, as convolutions do."""
    return _compute_type(dtype and jnp.dtype(dtype).name)  # type: ignore[call-overload]


def compute_type() -> jnp.dtype:
    return jnp.dtype(_compute_type.value or "float32")


def twinned(plain: Callable[P, T]) -> Callable[P, T]:
    """Calls `twin(plain, kernels, ...)` instead, unless that declines by returning None."""
    signature = inspect.signature(plain)

    @functools.wraps(plain)
    def chosen(*args: P.args, **kwargs: P.kwargs) -> T:
        kernels = in_force()
        is_plain = kernels == "xla" or any(map(_is_partitioned, jax.tree.leaves(args)))
        twin = None if is_plain else _twins().get(plain.__name__)
        given = signature.bind(*args, **kwargs)  # A twin's arguments may have other names.
        result = twin(plain, kernels, *given.args, **given.kwargs) if twin else None
        return plain(*args, **kwargs) if result is None else result

    return chosen
