"""Finds and runs config files."""

import inspect
import runpy
from pathlib import Path

from ml_collections import ConfigDict

from widecaps_jax import errors, files
from widecaps_jax.config import values


def packaged() -> dict[str, Path]:
    """The configs that come with the package: inside it once installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in folder.glob("[!_]*.py")}


def split_spec(spec: str) -> tuple[str, str]:
    """`file.py:variant` as its two parts. A Windows drive letter is no separator."""
    name, colon, variant = spec.rpartition(":")
    return (name, variant) if colon and len(name) > 1 else (spec, "")


def _find(name: str) -> Path:
    path, known = Path(name).expanduser(), packaged()
    if path.is_file():
        return path
    if path.stem in known and path.parent in (Path(), Path("configs")):
        return known[path.stem]
    if path.suffix:
        raise errors.UserError(
            f"The config file {name} does not exist. Packaged configs: {', '.join(sorted(known))}."
        )
    raise errors.unknown_name("config", name, known)


def load_config(spec: str) -> ConfigDict:
    """Loads `file.py` or a packaged config's name, either with an optional `:variant`."""
    name, variant = split_spec(str(spec))
    files.note_inputs([path := _find(name)])
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        if get_config is None:
            raise errors.UserError(f"The config file {path} must define get_config().")
        if variant and not inspect.signature(get_config).parameters:
            raise errors.UserError(f"The config {name} has no variants, so no {variant!r}.")
        config = values.updated(get_config(variant) if variant else get_config(), {})
        if path.resolve() in map(Path.resolve, packaged().values()):
            values.with_origin(config, None)
        return values.with_origin(values.updated(config, {}), config)
    except errors.UserError:
        raise
    except Exception as error:
        raise errors.UserError(
            f"The config file {path} failed: {type(error).__name__}: {error}"
        ) from error
