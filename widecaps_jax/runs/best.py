"""`checkpoints/best.safetensors`: the variables that validated best, by `train.select_by`."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from widecaps_jax import errors, files
from widecaps_jax.runs import checkpoints, frozen_backbone
from widecaps_jax.training.job import Best

FORMAT_VERSION = 1
_PREFIX = "variables."


def _path(workdir: Path) -> Path:
    return checkpoints.Checkpoints(workdir).folder / "best.safetensors"


def save(workdir: Path, best: Best) -> None:
    arrays = {_PREFIX + key: np.array(x, order="C") for key, x in best.variables.items()}
    arrays = frozen_backbone.left_out(workdir, arrays)
    arrays |= {"step": np.array(best.step), "merit": np.array(best.merit, float)}
    arrays["format_version"] = np.array(FORMAT_VERSION)
    arrays["checksum"] = np.array(checkpoints.checksum(arrays))
    with files.atomic_path(_path(workdir)) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays))


def load(workdir: Path) -> Best | None:
    if not (path := _path(workdir)).exists():
        return None
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        if arrays["format_version"] != FORMAT_VERSION:
            raise errors.UserError(f"{path} is of a later format. Upgrade widecaps_jax.")
        if arrays.pop("checksum") != checkpoints.checksum(arrays):
            raise ValueError("its checksum does not match")
    except errors.UserError:
        raise
    except (safetensors.SafetensorError, ValueError, KeyError) as error:
        raise errors.UserError(
            f"{path} is damaged ({error}). Restore it from a copy, or delete it to use the last "
            "weights in its place."
        ) from error
    arrays = frozen_backbone.put_back(workdir, arrays)
    variables = {k.removeprefix(_PREFIX): x for k, x in arrays.items() if k.startswith(_PREFIX)}
    return Best(int(arrays["step"]), tuple(arrays["merit"].tolist()), variables)
