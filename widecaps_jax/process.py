"""Settings for a whole process, which the command line makes and a library must not."""

import contextlib
import gc
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

from widecaps_jax import code_cache


def restart_with_huge_pages(module: str) -> None:
    """Starts this program, `python -m module` or its script, again with huge pages for malloc.

    On a CPU, XLA allocates its workspace anew for every step, and faults on 4 KB pages take a
    fifth of a small model's time. glibc reads the setting only at a program's start.
    """
    mode = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    # Not from inside another program, such as a debugger or a notebook.
    alone = sys.orig_argv[1:] in (sys.argv, ["-m", module, *sys.argv[1:]])
    with contextlib.suppress(OSError):
        if alone and "hugetlb" not in tunables and "[madvise]" in mode.read_text():
            setting = {"GLIBC_TUNABLES": f"{tunables}:glibc.malloc.hugetlb=1".lstrip(":")}
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | setting)


def collect_garbage_seldom() -> None:
    """Imports and tracing make a million lasting objects, which each full collection goes over."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 100)


def keep_compiled_code() -> None:
    """Turns on JAX's persistent compilation cache. Call it before importing JAX."""
    asked = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if asked != "" and "://" not in (asked or ""):  # Neither turned off, nor the user's bucket.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(code_cache.folder("compiled", asked))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    folder, show = Path(os.environ["JAX_COMPILATION_CACHE_DIR"]), warnings.showwarning

    def mend(message: Warning | str, *details: Any, **more: Any) -> None:
        """JAX only warns of a damaged entry, and never replaces it. A read-only cache is fine."""
        found = re.match(
            r"Error (\w+) persistent compilation cache entry for '(\w+)'", str(message)
        )
        if not found:
            show(message, *details, **more)
        elif found[1] == "reading":
            with contextlib.suppress(OSError):
                for entry in folder.glob(f"{found[2]}-*-cache"):
                    entry.unlink()

    warnings.showwarning = mend


def leave(status: int) -> None:
    """Exits. A failed host does so at once, since JAX would wait for the others to finish."""
    if status and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    gc.freeze()  # Or Python would look for garbage among them all as it ends.
    sys.exit(status)
