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
_SAME_ON_AXIS = {"argmax": "ArgMax", "argmin": "ArgMin"}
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
        if name in _SAME_ON_AXIS:
            found = self.node(_SAME_ON_AXIS[name], *inputs, axis=params["axes"][0], keepdims=0)
            return [self.op_convert_element_type(out, found)]
        if name in _REDUCTIONS:
            axes = np.array(params["axes"], np.int64)
            return [self.node(_REDUCTIONS[name], *inputs, axes, keepdims=0, noop_with_empty_axes=1)]
        if not hasattr(self, f"op_{name}"):
            raise _not_covered(name)
        shapes = [variable.aval.shape for variable in equation.invars]
        found = getattr(self, f"op_{name}")(out, *inputs, shapes=shapes, **params)
        return found if equation.primitive.multiple_results else [found]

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
        shapes: Sequence[Shape],
        padding_config: Sequence[Shape],
        **_: object,
    ) -> str:
        """Padding between the elements of an axis follows each, on a new axis that is merged in."""
        before, after, between = map(list, zip(*padding_config, strict=True))
        shape = list(shapes[0])
        for axis in (axis for axis, count in enumerate(between) if count):
            pads = np.zeros((2, len(shape) + 1), np.int64)
            pads[1, axis + 1], after[axis] = between[axis], after[axis] - between[axis]
            x = self.node(
                "Pad", self.node("Unsqueeze", x, self.sizes([axis + 1])), pads.ravel(), value
            )
            shape[axis] *= between[axis] + 1
            x = self.node("Reshape", x, self.sizes(shape), allowzero=1)
        return self.node("Pad", x, self.sizes(before + after), value)

    def op_split(
        self, out: ShapedArray, x: Value, *, sizes: Shape, axis: int, **_: object
    ) -> list[str]:
        ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [self.node("Slice", x, *(self.sizes([n]) for n in (*own, axis))) for own in ends]

    def op_top_k(
        self, out: ShapedArray, x: Value, *, k: int, axis: int = -1, **_: object
    ) -> list[str]:
        values = self.node("TopK", x, self.sizes([k]), axis=axis)
        self.nodes[-1].output.append(indices := next(self._names))
        return [values, self.node("Cast", indices, to=_type(np.int32))]

    def op_is_finite(self, out: ShapedArray, x: Value, **_: object) -> str:
        return self.node("Not", self.node("Or", self.node("IsNaN", x), self.node("IsInf", x)))

    def op_erfc(self, out: ShapedArray, x: Value, **_: object) -> str:
        return self.node("Sub", np.float32(1), self.node("Erf", x))

    def op_select_n(self, out: ShapedArray, which: Value, *cases: Value, **_: object) -> str:
        if len(cases) != 2:
            raise _not_covered("select_n of more than two cases")
        return self.node("Where", self.node("Cast", which, to=_type(bool)), *cases[::-1])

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

    def _pooled(self, op: str, out: ShapedArray, x: Value, fill: float, params: Any) -> str:
        """Over the axes of space of a feature map."""
        window, strides = params["window_dimensions"], params["window_strides"]
        dilations = (*params["base_dilation"], *params["window_dilation"])
        if out.ndim < 3 or {window[0], window[-1], strides[0], strides[-1], *dilations} != {1}:
            raise _not_covered("pooling with dilation, or over the batch or the channels")
        pads = self.sizes([end for ends in zip(*params["padding"], strict=True) for end in ends])
        x, space = self.node("Pad", x, pads, np.float32(fill)), range(1, out.ndim - 1)
        x = self.node("Transpose", x, perm=(0, out.ndim - 1, *space))
        y = self.node(op, x, kernel_shape=window[1:-1], strides=strides[1:-1])
        return self.node("Transpose", y, perm=(0, *(axis + 1 for axis in space), 1))

    def op_reduce_window_max(self, out: ShapedArray, x: Value, **params: Any) -> str:
        return self._pooled("MaxPool", out, x, -np.inf, params)

    def op_reduce_window_min(self, out: ShapedArray, x: Value, **params: Any) -> str:
        return self.node("Neg", self.op_reduce_window_max(out, self.node("Neg", x), **params))

    def op_reduce_window_sum(self, out: ShapedArray, x: Value, **params: Any) -> str:
        size = np.prod(params["window_dimensions"], dtype=np.float32)
        return self.node("Mul", self._pooled("AveragePool", out, x, 0, params), size)

    def op_conv_general_dilated(
        self, out: ShapedArray, x: Value, kernel: Value, **params: Any
    ) -> str:
        x_order, kernel_order, out_order = params["dimension_numbers"]
        if params["batch_group_count"] != 1:
            raise _not_covered("a convolution over groups of the batch")
        pads, config = np.array(params["padding"]), [(0, 0, 0)] * out.ndim
        if max(params["lhs_dilation"]) > 1 or pads.min() < 0:  # As a transposed convolution has.
            for axis, ends, step in zip(
                x_order[2:], pads.tolist(), params["lhs_dilation"], strict=True
            ):
                config[axis] = (*ends, step - 1)
            x = self.op_pad(out, x, np.float32(0), shapes=params["shapes"], padding_config=config)
            pads *= 0
        y = self.node(
            "Conv",
            self.node("Transpose", x, perm=x_order),
            self.node("Transpose", kernel, perm=kernel_order),
            strides=params["window_strides"],
            pads=pads.T.ravel().tolist(),
            dilations=params["rhs_dilation"],
            group=params["feature_group_count"],
        )
        return self.node("Transpose", y, perm=np.argsort(out_order).tolist())


def convert(
    function: Callable[[jax.Array], jax.Array], images: jax.ShapeDtypeStruct, output: str
) -> onnx.ModelProto:
    """A model from `images`, whose sizes may be symbols, to an output of that name."""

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
