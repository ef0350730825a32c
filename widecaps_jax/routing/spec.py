"""A routing function or module with its options: checked, built and called."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn

from widecaps_jax import errors, plugins
from widecaps_jax.routing import base

RouterTarget = Callable[..., Any]  # A function, a module's class, or a module.


def takes_mask(function: Callable[..., Any]) -> bool:
    return "mask" in inspect.signature(function).parameters


def _wrapped(target: Any) -> Iterator[Any]:
    """It, and whatever `functools.partial` or a decorator has wrapped in it."""
    while target is not None:
        yield target
        is_partial = isinstance(target, functools.partial)
        target = target.func if is_partial else getattr(target, "__wrapped__", None)


class _FunctionRouter(base.Router):
    function: Callable[..., base.Routed]
    options: tuple[tuple[str, Any], ...]

    def __call__(self, votes: base.Votes, children: base.Children, train: bool) -> base.Routed:
        options = dict(self.options)
        if children.mask is not None and takes_mask(self.function):
            options["mask"] = children.mask
        return self.function(votes, **options)


@dataclasses.dataclass(frozen=True)
class RouterSpec:
    """A routing function or module, with its options."""

    name: str
    target: RouterTarget
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def is_module(self) -> bool:
        return issubclass(self._kind, nn.Module)

    @property
    def _kind(self) -> type:
        return self.target if inspect.isclass(self.target) else type(self.target)

    def trait(self, name: str) -> Any:
        """What the router declares, or else `Router`'s default. A property sees the options."""
        if isinstance(getattr(self._kind, name, None), property):
            return getattr(self._module(parent=None), name)
        return next(
            getattr(x, name) for x in (*_wrapped(self.target), base.Router) if hasattr(x, name)
        )

    @property
    def loss(self) -> str:
        return self.trait("loss")

    def parameters(self) -> dict[str, inspect.Parameter]:
        """What can be set: a module's fields, or a function's arguments after the votes."""
        if not self.is_module:
            after = list(inspect.signature(self.target).parameters.values())[1:]
            after = [p for p in after if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            return {p.name: p for p in after if p.name != "mask"}
        return {
            name: p if self.target is self._kind else p.replace(default=getattr(self.target, name))
            for name, p in inspect.signature(self._kind).parameters.items()
            if name not in ("parent", "name", "axis_name")
        }

    def with_default(self, name: str, value: object) -> "RouterSpec":
        """Sets an option, if the router has it and it is not set already."""
        if name not in self.parameters():
            return self
        return dataclasses.replace(self, options=tuple({name: value, **dict(self.options)}.items()))

    def build(self, **where: Any) -> nn.Module:
        """A new module, which has weights of its own."""
        if not self.is_module:
            return _FunctionRouter(self.target, self.options, name="router", **where)
        return self._module(name="router", **where)

    def _module(self, **where: Any) -> nn.Module:
        make = self.target.copy if isinstance(self.target, nn.Module) else self.target
        return make(**dict(self.options), **where)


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


def check_complete(router: RouterSpec) -> None:
    """A layer gives a function its votes and options, and nothing else."""
    required = [k for k, p in router.parameters().items() if p.default is p.empty]
    if missing := [name for name in required if name not in dict(router.options)]:
        raise errors.UserError(
            f"The router {router.name!r} needs {', '.join(missing)}. A function takes the votes "
            "and options with defaults; for the children or learned values, write a Flax module."
        )


def route(
    router: RouterSpec,
    module: Callable[..., Any],
    votes: base.Votes,
    children: base.Children,
    train: bool,
) -> base.Routed:
    """Calls a router, and turns a failure or a wrong result into a clear error."""
    pose, activation = map(children.zeroed, (children.pose, children.activation))
    children = dataclasses.replace(children, pose=pose, activation=activation)
    try:
        routed = module(children.zeroed(votes), children, train)
    except errors.UserError:
        raise
    except Exception as error:
        raise errors.UserError(
            f"The router {router.name!r} failed on votes of shape {votes.shape}"
            f"{f' with the options {dict(router.options)}' if router.options else ''}"
            f"{plugins.where(error)}: "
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
    if routed.coupling is None:
        return routed
    return routed._replace(coupling=children.zeroed(routed.coupling))
