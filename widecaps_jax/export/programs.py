"""A model as one file that runs without this package: stored values in, its answers out."""

import contextlib
import dataclasses
import json
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from widecaps_jax import errors, ops
from widecaps_jax.data.scale import Scale, as_scaled, without_strays
from widecaps_jax.runs.model import Predictor

TOLERANCE = 1e-4
Runner = Callable[[np.ndarray], np.ndarray | jax.Array]


class Program(NamedTuple):
    """The file's content, the type of its input, and how far it is from the live model."""

    content: bytes
    takes: jax.ShapeDtypeStruct
    difference: float


def output_name(model: Predictor) -> str:
    return model.task.OUTPUT if model.temperature else "scores"


def _described(model: Predictor) -> dict[str, Any]:
    warnings = [*filter(None, [model.unfinished])]
    return {"class_names": model.class_names, "warnings": warnings, **model.task.details}


def _pixels(values: jax.Array, scale: Scale, size: int) -> jax.Array:
    """In 0..1, as `Scale.apply` gives them."""
    x, space = values.astype(np.float32), tuple(range(1, values.ndim - 1))
    if isinstance(scale.window, str):
        low, high = x.min(space, keepdims=True), x.max(space, keepdims=True)
        if count := scale.strays(size):
            flat = jnp.moveaxis(x, -1, 1).reshape(x.shape[0], x.shape[-1], -1)
            inner = (
                k * jax.lax.top_k(k * flat, count + 1)[0][..., count].reshape(low.shape)
                for k in (-1, 1)
            )
            low, high = without_strays(low, high, *inner, where=jnp.where)
        return ((x - low) / jnp.where(high > low, high - low, 1)).clip(0, 1)
    low, high = (jnp.array(end, np.float32) for end in scale.window)
    if scale.window == (0, 255) and values.dtype == np.uint8:
        return x / 255
    return ((x - low) / (high - low)).clip(0, 1)


def needs_float64(model: Predictor) -> bool:
    """Whether its numbers lie so far from 0 that float32 would lose their changes."""
    details = model.task.details
    return "mean" in details and bool(
        (np.abs(details["mean"]) > 100 * np.array(details["std"])).any()
    )


def _function(model: Predictor) -> Callable[[jax.Array], jax.Array]:
    def answers(values: jax.Array) -> jax.Array:
        with ops.use_kernels("xla"), jax.default_matmul_precision("highest"), jax.enable_x64(False):
            size = math.prod(model.image_shape[:-1])
            pixels = model.info.framed(_pixels(values, model.info.scale, size))
            logits = model.apply(model.variables, pixels).classes.logit / (model.temperature or 1)
        return model.task.outputs(logits)

    return answers


def _input_of(model: Predictor) -> jax.ShapeDtypeStruct:
    """A network for masks takes any sides that are multiples of a few pixels, if it can."""
    dtype = np.uint8 if model.info.pixel_type == "uint8" else np.float32
    *sides, channels = model.image_shape
    for multiple in (8, 16, 32) if getattr(model.network, "per_pixel", False) else ():
        names = ", ".join(f"{multiple}*{axis}" for axis in "dhw"[-len(sides) :])
        takes = jax.ShapeDtypeStruct(
            (*jax.export.symbolic_shape(f"batch, {names}"), channels), dtype
        )
        with contextlib.suppress(Exception):  # A network may fail in any way on such sides.
            jax.eval_shape(_function(model), takes)
            return takes
    return jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *model.image_shape), dtype)


def _stablehlo(model: Predictor, takes: jax.ShapeDtypeStruct) -> tuple[bytes, Runner]:
    exported = jax.export.export(jax.jit(_function(model)), platforms=("cpu", "cuda", "tpu"))(takes)
    # The function's name is the one free text in the format.
    named = dataclasses.replace(exported, fun_name=json.dumps(_described(model)))
    content = named.serialize()
    return bytes(content), jax.export.deserialize(content).call


def _onnx(model: Predictor, takes: jax.ShapeDtypeStruct) -> tuple[bytes, Runner]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime

        from widecaps_jax.export import onnx_graph
    except ImportError as error:
        raise errors.UserError(
            f"ONNX export needs this package's extra [onnx] ({error})."
        ) from error
    graph = onnx_graph.convert(_function(model), takes, output_name(model))
    for key, value in _described(model).items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    content = graph.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda images: session.run(None, {"images": images})[0]


def _as_stored(scaled: np.ndarray, scale: Scale, dtype: Any) -> np.ndarray:
    values = np.asarray(scaled) if isinstance(scale.window, str) else scale.values(scaled)
    return (values.round().clip(0, 255) if dtype == np.uint8 else values).astype(dtype)


def export(model: Predictor, as_onnx: bool, examples: np.ndarray | None = None) -> Program:
    """It is checked against the live model on noise, and on the scaled `examples`.

    A number's difference is in units of its deviation in training.
    """
    takes, live, scale = _input_of(model), model.quiet(), model.info.scale
    with jax.enable_x64(needs_float64(model)):
        content, run = _onnx(model, takes) if as_onnx else _stablehlo(model, takes)
    noise = np.random.default_rng(0).integers(0, 256, (1, *model.image_shape), np.uint8)
    checks = [noise, noise.repeat(3, 0) // 2]
    if examples is not None and examples.shape[1:] == model.image_shape:
        checks[1] = examples[:16]

    def gap(scaled: np.ndarray) -> float:
        values = _as_stored(scaled, scale, takes.dtype)
        expected = model.task.outputs(live.logits(as_scaled(scale.apply(values, True))))
        with jax.enable_x64(needs_float64(model)):
            found = np.asarray(run(values))
        return float(np.max(np.abs(found - expected) / model.task.details.get("std", 1)))

    with jax.default_matmul_precision("highest"):
        difference = float(np.max(list(map(gap, checks))))
    if not difference <= TOLERANCE:
        raise errors.UserError(
            f"The exported model differs from the live one by {difference:.2g}, "
            "so it was not written."
        )
    return Program(content, takes, difference)
