"""Turns a router's name, or the place of a user's router, into something a layer can build."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from widecaps_jax import errors
from widecaps_jax.routing import attention, dynamic, em, fm, inverted_dot, self_route, star
from widecaps_jax.routing.spec import RouterSpec, check_options

NO_CAPSULES = "none"
BUILT_IN: dict[str, Any] = {
    "fm": fm.fm_routing,
    "fm_original": fm.fm_original_routing,
    "star": star.StarRouter,
    "dynamic": dynamic.dynamic_routing,
    "uniform": dynamic.uniform_routing,
    "em": em.EMRouter,
    "self": self_route.SelfRouter,
    "inverted_dot": inverted_dot.InvertedDotRouter,
    "attention": attention.AttentionRouter,
}


def file_of(spec: str) -> Path | None:
    """The file in `file.py:name`; None for any other kind of name."""
    place = spec.rpartition(":")[0]
    return Path(place).expanduser() if place.endswith(".py") else None


def absolute(spec: str, folder: Path | None = None) -> str:
    """`file.py:name` with the file's whole path, or with the file moved to `folder`."""
    if path := file_of(spec):
        return f"{(folder / path.name if folder else path).absolute()}:{spec.rpartition(':')[2]}"
    return spec


def _import(spec: str) -> Any:
    place, _, name = spec.rpartition(":")
    path = file_of(spec)
    if path and not path.is_file():
        raise errors.UserError(f"The router {spec!r} needs the file {path}, which does not exist.")
    try:
        if path:
            unique = "widecaps_router_" + hashlib.sha256(path.read_bytes()).hexdigest()[:16]
            found = importlib.util.spec_from_file_location(unique, path)
            assert found and found.loader
            module = sys.modules[unique] = importlib.util.module_from_spec(found)
            found.loader.exec_module(module)
        else:
            module = importlib.import_module(place)
    except Exception as error:
        raise errors.UserError(
            f"The router {spec!r} needs {place}, which could not be imported: "
            f"{type(error).__name__}: {error}"
        ) from error
    if not callable(getattr(module, name, None)):
        known = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
        raise errors.unknown_name(f"function or module in {place}:", name, known)
    return getattr(module, name)


def find(spec: Any) -> Any:
    """The router for a built-in name, `package.module:name` or `file.py:name`; or `spec` itself."""
    if callable(spec):
        return spec
    if ":" in spec:
        return _import(spec)
    if spec == NO_CAPSULES:
        raise errors.UserError(f"{spec!r} is the control without capsules, and has no router.")
    if spec not in BUILT_IN:
        error = errors.unknown_name("router", spec, [*BUILT_IN, NO_CAPSULES])
        raise errors.UserError(f"{error} For your own, write file.py:function.")
    return BUILT_IN[spec]


def resolve(spec: Any, options: Mapping[str, Any] | None = None) -> RouterSpec:
    name = getattr(spec, "__name__", str(spec))
    router = RouterSpec(name, find(spec), tuple(sorted((options or {}).items())))
    check_options(router)
    return router
