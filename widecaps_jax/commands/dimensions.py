"""`dimensions`: an example's reconstruction, as each number of its class capsule varies."""

from pathlib import Path

from widecaps_jax import errors, files, plots, text
from widecaps_jax.analysis import dimensions
from widecaps_jax.commands import common
from widecaps_jax.model import load

_FORMATS = {".png": plots.png, ".pdf": plots.pdf}


def run(
    model: str, out: str, paths: list[str], routing: str | None = None, trust_code: bool = False
) -> None:
    if (encoded := _FORMATS.get(Path(out).suffix.lower())) is None:
        raise errors.UserError(f"--out must name a .png or .pdf file, not {out}.")
    trained = load(model, routing=routing, trust_code=trust_code)
    trained.require_decoder()
    names = list(common.examples_in(trained, paths))
    if len(names) != 1:
        raise errors.UserError(f"The picture is of one example, not of {len(names):,}.")
    scaled = trained.of_one_size(trained.report.read_examples(names, trained.intake))
    files.write_output(Path(out), encoded(dimensions.draw(trained, scaled[0])))
    print(text.one_line(out))
