"""Lets the runs of a study, and the fits of the estimators, share their compiled functions.

Any other run traces its own, so that code edited in a notebook takes effect.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import jax

T = TypeVar("T")
_MOST = 64  # Functions kept. A model has about eight.
_kept: ContextVar[list[tuple[object, Any]] | None] = ContextVar("kept", default=None)
_lasting: dict[object, list[tuple[object, Any]]] = {}


def lasting(settings: object) -> list[tuple[object, Any]]:
    """A store for `sharing` that outlives its block, until `settings` or our source changes."""
    edited = max(path.stat().st_mtime_ns for path in Path(__file__).parent.rglob("*.py"))
    if (stamp := (settings, edited)) not in _lasting:
        _lasting.clear()
    return _lasting.setdefault(stamp, [])


@contextlib.contextmanager
def sharing(store: list[tuple[object, Any]] | None = None) -> Iterator[None]:
    """Within this block, `shared` remembers. An inner block joins the outer one."""
    token = _kept.set(next(kept for kept in (_kept.get(), store, []) if kept is not None))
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
