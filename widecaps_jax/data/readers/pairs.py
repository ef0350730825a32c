"""Which file is the mask of which image, going by their names."""

import collections
import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from widecaps_jax import errors
from widecaps_jax.data import naming
from widecaps_jax.data.image_files import PHOTOS, own_stem, stem
from widecaps_jax.data.listing import Listing
from widecaps_jax.data.options import Choice, ReadOptions, question
from widecaps_jax.data.source import Source, matching

_MASK = re.compile(
    r"mask(s|ed)?|seg|segs|segmentations?|trimaps?|annotations?|gts?|truth|groundtruth|labels?|manual"
)
_IMAGE = re.compile(r"images?|imgs?|imaging|volumes?|scans?|jpegimages|inputs?|photos?|raw")
_HINT = re.compile("mask|seg|trimap|annot|gt|truth|label|manual")  # Quicker to search for.
_NUMBER = re.compile(r"\d+")
_NNUNET = {"Tr": "train", "Ts": "test"}


class Pair(NamedTuple):
    """An example's name, a file for each of its channels, and its mask if it has one."""

    name: str
    channels: tuple[str, ...]
    mask: str | None
    split: str = ""


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _is_kind(word: str) -> bool:
    return bool(_MASK.fullmatch(word) or _IMAGE.fullmatch(word))


def _key(stem: str) -> tuple[str, ...]:
    """The same for `img_01` and `mask_01`."""
    return tuple(word for word in naming.words(stem) if not _is_kind(word))


def _shorter(stem: str) -> list[str]:
    """`a_01_first` may belong to `a_01`. A number after a name is another example."""
    cuts = (match.start() for match in re.finditer(r"[-_. ]", stem))
    return [stem[:cut] for cut in cuts if re.search(r"[^\W\d_]", stem[cut:])][::-1]


def _says_mask(name: str) -> bool:
    """By the last word of its name, or of its folders, that says either."""
    lasts = ([*filter(_is_kind, naming.words(x))][-1:] for x in (name, _folder(name)))
    return any(_MASK.fullmatch(word) for last in lasts for word in last)


def _masks_among(names: list[str]) -> list[str]:
    called = [name for name in names if _HINT.search(name.lower()) and _says_mask(name)]
    if 0 < len(called) < len(names):
        return called
    stems = set(map(own_stem, names))
    photos = {own_stem(name) for name in names if name.lower().endswith(PHOTOS)}
    return [
        name
        for name in names
        if not stems.isdisjoint(_shorter(own_stem(name)))
        or (own_stem(name) in photos and not name.lower().endswith(PHOTOS))
    ]


