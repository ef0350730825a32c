"""`diagnose`: whether each capsule layer is alive, routes and learns."""

from collections.abc import Mapping
from json import dumps
from pathlib import Path

from widecaps_jax import errors
from widecaps_jax.analysis import diagnosis, examples
from widecaps_jax.commands import common
from widecaps_jax.log import log
from widecaps_jax.model import load


def run(
    model: str,
    data: str | None = None,
    json: bool = False,
    out: str | None = None,
    routing: str | None = None,
    trust_code: bool = False,
    overrides: Mapping[str, str] | None = None,
) -> None:
    trained = load(model, routing=routing, trust_code=trust_code)
    split = examples.examples_for(trained, data, common.parsed(overrides))
    if not (found := diagnosis.of(trained, split.images)).layers:
        raise errors.UserError(f"{model} has no capsule layers to diagnose.")
    if json:
        print(dumps(found.summary()))
    else:
        print(f"On {found.examples:,} {trained.info.noun}:\n")
        common.print_table(found.table())
    if out:
        from widecaps_jax import plots  # Matplotlib is slow to import.
        from widecaps_jax.analysis import parse_trees

        for name, figure in parse_trees.figures(found, trained.class_names).items():
            plots.write(Path(out, name), figure)
        log.info("Wrote the parse trees to %s.", out)
