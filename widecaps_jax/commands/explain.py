"""`explain`: a picture of which parts of each example earned its answer."""

from pathlib import Path

from widecaps_jax import errors, files, plots, text
from widecaps_jax.analysis import explanation
from widecaps_jax.commands import common
from widecaps_jax.model import load


def run(
    model: str, out: str, paths: list[str], routing: str | None = None, trust_code: bool = False
) -> None:
    if Path(out).suffix.lower() != ".png":
        raise errors.UserError(f"--out must name a .png file, not {out}.")
    trained = load(model, routing=routing, trust_code=trust_code)
    found = list(common.examples_in(trained, paths))
    explanation.check_count(len(found))
    scaled = trained.report.read_examples(found, trained.intake)
    titles = [text.one_line(Path(example.name).name) for example in found]
    figure = explanation.draw(trained, scaled, titles, shares=True)
    files.write_output(Path(out), plots.png(figure))
    print(text.one_line(out))
