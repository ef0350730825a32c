"""Turns a router's name, or the place of a user's router, into something a layer can build."""

import dataclasses
import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn

from widecaps_jax import errors
from widecaps_jax.routing import attention, base, dynamic, em, fm, inverted_dot, self_route, star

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
_FUNCTION_LOSSES = {"dynamic": "margin", "uniform": "margin"}


class _FunctionRouter(base.Router):
    function: Callable[..., base.Routed]
    options: tuple[tuple[str, Any], ...]

    def __call__(self, votes: base.Votes, children: base.Children, train: bool) -> base.Routed:
        return self.function(votes, **dict(self.options))


@dataclasses.dataclass(frozen=True)
class RouterSpec:
    """A routing function or module class, with its options."""

    name: str
    target: Any
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def is_module(self) -> bool:
        return inspect.isclass(self.target) and issubclass(self.target, nn.Module)

    @property
    def loss(self) -> str:
        return _FUNCTION_LOSSES.get(self.name) or getattr(self.target, "loss", "cross_entropy")

    def parameters(self) -> dict[str, inspect.Parameter]:
        """What can be set: a module's fields, or a function's arguments after the votes."""
        parameters = list(inspect.signature(self.target).parameters.values())
        if self.is_module:
            return {p.name: p for p in parameters if p.name not in ("parent", "name")}
        return {
            p.name: p for p in parameters[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }

    def build(self, **if_supported: Any) -> nn.Module:
        """The router as a module. `if_supported` are defaults for options that it may lack."""
        options = {k: v for k, v in if_supported.items() if k in self.parameters()}
        options.update(self.options)
        if self.is_module:
            return self.target(**options, name="router")
        return _FunctionRouter(self.target, tuple(options.items()), name="router")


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


def _check_options(router: RouterSpec) -> None:
    parameters, options = router.parameters(), dict(router.options)
    for key, value in options.items():
        if key not in parameters:
            raise errors.unknown_name(f"option of the router {router.name!r}:", key, parameters)
        kind = type(parameters[key].default)
        allowed = {bool: (bool,), int: (int,), float: (int, float), str: (str,)}.get(kind)
        if allowed and type(value) not in allowed:
            raise errors.UserError(
                f"The option {key!r} of the router {router.name!r} must be of type "
                f"{kind.__name__}, not {value!r}."
            )
    if missing := [k for k, p in parameters.items() if p.default is p.empty and k not in options]:
        raise errors.UserError(
            f"The router {router.name!r} needs {', '.join(missing)}. A function takes the votes "
            "and options with defaults; for learned values, write a Flax module."
        )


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
    _check_options(router)
    return router


def route(
    router: RouterSpec,
    module: Callable[..., Any],
    votes: base.Votes,
    children: base.Children,
    train: bool,
) -> base.Routed:
    """Calls a router, and turns a failure or a wrong result into a clear error."""
    try:
        routed = module(votes, children, train)
    except errors.UserError:
        raise
    except Exception as error:
        raise errors.UserError(
            f"The router {router.name!r} failed on votes of shape {votes.shape}"
            f"{f' with the options {dict(router.options)}' if router.options else ''}: "
            f"{type(error).__name__}: {error}"
        ) from error
    if not isinstance(routed, base.Routed):
        raise errors.UserError(
            f"The router {router.name!r} must return routing.Routed(pose, logit, activation, "
            f"coupling), not {type(routed).__name__}."
        )
    *batch, count, _, dim = votes.shape
    per_parent = (*batch, children.parents)
    expected = ((*per_parent, dim), per_parent, per_parent, (*batch, count, children.parents))
    for field, value, shape in zip(routed._fields, routed, expected, strict=True):
        found = getattr(value, "shape", type(value).__name__)
        if found != shape and not (field == "coupling" and value is None):
            raise errors.UserError(
                f"The router {router.name!r} must return a {field} of shape {shape} for votes of "
                f"shape {votes.shape}, not {found}."
            )
    return routed
