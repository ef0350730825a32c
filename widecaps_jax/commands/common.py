"""What several commands share."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from widecaps_jax import terminal
from widecaps_jax.config import load_config, values

if TYPE_CHECKING:
    from widecaps_jax.data.predicting import Example
    from widecaps_jax.model import Model


def parsed(overrides: Mapping[str, str] | None) -> dict[str, Any]:
    return {key: values.parse_value(key, text) for key, text in (overrides or {}).items()}


def config_from(spec: str, overrides: Mapping[str, str] | None) -> ConfigDict:
    """`spec` may also be a run folder, which gives the config that it stored."""
    changes = parsed(overrides)
    if Path(spec, "config.json").is_file():
        from widecaps_jax.runs.loading import config_of

        return values.updated(config_of(spec), changes)
    return values.updated(load_config(spec), changes)


def examples_in(
    model: "Model", paths: Sequence[str], overrides: Mapping[str, str] | None = None
) -> Iterator["Example"]:
    from widecaps_jax.analysis import examples
    from widecaps_jax.data import options, predicting

    own = {k: x for k, x in examples.layout_of(model).items() if k not in ("include", "exclude")}
    how = options.ReadOptions.of(**own | examples.reading_keys(parsed(overrides)))
    return predicting.examples_in(paths, model.intake._replace(axes=how.axes), how)


def print_table(rows: Sequence[Sequence[object]], labels: int = 1) -> None:
    print(terminal.table(rows, labels), end="")
