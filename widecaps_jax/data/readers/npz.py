"""NumPy archives, as Keras and MedMNIST name their arrays."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data.readers import base
from widecaps_jax.data.readers.arrays import as_images, as_labels
from widecaps_jax.data.source import Source, split_in

NAME = "NumPy .npz"
NEEDS_SIBLINGS = False
_KINDS = {
    "images": {"x", "images", "image", "imgs", "data"},
    "labels": {"y", "labels", "label", "targets", "target"},
}


def matches(path: Path, head: bytes) -> bool:
    name_length = int.from_bytes(head[26:28], "little")
    return head.startswith(b"PK\3\4") and head[30 : 30 + name_length].endswith(b".npy")


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        hint = " Save labels with .astype(str)." if "allow_pickle" in str(error) else ""
        raise errors.UserError(f"{path} cannot be read: {error}.{hint}") from error


def read(source: Source, paths: list[Path], options: base.ReadOptions) -> base.Found:
    found = base.Found([])
    for path in paths:
        arrays = _load(path)
        if "class_names" in arrays:
            found.class_names = as_labels(arrays.pop("class_names"), path).astype(str).tolist()
        splits: dict[str | None, dict[str, str]] = {}
        for name in arrays:
            for kind, words in _KINDS.items():
                if words & set(re.findall("[a-z]+", name.lower())):
                    splits.setdefault(split_in(name) or source.split_of(path), {})[kind] = name
        if not splits or any(len(names) < 2 for names in splits.values()):
            raise errors.UserError(
                f"{path} needs pairs of arrays such as x_train and y_train, or train_images and "
                f"train_labels. It has {', '.join(arrays)}."
            )
        for split, names in splits.items():
            if any(split and part.split == split and part.origin != path for part in found.parts):
                raise errors.UserError(f"Several .npz files hold a {split} split. Name one: {path}")
            images = as_images(arrays[names["images"]], f"{path} ({names['images']})")
            labels = as_labels(arrays[names["labels"]], f"{path} ({names['labels']})")
            found.parts.append(base.Part(split, images, labels, path))
    return found
