"""Which file is the mask of which image, going by their names."""

import collections
import re
from typing import NamedTuple

from widecaps_jax import errors
from widecaps_jax.data import naming
from widecaps_jax.data.image_files import PHOTOS, own_stem
from widecaps_jax.data.options import Choice, ReadOptions, glob_for, question

_MASK = re.compile(
    r"masks?|seg|segs|segmentations?|trimaps?|annotations?|gts?|truth|groundtruth|labels?|manual"
)
_IMAGE = re.compile(r"images?|imgs?|volumes?|scans?|jpegimages|inputs?|photos?|raw")
_DECATHLON = {"tr": "train", "ts": "test"}


class Pair(NamedTuple):
    image: str
    mask: str
    split: str | None


def _folder_words(name: str) -> list[str]:
    return naming.words(name.rpartition("/")[0])


def _split(name: str) -> str | None:
    words = _folder_words(name)
    return naming.split_on(name.rpartition("/")[0]) or _DECATHLON.get("".join(words[-1:]))


def _home(name: str) -> set[str]:
    """What the path says besides that these are images or masks."""
    return {w for w in _folder_words(name) if not (_MASK.fullmatch(w) or _IMAGE.fullmatch(w))}


def _key(stem: str) -> tuple[str, ...]:
    """The same for `img_01` and `mask_01`, and for nnU-Net's `case_01_0000` and `case_01`."""
    words = naming.words(stem.removesuffix("_0000") if re.search(r"\d_0000$", stem) else stem)
    return tuple(w for w in words if not (_MASK.fullmatch(w) or _IMAGE.fullmatch(w)))


def _shorter(stem: str) -> list[str]:
    """`a_01_first` may belong to `a_01`. A number after a name is another example."""
    cuts = (match.start() for match in re.finditer(r"[-_. ]", stem))
    return [stem[:cut] for cut in cuts if re.search(r"[^\W\d_]", stem[cut:])][::-1]


def _says_mask(name: str) -> bool:
    """By the last word on its path that says either."""
    words = (w for w in naming.words(name)[::-1] if _MASK.fullmatch(w) or _IMAGE.fullmatch(w))
    folders = [w for w in _folder_words(name) if _MASK.fullmatch(w) or _IMAGE.fullmatch(w)]
    return any(_MASK.fullmatch(word) for word in (next(words, ""), *folders[-1:]))


def _masks_among(names: list[str]) -> list[str]:
    if (called := list(filter(_says_mask, names))) and len(called) < len(names):
        return called
    stems = set(map(own_stem, names))
    photos = {own_stem(name) for name in names if name.lower().endswith(PHOTOS)}
    return [
        name
        for name in names
        if not stems.isdisjoint(_shorter(own_stem(name)))
        or (own_stem(name) in photos and not name.lower().endswith(PHOTOS))
    ]


def _owners(images: list[str], masks: list[str]) -> dict[str, list[str]]:
    """Each image's masks. Of images with one name, a mask goes to that of its own folders."""
    by_key, found = collections.defaultdict(list), collections.defaultdict(list)
    for image in images:
        by_key[_key(own_stem(image))].append(image)
    for mask in masks:
        keys = map(_key, [own_stem(mask), *_shorter(own_stem(mask))])
        alike = next(filter(None, map(by_key.get, keys)), [])
        alike = [image for image in alike if _split(mask) in (None, _split(image))]
        alike = [image for image in alike if own_stem(image) == own_stem(mask)] or alike
        distances = {image: len(_home(image) ^ _home(mask)) for image in alike}
        nearest = [image for image in alike if distances[image] == min(distances.values())]
        if len(nearest) > 1:
            raise errors.UserError(
                f"The mask {mask} could be that of {nearest[0]} or of {nearest[1]}. Leave one kind "
                "out with --config.data.exclude, or give them different names."
            )
        for image in nearest:
            found[image].append(mask)
    return found


def _which_mask(image: str, masks: list[str], options: ReadOptions) -> errors.UserError:
    def glob(mask: str) -> str:
        folder, _, name = mask.rpartition("/")
        if len({other.rpartition("/")[0] for other in masks}) > 1:
            return folder.rpartition("/")[2]
        return "*" + name.removeprefix(own_stem(image))

    choices = [
        Choice({"exclude": (*options.exclude, *(glob(m) for m in masks if m != mask))}, mask)
        for mask in masks
    ]
    return question(f"The image {image} has {len(masks)} masks.", choices)


def find(root: object, names: list[str], options: ReadOptions, notes: list[str]) -> list[Pair]:
    """Adds to `notes` what it leaves out."""
    masks = _masks_among(names)
    images = sorted(set(names) - set(masks), key=naming.natural_key)
    if not masks or not images:
        raise errors.UserError(
            f"{root} holds no images with masks. Put them in the folders images/ and masks/ under "
            "the same names, or name each mask after its image, as x_mask.png is after x.png."
        )
    owned = {images[0]: masks} if len(names) == 2 else _owners(images, masks)
    if several := [image for image in images if len(owned.get(image, ())) > 1]:
        raise _which_mask(several[0], owned[several[0]], options)
    labelled = set(map(_split, owned))
    if unlabelled := [image for image in images if _split(image) == "test" not in labelled]:
        notes.append(
            f"Ignored test images with no masks ({len(unlabelled):,}): {errors.listed(unlabelled)}."
        )
    if lacking := sorted(set(images) - owned.keys() - set(unlabelled)):
        exclude = (*options.exclude, *map(glob_for, lacking[:5]))
        raise question(
            f"{len(lacking):,} of {len(images):,} images have no mask: {errors.listed(lacking)}.",
            [Choice({"exclude": exclude}, "a reading without these")],
        )
    if spare := sorted(set(masks) - {own[0] for own in owned.values()}):
        notes.append(f"Ignored masks with no image ({len(spare):,}): {errors.listed(spare)}.")
    return [Pair(image, owned[image][0], _split(image)) for image in images if image in owned]
