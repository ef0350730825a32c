"""The files of a user's part: the one that is named, and the neighbours that it imports."""

import ast
import hashlib
import importlib.machinery
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from widecaps_jax import errors
from widecaps_jax.files import note_inputs

HUB = "hf:"  # Begins the name of a model on the Hugging Face Hub.
_NEVER_NEIGHBOURS = {"widecaps_jax", *sys.stdlib_module_names}


class Code(NamedTuple):
    """`files` holds each file's content by its path under `folder`, the named one first."""

    folder: Path
    files: dict[str, bytes]

    @property
    def hashes(self) -> dict[str, str]:
        """Blind to line endings, which copying between systems may change."""
        return {
            name: hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
            for name, content in self.files.items()
        }

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.hashes).encode()).hexdigest()[:16]


def is_own(spec: str | None) -> bool:
    """Whether this names code, and not a built-in part or pretrained weights."""
    return spec is not None and ":" in spec and not (spec.startswith(HUB) or is_folder(spec))


def is_folder(spec: str) -> bool:
    """Whether this is written as a folder's path."""
    return not spec.startswith(HUB) and not file_of(spec) and any(c in spec for c in "/\\")


def file_of(spec: str) -> Path | None:
    """The file in `file.py:name`; None for any other kind of name."""
    place = spec.rpartition(":")[0]
    return Path(place).expanduser() if place.endswith(".py") else None


def absolute(spec: str) -> str:
    """`file.py:name` with the file's whole path, or a folder's."""
    if is_folder(spec):
        return os.path.abspath(os.path.expanduser(spec))
    return f"{path.absolute()}:{spec.rpartition(':')[2]}" if (path := file_of(spec)) else spec


def portable(spec: str) -> str:
    """`file.py:name` without the file's folder, on whichever system it was written."""
    if is_folder(spec):
        return f"./{PureWindowsPath(spec).name}"
    place, _, name = spec.rpartition(":")
    return f"{PureWindowsPath(place).name}:{name}" if file_of(spec) else spec


def _files_of(folder: Path, module: list[str]) -> Iterator[str]:
    """What importing this module runs, if it lies in the folder."""
    for depth in range(1, len(module) + 1):
        stem = "/".join(module[:depth])
        found = [
            name for name in (f"{stem}/__init__.py", f"{stem}.py") if (folder / name).is_file()
        ]
        yield from found[:1]


def _imports(name: str, content: bytes) -> Iterator[list[str]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(content)
    except (SyntaxError, ValueError):
        return  # Importing the file will say what is wrong with it.
    package = list(PurePosixPath(name).parent.parts)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            start += node.module.split(".") if node.module else []
            yield from ([*start, alias.name] for alias in node.names)


def collect(folder: Path, first: list[str]) -> Code:
    files, pending = {}, list(first)
    while pending:
        if (name := pending.pop(0)) not in files:
            files[name] = (folder / name).read_bytes()
            for module in _imports(name, files[name]):
                pending += [] if module[0] in _NEVER_NEIGHBOURS else _files_of(folder, module)
    note_inputs(folder / name for name in files)
    return Code(folder, files)


def _home_of(module: list[str]) -> Path | None:
    """The folder from which a module is imported, unless that holds installed packages."""
    if module[0] in _NEVER_NEIGHBOURS or not all(part.isidentifier() for part in module):
        return None
    for finder in sys.meta_path:
        if isinstance(found := finder.find_spec(module[0], None), importlib.machinery.ModuleSpec):
            places = found.submodule_search_locations or [found.origin or ""]
            home = Path(next(iter(places))).absolute().parent
            return None if {"site-packages", "dist-packages"} & set(home.parts) else home
    return None


def code_of(spec: str | None) -> Code | None:
    """Reads the files, and runs none. None for a built-in part, or one of an installed package."""
    if spec is None or not is_own(spec):
        return None
    try:
        if path := file_of(spec):
            return collect(path.absolute().parent, [path.name])
        module = spec.rpartition(":")[0].split(".")
        home = _home_of(module)
        first = list(_files_of(home, module))[::-1] if home else []
        return collect(home, first) if home and first else None
    except OSError as error:
        problem = "does not exist" if isinstance(error, FileNotFoundError) else "cannot be read"
        raise errors.UserError(
            f"{spec!r} needs the file {error.filename}, which {problem}."
        ) from error
