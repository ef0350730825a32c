"""Writes a model in the format that a file's extension asks for."""

from pathlib import Path

import numpy as np

from widecaps_jax import errors, files
from widecaps_jax.export import programs
from widecaps_jax.runs import checkpoints, weights_file
from widecaps_jax.runs.model import Predictor
from widecaps_jax.runs.run_folder import Record


def _weights(model: Predictor, half: bool) -> tuple[bytes, str]:
    variables = checkpoints.flatten(model.variables)
    record = Record(model.config, model.info, temperature=model.temperature, steps=model.steps)
    content = weights_file.encode(weights_file.Contents(record, variables, model.code), half)
    return content, f"weights in float{16 if half else 32}, {len(content) / 1e6:.2f} MB"


def _program(model: Predictor, as_onnx: bool, examples: np.ndarray | None) -> tuple[bytes, str]:
    content, takes, difference = programs.export(model, as_onnx, examples)
    space = takes.shape[1:-1] if getattr(model.network, "per_pixel", False) else ()
    given, gives = (
        ", ".join(map(str, x)) for x in (takes.shape[1:], (*space, len(model.class_names)))
    )
    return content, (
        f"{'ONNX' if as_onnx else 'StableHLO'}, {takes.dtype} [batch, {given}] "
        f"to {'float64 ' if programs.needs_float64(model) else ''}"
        f"{programs.output_name(model)} [batch, {gives}]; "
        f"within {difference:.1e} of the live model"
    )


def write(
    model: Predictor, path: files.PathLike, half: bool = False, examples: np.ndarray | None = None
) -> str:
    """Returns what the file holds. A program is also checked on the scaled `examples`."""
    suffix = Path(path).suffix.lower()
    if suffix == weights_file.SUFFIX:
        content, summary = _weights(model, half)
    elif half:
        raise errors.UserError(f"--half is for --out=FILE{weights_file.SUFFIX}, not {path}.")
    else:
        content, summary = _program(model, suffix == ".onnx", examples)
    files.write_output(Path(path), content)
    return summary
