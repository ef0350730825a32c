"""Image folders: `<split>/<class>/…`, or only `<class>/…`."""

import collections
import functools
import itertools
import os
from collections.abc import Sequence

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data.readers import base
from widecaps_jax.data.source import Source, natural_key, signature, split_in

NAME = "image folder"
Names = tuple[str, ...]  # The folders on the way to an image.
Places = dict[Names, tuple[str | None, str]]  # Each folder's split and class.


def part_of(
    source: Source, split: str | None, images: Sequence[str], labels: Sequence[str]
) -> base.Part:
    """Image files, named relative to the source."""
    paths = list(map(functools.partial(str.__add__, os.path.join(source.root, "")), images))
    encoded = base.Encoded(len(paths), functools.partial(iter, paths), signature(paths))
    return base.Part(split, encoded, np.array(labels, str), source.root)


def _in_splits(folders: list[Names]) -> Places:
    """The class is the folder just under the deepest one that is named like a split."""
    places: Places = {}
    for names in folders:
        for above, name in itertools.pairwise(names):
            if split := split_in(above):
                places[names] = (split, name)
    return places


def _in_classes(folders: list[Names]) -> Places:
    """The classes are at the first level with more than one folder, or else at the last."""
    depth = 0
    while (
        len({n[depth] for n in folders if len(n) > depth}) == 1
        and max(map(len, folders)) > depth + 1
    ):
        depth += 1
    return {names: (None, names[depth]) for names in folders if len(names) > depth}


def _empty_folders(source: Source, folders: list[Names]) -> list[str]:
    used = {"/".join(names[:n]) for names in folders for n in range(len(names) + 1)}
    return [name for name in source.folders if name not in used and name.rpartition("/")[0] in used]


def read(source: Source) -> base.Found:
    images = collections.defaultdict(list)
    for name in source.images:
        images[name.rpartition("/")[0]].append(name)
    by_folder = {tuple(filter(None, name.split("/"))): files for name, files in images.items()}
    folders = list(by_folder)
    places = _in_splits(folders) or _in_classes(folders)
    if not places or all(split is None and split_in(name) for split, name in places.values()):
        raise errors.UserError(
            f"The images in {source.path} have no labels. Put them in one folder a class, or add a "
            "CSV file of file names and labels."
        )
    found, splits = base.Found([]), {split for split, _ in places.values()}
    empty = _empty_folders(source, folders)
    for name in empty:
        split = split_in(name.rpartition("/")[2], exactly=True)
        if split and split not in splits and None not in splits:
            raise errors.UserError(
                f"The {split} split is empty: {source.root / name} has no images."
            )
    found.ignore("empty folders", empty)
    found.ignore(
        "images outside the class folders",
        [f for n in folders if n not in places for f in by_folder[n]],
    )
    for split in sorted(splits, key=str):
        members = sorted(
            (n for n in places if places[n][0] == split), key=lambda n: natural_key("/".join(n))
        )
        files = [file for names in members for file in sorted(by_folder[names], key=natural_key)]
        labels = [places[names][1] for names in members for _ in by_folder[names]]
        found.parts.append(part_of(source, split if len(splits) > 1 else None, files, labels))
    return found
