"""Finds a part by `name`, `package.module:name` or `file.py:name`, and knows the code behind it."""

from widecaps_jax.parts import trust
from widecaps_jax.parts.blame import blamed, where
from widecaps_jax.parts.resolver import find
from widecaps_jax.parts.sources import (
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
