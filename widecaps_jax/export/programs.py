"""A model as one file that runs without this package: uint8 images in, probabilities out."""

import copy
import dataclasses
import json
import os
from collections.abc import Callable

import jax
import numpy as np

from widecaps_jax import errors, ops
from widecaps_jax.runs.model import Model

TOLERANCE = 1e-4
Runner = Callable[[np.ndarray], np.ndarray | jax.Array]


def _function(model: Model) -> Callable[[jax.Array], jax.Array]:
    def probabilities(images: jax.Array) -> jax.Array:
        with ops.use_kernels("xla"), jax.default_matmul_precision("highest"):
            pixels = model.info.framed(images.astype(np.float32) / 255)
            return model.info.probabilities(model.apply(model.variables, pixels).classes.logit)

    return probabilities


def _stablehlo(model: Model) -> tuple[bytes, Runner]:
    images = jax.ShapeDtypeStruct(
        (*jax.export.symbolic_shape("batch"), *model.image_shape), np.uint8
    )
    exported = jax.export.export(jax.jit(_function(model)), platforms=("cpu", "cuda", "tpu"))(
        images
    )
    # The function's name is the one free text in the format.
    named = dataclasses.replace(exported, fun_name=json.dumps({"class_names": model.class_names}))
    content = named.serialize()
    return bytes(content), jax.export.deserialize(content).call


def _onnx(model: Model) -> tuple[bytes, Runner]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime

        from widecaps_jax.export import onnx_graph
    except ImportError as error:
        raise errors.UserError(
            f"ONNX export needs this package's extra [onnx] ({error})."
        ) from error
    graph = onnx_graph.convert(_function(model), model.image_shape)
    graph.metadata_props.add(key="class_names", value=json.dumps(model.class_names))
    content = graph.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda images: session.run(None, {"images": images})[0]


def export(model: Model, as_onnx: bool, examples: np.ndarray | None = None) -> tuple[bytes, float]:
    """The file's content, and how far it is from the live model on noise and on `examples`."""
    content, run = _onnx(model) if as_onnx else _stablehlo(model)
    noise = np.random.default_rng(0).integers(0, 256, (1, *model.image_shape), np.uint8)
    checks = [noise, noise.repeat(3, 0) // 2]
    if examples is not None and examples.shape[1:] == model.image_shape:
        checks[1] = examples[:16]
    live = copy.copy(model)
    live.warns = False  # Noise is unlike any data.
    with jax.default_matmul_precision("highest"):
        difference = float(
            np.max([np.abs(run(images) - live.predict(images)).max() for images in checks])
        )
    if not difference <= TOLERANCE:
        raise errors.UserError(
            f"The exported model differs from the live one by {difference:.2g}, "
            "so it was not written."
        )
    return content, difference
