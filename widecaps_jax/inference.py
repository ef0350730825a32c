"""Runs a function over many batches: several a call, with its weights folded once."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from widecaps_jax import devices, hardware

_MOST_BATCHES, _MOST_VALUES = 16, 2**24


def batch_size(most: int, device_count: int = 1) -> int:
    """A CPU is fastest with 16 examples for each core, whose maps stay in its cache."""
    enough = 16 * hardware.cores() if devices.are_cpus() and jax.process_count() == 1 else most
    return min(most, max(enough // device_count, 1) * device_count)


def batches_a_call(shape: tuple[int, ...], asked: int | None) -> int:
    """For batches of this shape."""
    return min(max(asked or _MOST_VALUES // math.prod(shape), 1), _MOST_BATCHES)


def stacked(batches: list[Any], most: int) -> Any:
    """For one call, which has room for `most`. The last batch fills the rest, and is never read."""
    padded = batches + batches[-1:] * (most - len(batches))
    return jax.tree.map(lambda *parts: np.stack(parts), *padded)


def _hoisted(function: Callable[[Any], Any], like: Any) -> tuple[Callable[[Any], Any], Any]:
    """Computes now all that does not depend on the argument, such as a norm folded into a kernel.

    Gives what is left to do, and the shapes of its results.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(like)
    jaxpr, fixed, rest = closed.jaxpr, list[Any](), list[Any]()
    varying = set(jaxpr.invars)

    def variables(atoms: Iterable[Any]) -> list[Any]:
        return [x for x in atoms if not isinstance(x, Literal)]

    for equation in jaxpr.eqns:
        is_fixed = varying.isdisjoint(variables(equation.invars)) and not equation.effects
        (fixed if is_fixed else rest).append(equation)
        varying.update(() if is_fixed else equation.outvars)
    read = variables(itertools.chain(jaxpr.outvars, *(equation.invars for equation in rest)))
    kept = [x for x in dict.fromkeys(read) if x not in varying]
    unnamed = jaxpr.debug_info.with_unknown_names()
    before = jaxpr.replace(invars=[], eqns=fixed, outvars=kept, debug_info=unnamed)
    after = jaxpr.replace(
        constvars=[], invars=[*kept, *jaxpr.invars], eqns=rest, debug_info=unnamed
    )
    values = jax.core.eval_jaxpr(before, closed.consts)

    def remainder(x: Any) -> Any:
        results = jax.core.eval_jaxpr(after, [], *values, *jax.tree.leaves(x))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return remainder, shapes


def each(function: Callable[[Any], Any], batches: Any, count: Array) -> Any:
    """Inside a compiled program: the stacked results for the first `count` of the `batches`."""
    first, most = jax.tree.map(lambda x: x[0], batches), len(jax.tree.leaves(batches)[0])
    if most == 1:
        return jax.tree.map(lambda y: y[None], function(first))
    remainder, shapes = _hoisted(function, first)

    def step(i: Array, results: Any) -> Any:
        found = remainder(jax.tree.map(lambda x: x[i], batches))
        return jax.tree.map(lambda ys, y: ys.at[i].set(y), results, found)

    blank = jax.tree.map(lambda y: jnp.zeros((most, *y.shape), y.dtype), shapes)
    return lax.fori_loop(jnp.int32(0), count, step, blank)


def results(
    call: Callable[[Any, np.int32], Any], batches: Iterator[Any], most: int, fetch: Callable
) -> Iterator[Any]:
    """Each batch's result on the host, from calls of a program that runs `each`."""

    def started() -> Iterator[tuple[Any, int]]:
        while some := list(itertools.islice(batches, most)):
            yield call(stacked(some, most), np.int32(len(some))), len(some)

    # A call is fetched once the next has been started, which keeps the devices busy.
    for (pending, count), _ in itertools.pairwise(itertools.chain(started(), [(None, 0)])):
        found = fetch(pending)
        yield from (jax.tree.map(lambda y, i=i: y[i], found) for i in range(count))
