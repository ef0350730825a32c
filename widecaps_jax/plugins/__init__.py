"""Finds a part by `name`, `package.module:name` or `file.py:name`, and knows the code behind it."""

from widecaps_jax.plugins import trust
from widecaps_jax.plugins.blame import blamed, where
from widecaps_jax.plugins.resolver import find
from widecaps_jax.plugins.sources import (
    HUB,
    Code,
    absolute,
    code_of,
    file_of,
    is_folder,
    is_own,
    portable,
)

__all__ = [
    "HUB",
    "Code",
    "absolute",
    "blamed",
    "code_of",
    "file_of",
    "find",
    "is_folder",
    "is_own",
    "portable",
    "trust",
    "where",
]
