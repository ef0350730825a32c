"""Joins what a reader found into splits with one image shape and one list of classes."""

import functools
import hashlib
import re
import unicodedata
from typing import Any

import numpy as np

from widecaps_jax import errors, text
from widecaps_jax.data import cache, limits
from widecaps_jax.data.dataset import Split
from widecaps_jax.data.readers.base import Encoded, Found, Part

_ORDER = ("train", None, "validation", "test")
_NAMED_FAILURES = 20


def class_order(name: str) -> tuple[bool, float, str]:
    """Numbers sort as numbers, before other names, which sort as text."""
    number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", name)
    return (not number, float(name) if number else 0, name)


def clean_name(label: Any) -> str:
    """The same name however a system encodes its accents, and always printable."""
    return unicodedata.normalize("NFC", text.printable(str(label)))


def _indexed(found: Found, parts: list[Part]) -> tuple[list[str], list[np.ndarray]]:
    """The class names, and each part's labels as indices into them."""
    if found.class_names and all(part.labels.dtype.kind in "iu" for part in parts):
        names = [clean_name(name) for name in found.class_names]
        for part in parts:
            if (outside := part.labels[(part.labels < 0) | (part.labels >= len(names))]).size:
                raise errors.UserError(
                    f"{part.origin} has the label {outside[0]}, but only {len(names)} class names."
                )
        return names, [part.labels for part in parts]
    distinct = [np.unique(part.labels, return_inverse=True) for part in parts]
    names = sorted({clean_name(v) for values, _ in distinct for v in values}, key=class_order)
    index = {name: i for i, name in enumerate(names)}
    return names, [np.array([index[clean_name(v)] for v in values])[i] for values, i in distinct]


def _encoded(images: np.ndarray | Encoded) -> Encoded:
    if isinstance(images, Encoded):
        return images
    digest = hashlib.sha256(images.data).hexdigest()
    return Encoded(len(images), functools.partial(iter, images), f"{images.shape}{digest}")


def _fits(arrays: list[Any], wanted: cache.Wanted) -> bool:
    """Whether the parts are arrays that can be used as they are."""
    if any(isinstance(array, Encoded) for array in arrays):
        return False
    shape = (*(wanted.size or arrays[0].shape[1:3]), wanted.channels or arrays[0].shape[3])
    return all(array.shape[1:] == shape for array in arrays)


def assemble(
    origin: str, found: Found, wanted: cache.Wanted, skip_bad_files: bool
) -> tuple[list[str], dict[str | None, Split]]:
    """The class names and the splits. Adds to `found.notes`."""
    parts = sorted((p for p in found.parts if len(p.labels)), key=lambda p: _ORDER.index(p.split))
    for part in found.parts:
        if not any(other.split == part.split for other in parts):
            raise errors.UserError(f"The {part.split or 'only'} split is empty: {part.origin}.")
    if not parts:
        raise errors.UserError(f"{origin} holds no labelled images.")
    names, indexed = _indexed(found, parts)
    if len(names) > limits.CLASSES:
        raise errors.UserError(
            f"{origin} has {len(names):,} classes; the limit is {limits.CLASSES:,}. "
            "Is the label column the right one?"
        )
    labels = np.concatenate(indexed).astype(np.int32)
    kinds = np.repeat([_ORDER.index(part.split) for part in parts], [len(i) for i in indexed])

    arrays: list[Any] = [part.images for part in parts]
    if _fits(arrays, wanted):
        images = np.concatenate(arrays)
    else:
        images, failures = cache.decoded(origin, [_encoded(a) for a in arrays], wanted)
        named = errors.listed(failures.values(), _NAMED_FAILURES, "; ")
        if failures and (not skip_bad_files or not len(images)):
            raise errors.UserError(
                f"{len(failures):,} of the images cannot be read: {named}. "
                "Mend or remove them, or set data.skip_bad_files=True."
            )
        if failures:
            found.notes.append(f"Skipped {len(failures):,} unreadable images: {named}.")
            labels, kinds = (np.delete(x, list(failures)) for x in (labels, kinds))

    bounds = np.searchsorted(kinds, range(len(_ORDER) + 1))
    spans = zip(_ORDER, map(slice, bounds, bounds[1:]), strict=True)
    return names, {name: Split(images[s], labels[s]) for name, s in spans if s.stop > s.start}
