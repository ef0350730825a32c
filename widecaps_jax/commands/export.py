"""`export`: one file that runs without this package."""

from pathlib import Path

from widecaps_jax import files
from widecaps_jax.analysis import export
from widecaps_jax.training import outcomes
from widecaps_jax.training.model import load
from widecaps_jax.training.run_folder import RunFolder


def run(workdir: str, out: str, routing: str | None = None) -> None:
    model, seen = load(workdir, routing=routing), outcomes.load(RunFolder(workdir).path)
    as_onnx = out.lower().endswith(".onnx")
    content, difference = export.export(model, as_onnx, seen.sample_images if seen else None)
    files.write_output(Path(out), content)
    sizes = ", ".join(map(str, model.image_shape))
    print(
        f"{out}: {'ONNX' if as_onnx else 'StableHLO'}, "
        f"uint8 [batch, {sizes}] to probabilities [batch, {len(model.class_names)}]; "
        f"within {difference:.1e} of the live model."
    )
