"""Joins a fast forward and backward pass to a plain function, so that all of JAX still works.

`jax.custom_vjp` would refuse forward mode. Here the derivative is a linear primitive: transposed,
as `jax.grad` does, it is the fast backward pass, and otherwise it is the plain function's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

Arrays = Sequence[Any]  # None stands for an array that is left out.

# Its arguments are the function's outputs, its inputs, and then the tangents.
_tangent = Primitive("twin_tangent")
_tangent.multiple_results = True


def _evaluate(*args: Array, plain: Callable, **_: Any) -> list[Array]:
    return plain(*args)


def _jvp(primals: Arrays, tangents: Arrays, plain: Callable, **_: Any) -> Any:
    return jax.jvp(plain, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _batch(args: Arrays, axes: Sequence[int | None], plain: Callable, **_: Any) -> Any:
    results = jax.vmap(plain, tuple(axes))(*args)
    return results, [0] * len(results)


def _transpose(cotangents: Arrays, *args: Any, transposed: Callable, fixed: int, **_: Any) -> Any:
    if all(isinstance(d, ad.Zero) for d in cotangents):
        return [None] * len(args)
    found = transposed(args[:fixed], [ad.instantiate_zeros(d) for d in cotangents])
    pairs = zip(args[fixed:], found, strict=True)
    return [None] * fixed + [d if ad.is_undefined_primal(x) else None for x, d in pairs]


_tangent.def_impl(_evaluate)
_tangent.def_abstract_eval(lambda *args, outputs, **_: list(args[:outputs]))
mlir.register_lowering(_tangent, mlir.lower_fun(_evaluate))
ad.primitive_jvps[_tangent] = _jvp
ad.primitive_transposes[_tangent] = _transpose
batching.primitive_batchers[_tangent] = _batch


# Its value is `fast`'s; or `plain`'s in a program that the compiler divides among devices, since it
# would have to gather every array for a C++ kernel. That is known only as the program is lowered.
_either = Primitive("twin_or_plain")
_either.multiple_results = True


def _lower_either(context: Any, *args: Any, fast: Callable, plain: Callable, **_: Any) -> Any:
    is_divided = getattr(context.module_context.axis_context, "num_devices", 1) > 1
    return mlir.lower_fun(plain if is_divided else fast)(context, *args)


_either.def_impl(lambda *args, fast, **_: fast(*args))
_either.def_abstract_eval(lambda *_, types, **__: types)
mlir.register_lowering(_either, _lower_either)
batching.primitive_batchers[_either] = _batch


def _unless_divided(fast: Callable, plain: Callable) -> Callable:
    def call(*args: Any) -> Any:
        if jax.sharding.get_abstract_mesh().manual_axes:
            return _varying_alike((args, fast(*args)))[1]
        if jax.device_count() == 1:
            return fast(*args)
        leaves, layout = jax.tree.flatten(args)
        program, shapes = jax.make_jaxpr(fast, return_shape=True)(*args)
        found = _either.bind(
            *leaves,
            fast=jaxpr_as_fun(program),
            plain=lambda *xs: jax.tree.leaves(plain(*jax.tree.unflatten(layout, xs))),
            types=tuple(program.out_avals),
        )
        return jax.tree.unflatten(jax.tree.structure(shapes), found)

    return call


def _varying_alike(inputs: Arrays) -> Arrays:
    """Under `shard_map`, a kernel's inputs and outputs must vary over the same axes."""

    def axes(x: Array) -> frozenset:
        return jax.typeof(x).manual_axis_type.varying

    every = frozenset().union(*map(axes, jax.tree.leaves(inputs)))
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(every - axes(x)), to="varying"), inputs)


def _differentiated_as(plain: Callable, fast: Callable) -> Callable:
    function = jax.custom_jvp(_unless_divided(fast, plain))
    function.defjvp(lambda xs, tangents: (function(*xs), jax.jvp(plain, xs, tangents)[1]))
    return function


def accelerated(plain: Callable, forward: Callable, backward: Callable) -> Callable:
    """`plain`, computed by `forward`. Both take arrays or None, and give a tree of arrays.

    `backward(inputs, outputs, cotangents, wanted)` gives a gradient for each input. It may give
    None for those that are not `wanted`.
    """
    function = jax.custom_jvp(_unless_divided(forward, plain))

    def rule(inputs: Arrays, tangents: Arrays) -> Any:
        outputs = function(*inputs)
        wanted = [t is not None and not isinstance(t, SymbolicZero) for t in tangents]
        fixed, layout = jax.tree.flatten((outputs, inputs))

        def chosen(values: Arrays) -> list[Array]:
            return [x for x, moves in zip(values, wanted, strict=True) if moves]

        def of_chosen(inputs: Arrays) -> Callable:
            def partial(*values: Array) -> Any:
                rest = iter(values)
                return plain(*(next(rest) if m else x for x, m in zip(inputs, wanted, strict=True)))

            return partial

        count, results = len(fixed), jax.tree.structure(outputs)

        def plain_tangent(*args: Array) -> list[Array]:
            _, xs = jax.tree.unflatten(layout, args[:count])
            return jax.tree.leaves(jax.jvp(of_chosen(xs), chosen(xs), list(args[count:]))[1])

        def transposed(saved: Arrays, cotangents: Arrays) -> list[Array]:
            ys, xs = jax.tree.unflatten(layout, saved)
            return _differentiated_as(
                lambda xs, _, d: list(jax.vjp(of_chosen(xs), *chosen(xs))[1](d)),
                lambda xs, ys, d: chosen(backward(xs, ys, d, wanted)),
            )(xs, ys, jax.tree.unflatten(results, cotangents))

        rules = {"plain": plain_tangent, "transposed": transposed}
        sizes = {"fixed": count, "outputs": len(jax.tree.leaves(outputs))}
        found = _tangent.bind(*fixed, *chosen(tangents), **rules, **sizes)
        return outputs, jax.tree.unflatten(results, found)

    function.defjvp(rule, symbolic_zeros=True)
    return lambda *inputs: function(*_varying_alike(inputs))
