"""The user's code that a run depends on: found, copied into the run folder, and compared."""

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import flax.linen as nn
from ml_collections import ConfigDict

from widecaps_jax import errors, files, plugins
from widecaps_jax.config import schema, values
from widecaps_jax.config.build import CodeByKey
from widecaps_jax.models import variables

Hashes = dict[str, dict[str, str]]  # For each config key, the SHA-256 of each of its files.
NETWORK = "network"  # The key of a module that was passed in Python. Its text is never run.
_LIBRARIES = ("widecaps_jax.", "flax.")


def of_config(config: ConfigDict) -> dict[str, plugins.Code]:
    """For a config that the user has chosen to run. Its code is trusted from then on."""
    flat = values.flatten(config)
    found = {key: plugins.code_of(flat[key]) for key in schema.PLUGINS if plugins.is_own(flat[key])}
    for key, code in found.items():
        plugins.trust.grant(flat[key], code)
    return {key: code for key, code in found.items() if code}


def of_network(network: nn.Module, image_shape: tuple[int, ...]) -> plugins.Code:
    """The module's fields, and the source of every module class of the user's that it calls."""
    sources = set()

    def note(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if not type(context.module).__module__.startswith(_LIBRARIES):
            with contextlib.suppress(OSError, TypeError):  # Typed at a prompt, it has no source.
                sources.add(inspect.getsource(type(context.module)))
        return call(*args, **kwargs)

    with nn.intercept_methods(note):
        variables.shapes(network, image_shape)
    text = "\n\n".join([re.sub(r" at 0x\w+", "", repr(network)), *sorted(sources)])
    return plugins.Code(Path(), {"network.txt": text.encode()})


def hashes(code: CodeByKey) -> Hashes:
    return {key: part.hashes for key, part in code.items()}


def differences(old: Hashes, new: Hashes) -> list[str]:
    """The names of the files that differ."""
    pairs = [(old.get(key, {}), new.get(key, {})) for key in old.keys() | new.keys()]
    return sorted(
        {name for a, b in pairs for name in a.keys() | b.keys() if a.get(name) != b.get(name)}
    )


def _place(folder: Path, key: str, name: str) -> Path:
    """A stored record may be a stranger's, and must not point outside the folder."""
    steps = PurePosixPath(key, name).parts
    if any(step in ("..", "/") or "\\" in step or ":" in step for step in steps):
        raise errors.UserError(f"{name!r} is not a name for a file of stored code.")
    return folder.joinpath(*steps)


def store(folder: Path, code: CodeByKey) -> dict[str, plugins.Code]:
    """Writes the files under `folder/KEY/`, and returns those copies."""
    for key, part in code.items():
        for name, content in part.files.items():
            with files.atomic_path(_place(folder, key, name)) as scratch:
                scratch.write_bytes(content)
    return {key: part._replace(folder=folder / key) for key, part in code.items()}


def stored(folder: Path, key: str, expected: Mapping[str, str]) -> plugins.Code:
    """The copy that `store` made, which must be as it was."""
    try:
        contents = {name: _place(folder, key, name).read_bytes() for name in expected}
    except OSError as error:
        raise errors.UserError(
            f"The run's copy of its code, {error.filename}, cannot be read. Put that file back."
        ) from error
    code = plugins.Code(folder / key, contents)
    if changed := differences({key: dict(expected)}, {key: code.hashes}):
        raise errors.UserError(
            f"{folder / key / changed[0]} is not the code that the run was trained with. Put the "
            "original back. To try another router on these weights, use --routing=FILE.py:NAME."
        )
    return code
