"""Tries whether a user's part keeps a symmetry: on random weights and inputs, when it is made."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from widecaps_jax import errors, ops
from widecaps_jax.ops.symmetry import Group
from widecaps_jax.routing import Children
from widecaps_jax.routing.spec import RouterSpec, route

_TOLERANCE = 1e-3  # Of the output's largest value. Rounding stays far below, and a fault far above.
Move = Callable[[Any, int], Any]


def _normal(*shape: int) -> Any:
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def _error(
    module: nn.Module, call: Callable, group: Group, x: Any, move_input: Move, move_output: Move
) -> float:
    """How far `call(module, g·x)` is from `g·call(module, x)`, for a turn and a mirror."""
    rng = np.random.default_rng(0)

    def shaken(w: Any) -> Any:  # A weight that starts at 0 or 1 would hide a fault.
        return w + (0.3 * (np.std(w) or 1) * rng.normal(size=w.shape)).astype(w.dtype)

    with (
        jax.ensure_compile_time_eval(),  # Real arrays, although the network is being traced.
        jax.default_matmul_precision("highest"),
        ops.use_kernels("xla"),
    ):
        variables = jax.device_get(jax.jit(nn.init(call, module))(jax.random.key(0), x))
        variables["params"] = jax.tree.map(shaken, variables.get("params", {}))
        apply = jax.jit(nn.apply(call, module))
        y = jax.device_get(apply(variables, x))
        differences = [
            np.abs(np.asarray(found) - expected).max() / (np.abs(expected).max() + 1e-12)
            for g in group.elements[1:5:3]
            for found, expected in zip(
                jax.tree.leaves(apply(variables, move_input(x, g))),
                jax.tree.leaves(move_output(y, g)),
                strict=True,
            )
        ]
    return float(max(differences))


def require_field(kind: type, what: str, group: Group) -> None:
    """A part that does not ask for the symmetry cannot know of it."""
    if group.name and "symmetry" not in {field.name for field in dataclasses.fields(kind)}:
        raise errors.UserError(
            f"The {what} {kind.__name__} cannot keep the symmetry {group.name}: it has no field "
            "`symmetry`, so its weights are not shared over the orientations. A pretrained one "
            "never is. Leave model.symmetry unset, or see docs/symmetry.md for parts of your own."
        )


def check_maps(module: nn.Module, what: str, group: Group, shape: tuple, lifts: bool) -> None:
    """For a block, or for a backbone, which `lifts` images."""

    def call(module: Any, x: Any) -> Any:
        y = module(x, False)
        if y.shape[-1] % group.order or y.shape[1] != y.shape[2]:
            raise errors.UserError(
                f"With the symmetry {group.name}, the {what} {type(module).__name__} must give a "
                f"square map whose channels are a multiple of {group.order}, not {y.shape[1:]}."
            )
        return y

    x, move = _normal(1, *shape[1:]), group.turn if lifts else group.act
    if (error := _error(module.clone(), call, group, x, move, group.act)) > _TOLERANCE:
        raise errors.UserError(
            f"The {what} {type(module).__name__} breaks the symmetry {group.name}: for a turned "
            f"input, its output is off by {error:.1%}. Pass `symmetry` to each layers.Conv and "
            "layers.Norm in it, and let those do the striding. See docs/symmetry.md."
        )


def check_router(spec: RouterSpec, module: nn.Module, shape: tuple, children: Children) -> None:
    """`shape` is that of the votes."""
    orbits, (count, voted_for, dim) = children.orbits, shape[-3:]

    def call(module: nn.Module, x: Any) -> Any:
        votes, pose, activation = (a.swapaxes(0, 1) for a in x)
        given = dataclasses.replace(children, pose=pose, activation=activation)
        return route(spec, module, votes, given, False)[:3]

    def move_input(x: Any, g: int) -> Any:
        votes = orbits.group.permute(x[0], g, -2) if orbits.oriented and voted_for > 1 else x[0]
        votes = votes if orbits.oriented else orbits.group.permute(votes, g)
        return [orbits.move_children(a, g) for a in (votes, *x[1:])]

    def move_output(y: Any, g: int) -> Any:
        if orbits.oriented:
            return [orbits.group.permute(a, g, 1) for a in y]
        return [orbits.group.permute(y[0], g), *y[1:]]

    votes = _normal(count, 2, voted_for, dim) * count**-0.25  # Neither saturated nor faint.
    x = [votes, _normal(count, 2, children.pose.shape[-1]), np.tanh(np.abs(_normal(count, 2)))]
    if (
        error := _error(module.clone(), call, orbits.group, x, move_input, move_output)
    ) > _TOLERANCE:
        moved = "the parents" if orbits.oriented else "the numbers of a pose"
        raise errors.UserError(
            f"The router {spec.name!r} breaks the symmetry {orbits.group.name}. A turn permutes "
            f"the children and {moved}, and its result is then off by {error:.1%}. It must treat "
            "them all alike, and make any weights with Router.per_pair, per_parent or per_number. "
            "See docs/symmetry.md."
        )
