"""Opens a stored model, with the code that it needs."""

import contextlib
import hashlib
import os

import flax.linen as nn
import jax

from widecaps_jax import errors, files, parts
from widecaps_jax.config import schema, values
from widecaps_jax.log import log
from widecaps_jax.models import variables
from widecaps_jax.runs import best, checkpoints, own_code, weights_file
from widecaps_jax.runs.model import Model
from widecaps_jax.runs.run_folder import Record, RunFolder


def read(source: files.PathLike) -> weights_file.Contents:
    """What a run folder or a weights file holds. Of a run, the weights that it evaluates with."""
    if path := weights_file.locate(os.fspath(source)):
        return weights_file.read(path)
    folder = RunFolder(source)
    record = folder.record()
    if metric := record.config.train.select_by:
        if selected := best.load(folder.path):
            return weights_file.Contents(record, selected.variables, {})
        log.warning("%s holds no best weights by %s. Using its last.", folder.path, metric)
    arrays = checkpoints.Checkpoints(folder.path).latest()
    prefix = "average." if any(key.startswith("average.") for key in arrays) else "variables."
    kept = {k.removeprefix(prefix): x for k, x in arrays.items() if k.startswith(prefix)}
    return weights_file.Contents(record, kept, {})


def _beside_or_named(spec: str, folder: RunFolder) -> parts.Code | None:
    """For a run that kept no copy."""
    if not (path := parts.file_of(spec)) or path.is_file():
        return parts.code_of(spec)
    if not (beside := folder.path / parts.portable(spec).rpartition(":")[0]).is_file():
        raise errors.UserError(
            f"The run {folder.path} was trained with the router {spec}, and needs the file "
            f"{beside.name}. Copy it into the run folder, or give its place with "
            "--routing=FILE.py:NAME (in Python, load(workdir, routing=...))."
        )
    return parts.code_of(f"{beside}:{spec.rpartition(':')[2]}")


def _code_of_run(folder: RunFolder, record: Record, specs: dict[str, str]) -> dict[str, parts.Code]:
    found: dict[str, parts.Code] = {}
    for key, spec in specs.items():
        hashes = (record.code or {}).get(key)
        code = (
            own_code.stored(folder.code, key, hashes) if hashes else _beside_or_named(spec, folder)
        )
        run = [str(code.folder / name) for name in code.files] if code else [spec]
        log.warning("The run brings its own %s. Executing %s.", key, ", ".join(run))
        found |= {key: code} if code else {}
    return found


def _code_of_file(
    source: files.PathLike, held: own_code.CodeByKey, specs: dict[str, str], trust_code: bool
) -> dict[str, parts.Code]:
    if specs and not trust_code:
        raise errors.UserError(
            f"{source} would run the code of {', '.join(map(repr, specs.values()))}. If you trust "
            "its author, add --trust_code (in Python, trust_code=True)."
        )
    needed = {key: code for key, code in held.items() if key in specs}
    folder = files.cache_folder("code") / hashlib.sha256(repr(needed).encode()).hexdigest()[:16]
    with contextlib.suppress(errors.UserError):
        return {key: own_code.stored(folder, key, code.hashes) for key, code in needed.items()}
    try:
        return own_code.store(folder, needed)
    except OSError as error:
        raise files.cache_error(folder, error) from error


def load(
    workdir: files.PathLike,
    *,
    routing: str | None = None,
    trust_code: bool = False,
    network: nn.Module | None = None,
) -> Model:
    """The model in a run folder, in a `.safetensors` file, or shipped as `"pretrained:NAME"`.

    A run that has parts of the user's own executes its copies of them, and logs which.

    Args:
        workdir: Any of those three. A run gives the weights of its last checkpoint, or its
            best by `train.select_by`.
        routing: A router to use in the place of the stored one, as `file.py:name`.
        trust_code: Lets a weights file run the code that it holds or names.
        network: The module that was passed to `train_and_evaluate`, if one was.

    Raises:
        UserError: There is no such model, it is damaged, or it needs one of the above.
    """
    record, arrays, held = read(workdir)
    if network is None and own_code.NETWORK in (record.code or {}):
        raise errors.UserError(
            f"{workdir} was trained with a network that was passed in Python. Open it there, with "
            "widecaps_jax.load(workdir, network=...)."
        )
    config = values.updated(record.config, {"model.routing": routing} if routing else {})
    flat = values.flatten(config)
    specs = {key: flat[key] for key in schema.MODEL_PARTS if parts.is_own(flat[key])}
    specs = {
        k: v for k, v in specs.items() if not network and not (routing and k == "model.routing")
    }
    if weights_file.locate(os.fspath(workdir)):
        code = _code_of_file(workdir, held, specs, trust_code)
    else:
        code = _code_of_run(RunFolder(workdir), record, specs)
    if given := parts.code_of(routing):
        code["model.routing"] = given
    with parts.blamed():
        model = Model(config, record.info, code=code, network=network)
        _, shapes = variables.shapes(model.network, record.info.input_shape)
    if network is not None:
        model.code[own_code.NETWORK] = own_code.of_network(model.network, record.info.input_shape)
    trained = {key: hashes for key, hashes in (record.code or {}).items() if key in model.code}
    if changed := own_code.differences(
        trained, own_code.hashes({k: model.code[k] for k in trained})
    ):
        log.warning("These weights were trained with another %s.", errors.listed(changed))
    model.variables = jax.device_put(checkpoints.unflatten(shapes, arrays))
    return model
