"""Opens a stored model, with the code that it needs."""

import contextlib
import hashlib
import os
from typing import TypeVar

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from widecaps_jax import errors, files, plugins
from widecaps_jax.config import schema, values
from widecaps_jax.log import caveat, log
from widecaps_jax.models import variables
from widecaps_jax.runs import best, checkpoints, library_edits, migrate, own_code, weights_file
from widecaps_jax.runs.model import Predictor
from widecaps_jax.runs.run_folder import Record, RunFolder

M = TypeVar("M", bound=Predictor)
_Found = dict[str, plugins.Code | None]  # By config key. None is a part of an installed package.


def read(source: files.PathLike) -> weights_file.Contents:
    """What a run folder or a weights file holds. Of a run, the weights that it evaluates with."""
    if path := weights_file.locate(os.fspath(source)):
        files.note_inputs([path])
        return weights_file.read(path)
    folder = RunFolder(source)
    files.note_inputs(folder.contents())
    record = folder.finished_record()
    if metric := record.config.train.select_by:
        if selected := best.load(folder.path):
            return weights_file.Contents(record, selected.variables, {})
        caveat(f"{folder.path} holds no best weights by {metric}. Using its last.")
    arrays = checkpoints.Checkpoints(folder.path).latest()
    prefix = "average." if any(key.startswith("average.") for key in arrays) else "variables."
    kept = {k.removeprefix(prefix): x for k, x in arrays.items() if k.startswith(prefix)}
    return weights_file.Contents(record, kept, {})


def _beside_or_named(spec: str, folder: RunFolder) -> plugins.Code | None:
    """For a run that kept no copy."""
    if not (path := plugins.file_of(spec)) or path.is_file():
        return plugins.code_of(spec)
    if not (beside := folder.path / plugins.portable(spec).rpartition(":")[0]).is_file():
        raise errors.UserError(
            f"The run {folder.path} was trained with the router {spec}, and needs the file "
            f"{beside.name}. Copy it into the run folder, or give its place with "
            "--routing=FILE.py:NAME (in Python, load(workdir, routing=...))."
        )
    return plugins.code_of(f"{beside}:{spec.rpartition(':')[2]}")


def _code_of_run(folder: RunFolder, record: Record, specs: dict[str, str]) -> _Found:
    hashes = record.code or {}
    return {
        key: own_code.stored(folder.code, key, hashes[key])
        if hashes.get(key)
        else _beside_or_named(spec, folder)
        for key, spec in specs.items()
    }


def _code_of_file(held: own_code.CodeByKey, specs: dict[str, str]) -> _Found:
    """The files are written out so that errors can show their lines."""
    needed = {key: code for key, code in held.items() if key in specs}
    folder = files.cache_folder("code") / hashlib.sha256(repr(needed).encode()).hexdigest()[:16]
    named = {key: plugins.code_of(spec) for key, spec in specs.items() if key not in needed}
    with contextlib.suppress(errors.UserError):
        return named | {key: own_code.stored(folder, key, c.hashes) for key, c in needed.items()}
    try:
        return named | own_code.store(folder, needed)
    except OSError as error:
        raise files.cache_error(folder, error) from error


def _is_as_named(spec: str, code: plugins.Code | None) -> bool:
    """Whether the model's copy is what the user would find in the files that `spec` names."""
    with contextlib.suppress(errors.UserError):
        return bool(code and (named := plugins.code_of(spec)) and named.hashes == code.hashes)
    return False


def _require_trust(
    source: files.PathLike, specs: dict[str, str], found: _Found, trust_code: bool
) -> None:
    def places(key: str) -> list[str]:
        code = found[key]
        return [str(code.folder / name) for name in code.files] if code else [specs[key]]

    new = [key for key in specs if not plugins.trust.is_granted(specs[key], found[key])]
    if new and not trust_code:
        raise errors.UserError(
            f"{source} brings code that you have neither run nor trusted: "
            f"{', '.join(place for key in new for place in places(key))}. Read it, and if you "
            "trust it, add --trust_code (in Python, trust_code=True). That is needed once."
        )
    for key in specs:
        plugins.trust.grant(specs[key], found[key])
        if key in new or not _is_as_named(specs[key], found[key]):
            log.warning("The model brings its own %s. Executing %s.", key, ", ".join(places(key)))


def load(
    kind: type[M],
    workdir: files.PathLike,
    *,
    routing: str | None = None,
    trust_code: bool = False,
    network: nn.Module | None = None,
) -> M:
    """As `widecaps_jax.load`, which gives the `kind`."""
    record, arrays, held = read(workdir)
    if network is None and own_code.NETWORK in (record.code or {}):
        raise errors.UserError(
            f"{workdir} was trained with a network that was passed in Python. Open it there, with "
            "widecaps_jax.load(workdir, network=...)."
        )
    config = values.updated(record.config, {"model.routing": routing} if routing else {})
    flat = values.flatten(config)
    keys = (
        [] if network else [k for k in schema.MODEL_PLUGINS if not routing or k != "model.routing"]
    )
    keys += () if record.info.has_labels else schema.OBJECTIVE_PLUGINS
    specs = {key: flat[key] for key in keys if plugins.is_own(flat[key])}
    if weights_file.locate(os.fspath(workdir)):
        found = _code_of_file(held, specs)
    else:
        found = _code_of_run(RunFolder(workdir), record, specs)
    _require_trust(workdir, specs, found, trust_code)
    code = {key: part for key, part in found.items() if part}
    if given := plugins.code_of(routing):
        code["model.routing"] = given
    with plugins.blamed():
        config = migrate.with_vote_scale(config, code) if record.lacks_vote_scale else config
        model = kind(config, record.info, None, code, network, record.temperature, record.steps)
        _, shapes = variables.shapes(model.network, record.info.input_shape)
    if network is not None:
        model.code[own_code.NETWORK] = own_code.of_network(model.network, record.info.input_shape)
    model.code |= library_edits.found()
    compared = {*model.code, library_edits.KEY}
    trained = {key: hashes for key, hashes in (record.code or {}).items() if key in compared}
    given_hashes = own_code.hashes(
        {key: code for key, code in model.code.items() if key in (*trained, library_edits.KEY)}
    )
    stored_router = plugins.portable(record.config.model.routing)
    if changed := own_code.differences(trained, given_hashes):
        caveat(f"These weights were trained with another {errors.listed(changed)}.")
    elif routing and plugins.portable(routing) != stored_router:
        caveat(f"These weights were trained with another router, {stored_router}.")
    if model.unfinished:
        caveat(model.unfinished)
    model.variables = jax.device_put(checkpoints.unflatten(shapes, arrays))
    return model


def config_of(workdir: files.PathLike) -> ConfigDict:
    """A run's config, to resume it by. Its code must be trusted, since training will run it."""
    config = RunFolder(workdir).record().config
    flat = values.flatten(config)
    specs = {key: flat[key] for key in schema.PLUGINS if plugins.is_own(flat[key])}
    if new := [
        spec for spec in specs.values() if not plugins.trust.is_granted(spec, plugins.code_of(spec))
    ]:
        raise errors.UserError(
            f"The config of {workdir} names code that you have not run: {errors.listed(new)}. Read "
            "it, and then name it in a config of your own."
        )
    return values.updated(config, {"train.stop_after_steps": None})
