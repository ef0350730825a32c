"""Builds and calls the C++ kernels in `kernels/`.

They are compiled for this processor on first use, and kept in the cache folder.
"""

import ctypes
import functools
import hashlib
import math
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock
import jax
import jax.numpy as jnp
import jaxlib

from widecaps_jax import code_cache, files, hardware
from widecaps_jax.log import log

_SOURCES = Path(__file__).parent / "kernels"
_UNITS = {  # Each set is built when it is first needed.
    "float32": ("backbone.cc", "capsules.cc"),
    "bfloat16": ("backbone_bfloat16.cc",),
    "attention_pool": ("attention_pool.cc",),
}
_FLAGS = ("-O2", "-std=c++17", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC", "-w")


def _compiler() -> list[str]:
    """`$CXX` is a program's path, with any spaces or backslashes, or else a command line."""
    named = os.environ.get("CXX", "")
    if shutil.which(named):
        return [named]
    return [word.strip('"') for word in shlex.split(named, posix="\\" not in named)] or ["c++"]


def _target() -> list[str]:
    if platform.machine() == "arm64":  # Apple's Clang builds for Apple's processors by default.
        return []
    return ["-mcpu=native" if platform.machine() == "aarch64" else "-march=native"]


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _is_whole(library: Path) -> bool:
    """Loading a library that was cut short would kill the process."""
    try:
        return library.with_suffix(".sha256").read_bytes() == _checksum(library).encode()
    except FileNotFoundError:
        return False


def _build(unit: Path) -> Path:
    command = [*_compiler(), *_target(), *_FLAGS]
    sources = [path.read_text() for path in sorted(_SOURCES.iterdir())]
    identity = repr((command, sources, jaxlib.__version__, hardware.instruction_set()))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
    library = code_cache.folder("kernels") / f"{unit.stem}-{digest}.so"
    if _is_whole(library):
        return library
    log.info("Compiling the CPU kernels in %s (once).", unit.name)
    with filelock.FileLock(library.with_suffix(".lock"), mode=0o600):
        if not _is_whole(library):  # Another process may have built it meanwhile.
            with files.atomic_path(library) as scratch:
                arguments = [f"-I{jax.ffi.include_dir()}", unit, "-o", scratch]
                subprocess.run([*command, *map(str, arguments)], check=True, capture_output=True)
                files.write_text(library.with_suffix(".sha256"), _checksum(scratch))
    return library


def _advice(error: OSError | subprocess.CalledProcessError) -> str:
    compiler = _compiler()[0]
    if isinstance(error, subprocess.CalledProcessError):
        lines = error.stderr.decode(errors="replace").strip().splitlines()
        lines = [line for line in lines if "error" in line] or lines or ["no message"]
        return f"`{compiler}` failed ({lines[0][-300:]}). Name another in $CXX, or report this."
    if shutil.which(compiler) is None:
        return f"`{compiler}` was not found. Install a C++ compiler, or name one in $CXX."
    return f"{error}. $WIDECAPS_CACHE must be a folder where programs can be written and run."


@functools.cache
def available(kernels: str = "float32") -> bool:
    """Whether this set of kernels could be built and loaded. Warns once if not."""
    units = [_SOURCES / name for name in _UNITS[kernels]]
    try:
        with ThreadPoolExecutor() as pool:
            libraries = [ctypes.CDLL(str(path)) for path in pool.map(_build, units)]
    except (OSError, subprocess.CalledProcessError) as error:
        log.warning("The CPU kernels are missing, so slower ones are used: %s", _advice(error))
        return False
    for unit, library in zip(units, libraries, strict=True):
        for name in re.findall(r"widecaps_\w+", unit.read_text()):
            handler = jax.ffi.pycapsule(getattr(library, name))
            jax.ffi.register_ffi_target(name, handler, platform="cpu")
    return True


def serves(kernels: str, *arrays: jax.Array) -> bool:
    """Whether C++ is in force for these arrays."""
    return all(jnp.result_type(x) == jnp.float32 and serves_maps(kernels, x) for x in arrays)


def serves_maps(kernels: str, x: jax.Array) -> bool:
    """The same for the kernels of feature maps, which also take bfloat16."""
    dtype, on_cpu = jnp.result_type(x).name, jax.default_backend() == "cpu"
    return kernels == "native" and on_cpu and dtype in _UNITS and available(dtype)


def rows(x: jax.Array, trailing: int) -> jax.Array:
    """All leading axes as one, which is how the kernels take a batch."""
    return x.reshape(math.prod(x.shape[:-trailing]), *x.shape[-trailing:])


def _output(like: Any) -> jax.ShapeDtypeStruct:
    if hasattr(like, "dtype"):
        return jax.ShapeDtypeStruct(like.shape, like.dtype)
    return jax.ShapeDtypeStruct((0,) if like is None else like, jnp.float32)


def call(
    kernel: str,
    inputs: Sequence[jax.Array | None],
    output_shapes: Sequence[Sequence[int] | jax.Array | jax.ShapeDtypeStruct | None],
    in_place: bool = False,
    **attributes: Any,
) -> list[Any]:
    """Runs the kernel for the first input's type. None stands for an array that is left out.

    An output is given by its shape if it is float32, or by an array that it is like. A kernel that
    works `in_place` finds the first input's values in its first output.
    """
    suffix = "_bfloat16" if jnp.result_type(inputs[0]) == jnp.bfloat16 else ""
    outputs = jax.ffi.ffi_call(
        f"widecaps_{kernel}{suffix}",
        list(map(_output, output_shapes)),
        vmap_method="sequential",
        input_output_aliases={0: 0} if in_place else None,
    )(*(jnp.zeros(0, jnp.float32) if x is None else x for x in inputs), **attributes)
    return [None if s is None else y for s, y in zip(output_shapes, outputs, strict=True)]
