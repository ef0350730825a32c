"""Translates a JAX function of a batch of images to ONNX, one primitive at a time."""

import ast
import itertools
import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.core import ShapedArray
from jax.extend import core
from jax.interpreters import partial_eval
from jax.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from widecaps_jax import errors

Value = str | ArrayLike  # A name in the graph, or an array while it does not depend on the images.
Shape = Sequence[Any]  # Whole numbers, or the batch's symbol, whose type JAX keeps private.

_OPSET, _IR_VERSION = 18, 8
_NAMESAKES = (
    "Abs", "Add", "And", "Ceil", "Cos", "Div", "Erf", "Exp", "Floor", "Log", "Max", "Min", "Mul",
    "Neg", "Not", "Or", "Pow", "Sign", "Sin", "Sqrt", "Sub", "Tanh",
)  # fmt: skip
_SAME = {name.lower(): name for name in _NAMESAKES} | {
    "add_any": "Add", "logistic": "Sigmoid", "stop_gradient": "Identity", "copy": "Identity",
    "eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual",
}  # fmt: skip
_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}
_REDUCTIONS = {f"reduce_{name.lower()}": f"Reduce{name}" for name in ("Sum", "Max", "Min", "Prod")}


def _type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _not_covered(name: str) -> errors.UserError:
    return errors.UserError(
        f"The model uses the operation {name!r}, which ONNX export does not cover. Export to "
        "StableHLO instead, with any other file extension."
    )


