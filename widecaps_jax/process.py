"""Settings for a whole process, which the command line makes and a library must not."""

import os
import sys

from widecaps_jax import files


def keep_compiled_code() -> None:
    """Turns on JAX's persistent compilation cache. Call it before importing JAX."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(files.cache_folder("compiled")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def leave(status: int) -> None:
    """Exits. A failed host does so at once, since JAX would wait for the others to finish."""
    if status and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
