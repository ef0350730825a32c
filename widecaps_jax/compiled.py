"""Lets the runs of one sweep, search or cross-validation share their compiled functions.

Outside such a study every run traces its own, so that code edited in a notebook takes effect.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import jax

T = TypeVar("T")
_MOST = 64  # Functions kept. A model has about eight.
_kept: ContextVar[list[tuple[object, Any]] | None] = ContextVar("kept", default=None)


@contextlib.contextmanager
def sharing() -> Iterator[None]:
    """Within this block, `shared` remembers. An inner block joins the outer one."""
    outer = _kept.get()
    token = _kept.set([] if outer is None else outer)
    try:
        yield
    finally:
        _kept.reset(token)


def shared(key: object, make: Callable[[], T]) -> T:
    """`make()`, or what it gave for an equal key. The key must hold all that `make` depends on."""
    if (kept := _kept.get()) is None:
        return make()
    for known, value in kept:
        if known == key:
            return value
    if len(kept) >= _MOST:  # A sweep over many models would fill the memory.
        kept.clear()
        jax.clear_caches()
    kept.append((key, made := make()))
    return made