def _owners(images: list[str], masks: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each mask, and the images that it could be of: of its name, and in the most alike folders."""

    def home(name: str) -> set[str]:
        return set(_key(_folder(name)))

    by_key, by_home = collections.defaultdict(list), collections.defaultdict(list)
    for image in images:
        by_key[key := _key(own_stem(image))].append(image)
        by_home[key, frozenset(home(image))].append(image)
    for mask in masks:
        keys = list(map(_key, [own_stem(mask), *_shorter(own_stem(mask))]))
        key = next(filter(by_key.get, keys), keys[0])
        alike = by_home.get((key, frozenset(home(mask)))) or by_key.get(key, [])
        split = naming.split_on(_folder(mask))
        alike = [image for image in alike if split in (None, naming.split_on(_folder(image)))]
        alike = [image for image in alike if own_stem(image) == own_stem(mask)] or alike
        distances = {image: len(home(image) ^ home(mask)) for image in alike}
        yield mask, [image for image in alike if distances[image] == min(distances.values())]


def _shared_start(first: str, second: str) -> str:
    return os.path.commonprefix([first, second])  # noqa: RUF071  Letter by letter, as intended.


def _glob(name: str, other: str) -> str:
    """For the files that differ from theirs as this one does from the other."""
    if own := [part for part in _folder(name).split("/") if part not in other.split("/") and part]:
        return own[-1]
    ending = name.rpartition("/")[2].removeprefix(own_stem(other))
    if ending != name.rpartition("/")[2]:
        return "*" + re.sub(r"(?<=\D)[-_]\d+\.", "*.", ending)
    shared = _shared_start(name, other)
    return "*" + re.sub(r"\d+", "*", name[len(shared.rstrip("0123456789")) :])


def _are_two_classes(mask: str, image: str) -> bool:
    """As `mask/1.png` and `face/1.png` are."""
    (home, _, own), (other_home, _, other) = (_folder(x).rpartition("/") for x in (mask, image))
    is_twin = home == other_home and own != other and own_stem(mask) == own_stem(image)
    return is_twin and not any(map(_IMAGE.fullmatch, naming.words(other)))


def _first_number(name: str) -> str:
    return found[0] if (found := _NUMBER.search(name, name.rfind("/") + 1)) else ""


def refuse_masks(names: list[str], options: ReadOptions) -> None:
    """For other targets. A mask beside its image would be taken for an example."""
    is_suspect = _HINT.search("\n".join(names).lower()) or len({*map(stem, names)}) < len(names)
    if options.include or not is_suspect:
        return
    masks = _masks_among(names)
    numbers = {"", *map(_first_number, masks)}  # Only images of the same number can be theirs.
    images = [name for name in names if _first_number(name) in numbers]
    owners = _owners(sorted(set(images) - set(masks)), masks)
    found = {mask: x[0] for mask, x in owners if x and not _are_two_classes(mask, x[0])}
    owned, sizes = (collections.Counter(map(_folder, x)) for x in (found.values(), names))
    if not any(20 * count >= sizes[folder] for folder, count in owned.items()):
        return  # A few names may match by chance.
    globs = tuple(sorted({_glob(*pair) for pair in found.items()}))
    (mask, image), count = next(iter(found.items())), len(matching(globs, names))
    raise question(
        f"{len(found):,} files may be masks, as {mask} may be that of {image}.",
        [
            Choice({"exclude": (*options.exclude, *globs)}, f"a reading without {count:,} files"),
            Choice({"include": "*"}, "all files as examples"),
        ],
    )


def description(source: Source) -> tuple[str, dict[str, Any]]:
    """The folder and the content of the Decathlon's or nnU-Net's `dataset.json`, if any."""
    for path, name in source.names.items():
        if path.name == "dataset.json" and path in source.heads:
            try:
                return name.removesuffix(path.name), {**json.loads(path.read_bytes())}
            except (ValueError, TypeError) as error:
                raise errors.UserError(f"{path} is no JSON object: {error}") from error
    return "", {}


def _of_nnunet(names: list[str], top: str, channels: int) -> list[Pair]:
    """`imagesTr/CASE_0000.ext` and so on, or the Decathlon's `imagesTr/CASE.ext`."""
    by_stem, found = {stem(name): name for name in names}, []
    for ending, split in _NNUNET.items():
        images, labels = f"{top}images{ending}/", f"{top}labels{ending}/"
        own = [x.removeprefix(images) for x in by_stem if x.startswith(images)]
        is_numbered = all(re.search(r"_\d{4}$", x) and labels + x not in by_stem for x in own)
        for case in dict.fromkeys(x[:-5] if is_numbered else x for x in own):
            wanted = [f"{case}_{i:04}" for i in range(channels)] if is_numbered else [case]
            if lacking := [x for x in wanted if images + x not in by_stem]:
                raise errors.UserError(f"{images}{lacking[0]} is missing, of {channels} channels.")
            files = tuple(by_stem[images + x] for x in wanted)
            found.append(Pair(files[0], files, by_stem.get(labels + case), split))
    return found


def channel_name(name: str) -> str:
    """What a file's name says besides its case: `t1`, in `case7/case7_t1.nii.gz`."""
    return re.split(r"[-_. ]", own_stem(name))[-1].lower()


def _of_cases(images: list[str], masks: list[str]) -> list[Pair]:
    """A folder for each case, with one mask and the same channels as the others."""
    cases: dict[str, tuple[list[str], list[str]]] = {}
    for kind, names in enumerate((images, masks)):
        for name in names:
            cases.setdefault(_folder(name), ([], []))[kind].append(name)
    cases = {case: (sorted(own, key=channel_name), x) for case, (own, x) in cases.items() if own}
    counts = {len(own_masks) for _, own_masks in cases.values()}
    if len(cases) < 2 or max(counts) != 1:
        return []
    if max(len(own) for own, _ in cases.values()) > 1:
        usual = max(([*map(channel_name, own)] for own, _ in cases.values()), key=len)
        if len(set(usual)) < len(usual) or all(map(str.isdecimal, usual)):
            return []
        for case, (own, _) in cases.items():
            if [*map(channel_name, own)] != usual:
                raise errors.UserError(f"The case {case} lacks some of {errors.listed(usual)}.")
    return [Pair(own[0], tuple(own), [*x, None][0]) for own, x in cases.values()]


def _by_name(images: list[str], masks: list[str], options: ReadOptions) -> list[Pair]:
    owned = collections.defaultdict(list)
    for mask, owners in _owners(images, masks):
        _ask_which(f"The mask {mask} could be that of several images.", owners, mask, options)
        for image in owners:
            owned[image].append(mask)
    for image, own in owned.items():
        _ask_which(f"The image {image} has {len(own)} masks.", own, image, options)
    return [Pair(image, (image,), [*owned[image], None][0]) for image in images]


def _ask_which(problem: str, names: list[str], partner: str, options: ReadOptions) -> None:
    def glob(name: str, kept: str) -> str:
        if _folder(name) != _folder(kept):
            return _glob(name, kept)
        shared = _shared_start(own_stem(name), own_stem(partner))
        return "*" + name.rpartition("/")[2].removeprefix(shared)

    if len(names) > 1:
        others = ([glob(name, kept) for name in names if name != kept] for kept in names)
        settings = ({"exclude": (*options.exclude, *globs)} for globs in others)
        raise question(problem, list(map(Choice, settings, names)))


def find(source: Source, names: list[str], options: ReadOptions, listing: Listing) -> list[Pair]:
    """The examples that have a mask. Notes what it leaves out."""
    top, described = description(source)
    found = _of_nnunet(names, top, len(described.get("channel_names", ())) or 1)
    masks = _masks_among(names)
    images = sorted(set(names) - set(masks), key=naming.natural_key)
    if not found and len(images) == len(masks) == 1:
        found = [Pair(images[0], (images[0],), masks[0])]
    found = found or _of_cases(images, masks) or _by_name(images, masks, options)
    if not (whole := [pair for pair in found if pair.mask]):
        raise errors.UserError(
            f"{source.path} holds no images with masks. Put them in the folders images/ and masks/ "
            "under the same names, or name each mask after its image, as x_mask.png is after x.png."
        )

    def is_for_testing(pair: Pair) -> bool:
        return (pair.split or naming.split_on(_folder(pair.name))) == "test"

    is_secret = not any(map(is_for_testing, whole))
    lacking = [x.name for x in found if not x.mask and not (is_secret and is_for_testing(x))]
    if lacking and not options.skip_bad_files:
        raise question(
            f"{len(lacking):,} of {len(found):,} images have no mask: {errors.listed(lacking)}.",
            [Choice({"skip_bad_files": True}, "a reading without these")],
        )
    listing.ignore("images with no mask", [pair.name for pair in found if not pair.mask])
    used = {name for pair in found for name in (*pair.channels, pair.mask)}
    listing.ignore("masks with no image", [name for name in names if name not in used])
    return sorted(whole, key=lambda pair: naming.natural_key(pair.name))
