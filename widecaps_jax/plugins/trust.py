"""Which code this user has run or trusted. It is kept apart from the cache, which may be shared."""

import contextlib
import hashlib
from pathlib import Path

from widecaps_jax import files
from widecaps_jax.plugins import sources

_in_this_process: set[Path] = set()  # For a home folder that cannot be written to.


def _mark(spec: str, code: sources.Code | None) -> Path:
    """Named after the function and the content of all its files, wherever those lie."""
    identity = ascii((sources.portable(spec), code and sorted(code.hashes.items())))
    name = hashlib.sha256(identity.encode()).hexdigest()
    return files.state_folder("trusted") / name


def grant(spec: str, code: sources.Code | None) -> None:
    _in_this_process.add(mark := _mark(spec, code))
    with contextlib.suppress(OSError):
        mark.parent.mkdir(0o700, parents=True, exist_ok=True)
        mark.touch()


def is_granted(spec: str, code: sources.Code | None) -> bool:
    return (mark := _mark(spec, code)) in _in_this_process or mark.exists()
