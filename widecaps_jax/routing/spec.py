"""A routing function or module with its options: checked, built and called."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn

from widecaps_jax import errors
from widecaps_jax.routing import base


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
        return getattr(self.target, "loss", "cross_entropy")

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


def check_options(router: RouterSpec) -> None:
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
