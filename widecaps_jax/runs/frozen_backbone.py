"""`backbone.safetensors`: a frozen pretrained backbone, kept once and not in every checkpoint."""

import contextlib
import hashlib
import os
from pathlib import Path

import numpy as np
import safetensors.numpy

from widecaps_jax import errors, files

Arrays = dict[str, np.ndarray]  # By dotted path, such as `params.backbone.stem.kernel`.
FILE = "backbone.safetensors"
_DIGEST = "frozen_backbone"  # In the file's metadata, and in a checkpoint that needs the file.


def is_of_backbone(key: str) -> bool:
    return key.split(".")[1:2] == ["backbone"]


def digest_of(weights: Arrays) -> str:
    digest = hashlib.sha256()
    for key in sorted(weights):
        digest.update(key.encode())
        digest.update(np.ascontiguousarray(weights[key]).data)
    return digest.hexdigest()


def _claimed_by(path: Path) -> str | None:
    """Reads only the header."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return (file.metadata() or {}).get(_DIGEST)
    except (OSError, safetensors.SafetensorError):
        return None


def read(workdir: Path, digest: str | None = None) -> Arrays | None:
    """None if the file is missing or damaged, or not of this digest."""
    with contextlib.suppress(OSError, safetensors.SafetensorError):
        weights = safetensors.numpy.load_file(workdir / FILE)
        if digest_of(weights) == (digest or _claimed_by(workdir / FILE)):
            return weights
    return None


def write(workdir: Path, weights: Arrays, digest: str) -> None:
    """The folds and the rows of a sweep lie side by side, and share one file by hard links."""
    if read(workdir, digest):
        return
    with files.atomic_path(workdir / FILE) as scratch:
        for other in workdir.parent.glob(f"*/{FILE}"):
            if _claimed_by(other) == digest and read(other.parent, digest):
                with contextlib.suppress(OSError):
                    return os.link(other, scratch)
                break
        scratch.write_bytes(safetensors.numpy.save(weights, {_DIGEST: digest}))


def left_out(workdir: Path, checkpoint: Arrays) -> Arrays:
    """What is to be stored of a checkpoint."""
    if (digest := _claimed_by(workdir / FILE)) is None:
        return checkpoint
    kept = {k: x for k, x in checkpoint.items() if not is_of_backbone(k.partition(".")[2])}
    return kept | {_DIGEST: np.frombuffer(bytes.fromhex(digest), np.uint8)}


def put_back(workdir: Path, stored: Arrays) -> Arrays:
    """The whole checkpoint."""
    if _DIGEST not in stored:
        return stored
    if (weights := read(workdir, stored[_DIGEST].tobytes().hex())) is None:
        raise errors.UserError(
            f"The run's backbone, {workdir / FILE}, is missing or damaged. Restore it from a "
            "copy, or repeat the training command, which fetches it again."
        )
    kinds = {key.partition(".")[0] for key in stored} & {"variables", "average"}
    whole = stored | {f"{kind}.{key}": x for kind in kinds for key, x in weights.items()}
    return {key: x for key, x in whole.items() if key != _DIGEST}
