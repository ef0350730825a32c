"""The one way from a part's name to the part."""

import importlib
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TypeVar

from widecaps_jax import errors
from widecaps_jax.plugins import blame, importer, sources

Part = TypeVar("Part", bound=Callable)


def _module(spec: str, code: sources.Code | None) -> ModuleType:
    place, path = spec.rpartition(":")[0], sources.file_of(spec)
    if code is None:
        return importlib.import_module(place)
    blame.own_files.update(str(code.folder / name) for name in code.files)
    return importer.import_from(code, path.stem if path else place)


def find(
    kind: str, spec: str | Part, built_in: Mapping[str, Part], code: sources.Code | None = None
) -> Part:
    """The `kind` of part that `spec` names. A function or a class stands for itself.

    `code` is a stored copy, to be run in the place of the files that `spec` names.
    """
    if callable(spec):
        return spec
    if not isinstance(spec, str):
        raise errors.UserError(f"A {kind} is a name, a function or a module, not {spec!r}.")
    if not sources.is_own(spec):
        if spec not in built_in:
            error = errors.unknown_name(kind, spec, built_in)
            raise errors.UserError(f"{error} For your own, write file.py:name.")
        return built_in[spec]
    place, _, name = spec.rpartition(":")
    code = code or sources.code_of(spec)
    try:
        module = _module(spec, code)
    except Exception as error:
        raise errors.UserError(
            f"The {kind} {spec!r} needs {place}, which could not be imported{blame.where(error)}: "
            f"{type(error).__name__}: {error}"
        ) from error
    if not callable(getattr(module, name, None)):
        known = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
        raise errors.unknown_name(f"function or module in {place}:", name, known)
    return getattr(module, name)
