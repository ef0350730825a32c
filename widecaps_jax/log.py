"""The package's logger. It is not absl's, whose INFO level Orbax fills with its own chatter."""

import contextlib
import contextvars
import logging
from collections.abc import Iterator

from widecaps_jax import text

log = logging.getLogger("widecaps_jax")
_caveats = contextvars.ContextVar[list[str] | None]("caveats", default=None)


def caveat(message: str) -> None:
    """A warning about a result. It is logged, and goes wherever that result is kept."""
    if (kept := _caveats.get()) is None or message not in kept:
        log.warning("%s", message)
        if kept is not None:
            kept.append(message)


@contextlib.contextmanager
def caveats() -> Iterator[list[str]]:
    """The list of those that arise within."""
    kept: list[str] = []
    token = _caveats.set(kept)
    try:
        yield kept
    finally:
        _caveats.reset(token)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        return prefix + text.one_line(record.getMessage(), kept="\n")


@contextlib.contextmanager
def to_stderr() -> Iterator[None]:
    """Shows every message, as a plain line."""
    handler, level, propagate = logging.StreamHandler(), log.level, log.propagate
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
