"""Names the hardware that this process runs on."""

import os
import platform
import re
from pathlib import Path

import jax
import numpy as np

from widecaps_jax.units import counted


def _cpu_field(name: str) -> str | None:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(
        rf"^(?:{name})\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "", re.M
    )
    return found[1] if found else None


def instruction_set() -> str:
    """Tells processors apart, since a cluster's nodes may share one cache of compiled code."""
    return platform.machine() + (_cpu_field("flags|Features") or _numpys_features())


def _numpys_features() -> str:
    """Where there is no /proc. The processor's name tells apart what NumPy does not."""
    extensions = np.show_config("dicts")["SIMD Extensions"]
    return " ".join([platform.processor(), *extensions["baseline"], *extensions.get("found", ())])


def cores() -> int:
    """That this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe() -> str:
    """For the record of a measurement."""
    if jax.default_backend() != "cpu":
        return f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    return f"{_cpu_field('model name') or platform.machine()}, {counted(cores(), 'core')}"


def has_bfloat16() -> bool:
    """Whether the processor has the instructions of `avx512_bf16`."""
    return "avx512_bf16" in instruction_set()
