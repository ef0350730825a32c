"""Image files that are no examples, but go with one: its copy, or its mask."""

import collections
import contextlib
import filecmp
import functools
import os
import re
from collections.abc import Sequence

import numpy as np

from widecaps_jax.data import decode, naming
from widecaps_jax.data.image_files import PHOTOS, own_stem
from widecaps_jax.data.source import Source

_MASK = "masks?|segmentations?|trimaps?|annotations?|gt|truth|groundtruth|labels?|superpixels"
_MASK_ENDING = re.compile(rf"(.+?)[ _.-]+({_MASK}|seg)([ _-]?\d+)?", re.I)
_MASK_HINT = re.compile(rf"[ _.-]({_MASK}|seg)")  # Much quicker to look for.
_IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "input", "photos", "rgb", "frames"}
_COMPARED_FILES = 8


def by_folder(images: Sequence[str]) -> dict[str, list[str]]:
    folders = collections.defaultdict(list)
    for image in images:
        folders[image.rpartition("/")[0]].append(image)
    return folders


def _is_nested_copy(folder: str, original: str) -> bool:
    """Whether the path is the original's, but for its case and some more folders on the way."""
    names = iter(folder.lower().split("/"))
    is_within = all(name in names for name in original.lower().split("/") if name)
    return is_within and bool(original) and naming.split_on(folder) == naming.split_on(original)


def _same_files(source: Source, images: list[str], others: list[str]) -> bool:
    pairs = [(source.locate(a), source.locate(b)) for a, b in zip(images, others, strict=True)]
    with contextlib.suppress(OSError):
        sample = pairs[:: len(pairs) // _COMPARED_FILES + 1]
        return all(filecmp.cmp(*pair, shallow=False) for pair in sample) and all(
            os.path.getsize(a) == os.path.getsize(b) for a, b in pairs
        )
    return False


def copies(source: Source) -> dict[str, str]:
    """The original of each image in a folder that an archive holds twice."""
    alike: dict[tuple[str, int], list[tuple[str, list[str]]]] = collections.defaultdict(list)
    found: dict[str, str] = {}
    for folder, images in sorted(by_folder(source.images).items(), key=lambda f: f[0].count("/")):
        key = (
            folder.rpartition("/")[2].lower(),
            hash(tuple(image[len(folder) :] for image in images)),
        )
        for original, originals in alike[key]:
            if _is_nested_copy(folder, original) and _same_files(source, images, originals):
                found.update(zip(images, originals, strict=True))
                break
        else:
            alike[key].append((folder, images))
    return found


@functools.lru_cache(4096)
def mask_names(path: str) -> frozenset[str]:
    """The names on a path that speak of masks."""
    return frozenset(
        name
        for name in path.split("/")
        if name.lower() == "seg" or any(re.fullmatch(_MASK, word) for word in naming.words(name))
    )


def _has_few_colours(path: str) -> bool:
    try:
        with decode.our_limits():
            values = np.atleast_3d(np.asarray(decode.open_image(path)))
    except decode.BadImageError:
        return False
    counts = np.unique(values[..., 0], return_counts=True)[1]
    return bool(np.sort(counts)[-4:].sum() > 0.8 * counts.sum())


def _under_the_same_name(source: Source, images: Sequence[str]) -> list[str]:
    """`x.png` beside the photograph `x.jpg`, if such files look like masks."""
    photos = {image[: image.rfind(".")] for image in images if image.lower().endswith(PHOTOS)}
    twins = [i for i in images if i[: i.rfind(".")] in photos and not i.lower().endswith(PHOTOS)]
    sample = [source.locate(twin) for twin in twins[:: len(twins) // _COMPARED_FILES + 1]]
    return twins if 2 * sum(map(_has_few_colours, sample)) > len(sample) else []


def masks(source: Source, images: Sequence[str]) -> list[str]:
    """Files that are called masks, or lie in a folder that is, and have another image's name.

    A class may be called `mask` too, so such a folder must look like masks, or lie beside `images`.
    """
    folders = by_folder(images)
    suspects = (image for image in images if _MASK_HINT.search(image.lower()))
    endings = {image: m[1] for image in suspects if (m := _MASK_ENDING.fullmatch(own_stem(image)))}
    if not endings and not any(map(mask_names, folders)):
        return _under_the_same_name(source, images)
    homes: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for image in images:
        if image not in endings:
            homes[own_stem(image)][image.rpartition("/")[0]] = None
    found: list[str] = []
    for folder, files in folders.items():
        own, twins = mask_names(folder), {}
        for image in files if own else filter(endings.__contains__, files):
            near = homes.get(endings.get(image) or own_stem(image), {})
            others = (home for home in near if image in endings or mask_names(home) < own)
            twins[image] = folder if image in endings and folder in near else next(others, None)
        if any(home == folder for home in twins.values()):  # The masks lie among their images.
            twins = {image: home for image, home in twins.items() if home == folder}
        paired = [image for image, home in twins.items() if home is not None]
        if not paired or len(paired) < 0.8 * len(twins):
            continue
        home = str(twins[paired[0]])
        is_apart = _IMAGE_WORDS & (set(naming.words(home)) - set(naming.words(folder)))
        if home == folder or is_apart or _has_few_colours(source.locate(paired[0])):
            found += twins
    return found
