"""A whole model as one safetensors file: what people share, and what the package ships.

The tensors are the variables by dotted path. The metadata has one key, `widecaps_jax`, whose value
is JSON: what a run's `config.json` holds, and `code`: the user's own files, in base 64.
It holds no table of examples, from which anyone could tell whether an image was trained on.
"""

import base64
import dataclasses
import json
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from widecaps_jax import errors, plugins
from widecaps_jax.config import schema, values
from widecaps_jax.runs import checkpoints, migrate, own_code
from widecaps_jax.runs.run_folder import Record

FORMAT_VERSION = max(migrate.WEIGHTS_FORMATS)
SUFFIX = ".safetensors"
PRETRAINED = "pretrained:"
_KEY = "widecaps_jax"
_SHIPPED = Path(__file__).parents[1] / "pretrained"


class Contents(NamedTuple):
    record: Record
    variables: checkpoints.Arrays
    code: own_code.CodeByKey


def _checksum(arrays: checkpoints.Arrays, description: object) -> int:
    return zlib.crc32(json.dumps(description).encode(), checkpoints.checksum(arrays))


def _halved(x: np.ndarray) -> np.ndarray:
    """Biases and statistics are few, and may lie outside float16's range, so they stay."""
    fits = x.dtype == np.float32 and x.ndim > 1 and np.abs(x).max(initial=0) < 6e4
    return x.astype(np.float16) if fits else x


def encode(contents: Contents, half: bool = False) -> bytes:
    """The file's content. It holds no path of this machine."""
    record, variables, code = contents
    config, flat = record.config, values.flatten(record.config)
    changes = {
        "data.path": None,
        "train.init_from": config.train.init_from and Path(config.train.init_from).name,
        **{key: plugins.portable(flat[key]) for key in schema.PLUGINS if flat[key]},
    }
    held = {
        key: {name: base64.b64encode(content).decode() for name, content in part.files.items()}
        for key, part in code.items()
    }
    arrays = {key: np.array(x, order="C") for key, x in variables.items()}
    arrays = {key: _halved(x) if half else x for key, x in arrays.items()}
    shared = dataclasses.replace(
        record, config=values.updated(config, changes), code=own_code.hashes(code)
    )
    description = {"format_version": FORMAT_VERSION, **shared.to_json(), "code": held}
    description["checksum"] = _checksum(arrays, description)
    return safetensors.numpy.save(arrays, {_KEY: json.dumps(description)})


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in _SHIPPED.glob(f"*{SUFFIX}")}


def locate(source: str) -> Path | None:
    """The file that `source` names, or None if it names a run folder."""
    if source.startswith(PRETRAINED):
        if (name := source.removeprefix(PRETRAINED)) not in shipped():
            raise errors.unknown_name("pretrained model", name, shipped())
        return shipped()[name]
    path = Path(source).expanduser()
    return path if path.is_file() or (path.suffix == SUFFIX and not path.is_dir()) else None


def read(path: Path) -> Contents:
    """Runs no code. What was stored in float16 comes back in float32."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if _KEY not in (metadata := file.metadata() or {}):
                raise errors.UserError(
                    "it is some other program's. Ours come from `widecaps export`"
                )
            description = json.loads(metadata[_KEY])
            if description["format_version"] not in migrate.WEIGHTS_FORMATS:
                raise errors.UserError(
                    f"it has format version {description['format_version']!r}, and this release "
                    f"reads up to version {FORMAT_VERSION}. Upgrade widecaps_jax"
                )
            arrays = file.get_tensors()
        if description.pop("checksum") != _checksum(arrays, description):
            raise ValueError("its checksum does not match")
        record = Record.from_json(
            description, migrate.WEIGHTS_FORMATS[description["format_version"]]
        )
        code = {
            key: plugins.Code(Path(), {name: base64.b64decode(text) for name, text in held.items()})
            for key, held in description["code"].items()
        }
    except FileNotFoundError as error:
        raise errors.UserError(f"The weights file {path} does not exist.") from error
    except (errors.UserError, OSError) as error:
        cause = str(error).removesuffix(".")
        raise errors.UserError(f"Cannot read the weights file {path}: {cause}.") from error
    except (
        safetensors.SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise errors.UserError(
            f"{path} is damaged, or is not a weights file ({error}). Export or fetch it again."
        ) from error
    return Contents(
        record,
        {key: x.astype(np.float32) if x.dtype == np.float16 else x for key, x in arrays.items()},
        code,
    )
