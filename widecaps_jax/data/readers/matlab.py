"""MATLAB files: SVHN's cropped digits, and affNIST."""

from pathlib import Path
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data.readers import base
from widecaps_jax.data.readers.arrays import as_images, as_labels
from widecaps_jax.data.source import Source, open_file

NAME = "MATLAB (SVHN or affNIST)"
NEEDS_SIBLINGS = False


def matches(path: Path, head: bytes) -> bool:
    return head.startswith(b"MATLAB")


def _load(path: Path) -> dict[str, Any]:
    import scipy.io

    with open_file(path) as file:
        try:
            return scipy.io.loadmat(file)
        except Exception as error:  # SciPy raises many types.
            raise errors.UserError(f"{path} is not a whole MATLAB 5 file: {error}") from error


def _arrays(path: Path) -> tuple[np.ndarray, np.ndarray]:
    content = _load(path)
    if "X" in content and "y" in content and content["X"].ndim in (3, 4):
        images = content["X"] if content["X"].ndim == 4 else content["X"][..., None]
        labels = as_labels(content["y"].ravel(), path)
        return np.moveaxis(images, -1, 0), np.where(labels == 10, 0, labels)  # SVHN's 10 is a 0.
    struct = content.get("affNISTdata")
    if struct is not None and {"image", "label_int"} <= set(struct.dtype.names or ()):
        return struct["image"].item().T, as_labels(struct["label_int"].item().ravel(), path)
    raise errors.UserError(f"{path} holds neither SVHN's X and y nor affNIST's affNISTdata.")


def read(source: Source, paths: list[Path], options: base.ReadOptions) -> base.Found:
    found = base.Found([])
    for path in paths:
        extra = path.name.lower().startswith("extra")
        if extra and not options.svhn_extra:
            found.notes.append(f"Ignored {path.name}; data.svhn_extra=True would train on it.")
            continue
        images, labels = _arrays(path)
        split = "train" if extra else source.split_of(path)
        found.parts.append(base.Part(split, as_images(images, path), labels, path))
    return found
