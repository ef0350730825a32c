"""`export`: the model as one file, to share or to run without this package."""

from pathlib import Path

from widecaps_jax import text
from widecaps_jax.export import writing
from widecaps_jax.model import load
from widecaps_jax.runs import outcomes


def run(
    model: str, out: str, half: bool = False, routing: str | None = None, trust_code: bool = False
) -> None:
    trained, source = load(model, routing=routing, trust_code=trust_code), Path(model).expanduser()
    seen = outcomes.load(source) if source.is_dir() else None
    summary = writing.write(trained, out, half, seen.sample_images if seen else None)
    print(f"{text.one_line(out)}: {summary}.", *filter(None, [trained.unfinished]))
