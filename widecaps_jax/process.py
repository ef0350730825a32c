"""Settings for a whole process, which the command line makes and a library must not."""

import ctypes
import os
import platform
import sys

from widecaps_jax import files

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def _keep_freed_memory() -> None:
    """Stops glibc from handing XLA's workspace back to the system after every step.

    Otherwise each step on a CPU pays a page fault for every 4 KB that it touches.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_ARENA_MAX, 1)
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, -1)


def tune() -> None:
    """Keeps freed memory and compiled code for reuse. Call it before importing JAX."""
    _keep_freed_memory()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(files.cache_folder("compiled")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def leave(status: int) -> None:
    """Exits. A failed host does so at once, since JAX would wait for the others to finish."""
    if status and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
