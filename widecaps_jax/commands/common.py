"""What several commands share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from widecaps_jax import errors, files, terminal
from widecaps_jax.config import load_config, values
from widecaps_jax.data.source import Source


def parsed(overrides: Mapping[str, str] | None) -> dict[str, Any]:
    return {key: values.parse_value(key, text) for key, text in (overrides or {}).items()}


def config_from(spec: str, overrides: Mapping[str, str] | None) -> ConfigDict:
    """`spec` may also be a run folder, which gives the config that it stored."""
    changes = parsed(overrides)
    if Path(spec, "config.json").is_file():
        from widecaps_jax.runs.loading import config_of

        config = values.updated(config_of(spec), changes)
    else:
        config = values.updated(load_config(spec), changes)
    if config.model.network:
        from widecaps_jax.config import build

        build.refuse_unused(config, changes)
    return config


def input_files(paths: Sequence[str]) -> dict[str, str]:
    """The files as they were named, and those under each folder, each with its name below that."""
    found = {}
    for path in paths:
        if not Path(path).is_dir():
            found[path] = Path(path).name
            continue
        source = Source(Path(path))
        arrays = [name for name in source.files if name.endswith(".npy")]
        if not (names := source.images or arrays):
            raise errors.UserError(f"The folder {path} holds no images.")
        found |= {str(Path(path, name)): name for name in names}
    files.note_inputs(found)
    return found


def print_table(rows: Sequence[Sequence[object]], labels: int = 1) -> None:
    print(terminal.table(rows, labels), end="")