class _Graph:
    """A method `op_<primitive>(output's type, *inputs, **parameters)` translates it."""

    def __init__(self, shape: Shape) -> None:
        """Each side of the input's `shape` is a number, a symbol, or a multiple of one."""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names = (f"v{i}" for i in itertools.count())
        self._symbols: dict[str, Value] = {}
        for axis, side in enumerate(shape):
            if jax.export.is_symbolic_dim(side):
                factor, _, name = str(side).rpartition("*")
                size = self.node("Shape", "images", start=axis, end=axis + 1)
                self._symbols[name] = self.node("Div", size, np.array([int(factor or 1)]))

    def node(self, op: str, *inputs: Value, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(op, names, [next(self._names)], **attributes))
        return self.nodes[-1].output[0]

    def _size(self, term: ast.expr) -> Value:
        match term:
            case ast.Constant(value=int(number)):
                return np.array([number], np.int64)
            case ast.Name(id=name):
                return self._symbols[name]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self.node("Neg", self._size(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return self.node(_ARITHMETIC[type(op)], self._size(left), self._size(right))
        raise _not_covered(f"a size of {ast.unparse(term)}")

    def sizes(self, shape: Shape) -> Value:
        """Each size is a number, or a polynomial in the input's sizes."""
        if not any(map(jax.export.is_symbolic_dim, shape)):
            return np.array(shape, np.int64)
        terms = (ast.parse(str(n).replace("^", "**"), mode="eval").body for n in shape)
        return self.node("Concat", *map(self._size, terms), axis=0)

    def run(
        self, jaxpr: core.Jaxpr, constants: Sequence[Value], inputs: Sequence[Value]
    ) -> list[Value]:
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(variable: Any) -> Any:
            is_literal = isinstance(variable, core.Literal)
            return np.asarray(variable.val, variable.aval.dtype) if is_literal else known[variable]

        for equation in jaxpr.eqns:
            results = self._equation(equation, [read(variable) for variable in equation.invars])
            known.update(zip(equation.outvars, results, strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def _equation(self, equation: Any, inputs: list[Value]) -> list[Value]:
        name, params, out = equation.primitive.name, equation.params, equation.outvars[0].aval
        if name != "scan" and (inner := params.get("jaxpr", params.get("call_jaxpr"))) is not None:
            return self.run(getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), inputs)
        if name == "dim_as_value":
            return [
                self.op_convert_element_type(out, self.op_reshape(out, self.sizes([params["dim"]])))
            ]
        if not any(isinstance(x, str) for x in inputs) and not any(
            map(jax.export.is_symbolic_dim, out.shape)
        ):
            results = equation.primitive.bind(*inputs, **params)
            return results if equation.primitive.multiple_results else [results]
        if name in _SAME:
            return [self.node(_SAME[name], *inputs)]
        if name in _REDUCTIONS:
            axes = np.array(params["axes"], np.int64)
            return [self.node(_REDUCTIONS[name], *inputs, axes, keepdims=0, noop_with_empty_axes=1)]
        if not hasattr(self, f"op_{name}"):
            raise _not_covered(name)
        return [
            getattr(self, f"op_{name}")(
                out, *inputs, shapes=[v.aval.shape for v in equation.invars], **params
            )
        ]

    def op_convert_element_type(self, out: ShapedArray, x: Value, **_: object) -> str:
        return self.node("Cast", x, to=_type(out.dtype))

    def op_reshape(self, out: ShapedArray, x: Value, **_: object) -> str:
        return self.node("Reshape", x, self.sizes(out.shape), allowzero=1)

    op_squeeze = op_reshape

    def op_broadcast_in_dim(
        self,
        out: ShapedArray,
        x: Value,
        *,
        shapes: Sequence[Shape],
        broadcast_dimensions: Shape,
        **_: object,
    ) -> str:
        kept = dict(zip(broadcast_dimensions, shapes[0], strict=True))
        aligned = self.node(
            "Reshape", x, self.sizes([kept.get(axis, 1) for axis in range(out.ndim)]), allowzero=1
        )
        return self.node("Expand", aligned, self.sizes(out.shape))

    def op_tile(self, out: ShapedArray, x: Value, *, reps: Shape, **_: object) -> str:
        return self.node("Tile", x, self.sizes(reps))

    def op_transpose(self, out: ShapedArray, x: Value, *, permutation: Shape, **_: object) -> str:
        return self.node("Transpose", x, perm=permutation)

    def op_concatenate(self, out: ShapedArray, *parts: Value, dimension: int, **_: object) -> str:
        return self.node("Concat", *parts, axis=dimension)

    def op_stack(self, out: ShapedArray, *parts: Value, axis: int, **_: object) -> str:
        raised = (self.node("Unsqueeze", part, self.sizes([axis])) for part in parts)
        return self.node("Concat", *raised, axis=axis)

    def op_slice(
        self,
        out: ShapedArray,
        x: Value,
        *,
        start_indices: Shape,
        limit_indices: Shape,
        strides: Shape | None,
        **_: object,
    ) -> str:
        bounds = (start_indices, limit_indices, range(out.ndim), strides or [1] * out.ndim)
        return self.node("Slice", x, *map(self.sizes, bounds))

    def op_gather(
        self,
        out: ShapedArray,
        x: Value,
        starts: Value,
        *,
        shapes: Sequence[Shape],
        dimension_numbers: jax.lax.GatherDimensionNumbers,
        slice_sizes: Shape,
        **_: object,
    ) -> str:
        """Only of one slice, which is what plain indexing becomes when the batch is symbolic."""
        if len(shapes[1]) != 1:
            raise _not_covered("gather")
        axes = dimension_numbers.start_index_map
        starts = self.node("Cast", starts, to=_type(np.int64))
        ends = self.node("Add", starts, self.sizes([slice_sizes[axis] for axis in axes]))
        return self.op_reshape(out, self.node("Slice", x, starts, ends, self.sizes(axes)))

    def op_pad(
        self,
        out: ShapedArray,
        x: Value,
        value: Value,
        *,
        padding_config: Sequence[Shape],
        **_: object,
    ) -> str:
        before, after, _between = zip(*padding_config, strict=True)
        return self.node("Pad", x, self.sizes(before + after), value)

    def op_select_n(
        self, out: ShapedArray, which: Value, if_false: Value, if_true: Value, **_: object
    ) -> str:
        return self.node("Where", which, if_true, if_false)

    def op_ne(self, out: ShapedArray, x: Value, y: Value, **_: object) -> str:
        return self.node("Not", self.node("Equal", x, y))

    def op_square(self, out: ShapedArray, x: Value, **_: object) -> str:
        return self.node("Mul", x, x)

    def op_integer_pow(self, out: ShapedArray, x: Value, *, y: int, **_: object) -> str:
        return self.node("Pow", x, np.float32(y))

    def op_rsqrt(self, out: ShapedArray, x: Value, **_: object) -> str:
        return self.node("Reciprocal", self.node("Sqrt", x))

    def op_log1p(self, out: ShapedArray, x: Value, **_: object) -> str:
        return self.node("Log", self.node("Add", x, np.float32(1)))

    def op_expm1(self, out: ShapedArray, x: Value, **_: object) -> str:
        return self.node("Sub", self.node("Exp", x), np.float32(1))

    def op_digamma(self, out: ShapedArray, x: Value, **_: object) -> str:
        """For x > 0: six steps of ψ(x) = ψ(x + 1) − 1/x, and then the asymptotic series."""

        def series(x: jax.Array) -> jax.Array:
            y = x + 6
            tail = (1 / 12 - (1 / 120 - 1 / 252 / y**2) / y**2) / y**2
            return jax.numpy.log(y) - 0.5 / y - tail - sum(1 / (x + i) for i in range(6))

        traced = jax.make_jaxpr(series)(jax.ShapeDtypeStruct(out.shape, out.dtype))
        return str(self.run(traced.jaxpr, traced.consts, [x])[0])

    def op_rev(self, out: ShapedArray, x: Value, *, dimensions: Shape, **_: object) -> str:
        starts, ends, steps = ([n] * len(dimensions) for n in (-1, -(2**62), -1))
        return self.node("Slice", x, *map(self.sizes, (starts, ends, dimensions, steps)))

    def op_dot_general(
        self,
        out: ShapedArray,
        x: Value,
        y: Value,
        *,
        shapes: Sequence[Shape],
        dimension_numbers: jax.lax.DotDimensionNumbers,
        **_: object,
    ) -> str:
        (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
        letters = iter(string.ascii_lowercase)
        left = [next(letters) for _ in shapes[0]]
        shared = dict(zip([*y_summed, *y_batch], [*x_summed, *x_batch], strict=True))
        right = [
            left[shared[axis]] if axis in shared else next(letters)
            for axis in range(len(shapes[1]))
        ]
        kept = [left[axis] for axis in x_batch] + [
            c for c in left + right if (c in left) != (c in right)
        ]
        return self.node(
            "Einsum", x, y, equation=f"{''.join(left)},{''.join(right)}->{''.join(kept)}"
        )

    def op_reduce_window_max(self, out: ShapedArray, x: Value, **params: Any) -> str:
        """Only over the rows and columns of a feature map."""
        window, strides = params["window_dimensions"], params["window_strides"]
        dilations = (*params["base_dilation"], *params["window_dilation"])
        if out.ndim != 4 or {*window[::3], *strides[::3], *dilations} != {1}:
            raise _not_covered("reduce_window_max")
        y = self.node(
            "MaxPool",
            self.node("Transpose", x, perm=(0, 3, 1, 2)),
            kernel_shape=window[1:3],
            strides=strides[1:3],
            pads=np.array(params["padding"][1:3]).T.ravel().tolist(),
        )
        return self.node("Transpose", y, perm=(0, 2, 3, 1))

    def op_conv_general_dilated(
        self, out: ShapedArray, x: Value, kernel: Value, **params: Any
    ) -> str:
        x_order, kernel_order, out_order = params["dimension_numbers"]
        y = self.node(
            "Conv",
            self.node("Transpose", x, perm=x_order),
            self.node("Transpose", kernel, perm=kernel_order),
            strides=params["window_strides"],
            pads=np.array(params["padding"]).T.ravel().tolist(),
            dilations=params["rhs_dilation"],
            group=params["feature_group_count"],
        )
        return self.node("Transpose", y, perm=np.argsort(out_order).tolist())


def convert(
    function: Callable[[jax.Array], jax.Array], images: jax.ShapeDtypeStruct, output: str
) -> onnx.ModelProto:
    """A model from `images`, whose sizes may be symbols, to a float32 output of that name."""

    def typed(name: str, like: Any) -> onnx.ValueInfoProto:
        shape = [str(n) if jax.export.is_symbolic_dim(n) else n for n in like.shape]
        return helper.make_tensor_value_info(name, _type(like.dtype), shape)

    traced = jax.make_jaxpr(function)(images)
    jaxpr, _ = partial_eval.dce_jaxpr(traced.jaxpr, [True], instantiate=True)
    graph = _Graph(images.shape)
    [result] = graph.run(jaxpr, traced.consts, ["images"])
    graph.node("Identity", result)
    graph.nodes[-1].output[0] = output
    inputs, outputs = [typed("images", images)], [typed(output, traced.out_avals[0])]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "widecaps", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="widecaps_jax",
    )
    onnx.checker.check_model(model)
    return model
