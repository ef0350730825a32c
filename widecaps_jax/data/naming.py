"""The names that count by convention: of splits, and of the columns that have a role."""

import functools
import re
from collections.abc import Iterable, Sequence

# Titles, as `plain` spells them. Of two that agree, the earlier is read.
LABELS = ("label", "labels", "finelabel", "class", "classname", "classid", "target", "targets", "y")
INPUTS = ("image", "images", "img", "imgs", "x", "data", "pixels", "signal", "signals", "volumes")
MASKS = ("mask", "masks", "segmentation", "annotation", *LABELS)
FILES = ("file", "filename", "filepath", "path", "image", "img", "imageid", "imagename")
SPLITS = ("split", "subset", "partition", "usage", "istrain", "isvalid", "isval", "istest")
_WHO = ("patient", "subject", "participant", "case", "lesion")
GROUPS = (*(f"{name}{ending}" for name in _WHO for ending in ("id", "")), "pid")
INDEXES = ("", "id", "index", "unnamed0")

_DIGITS = re.compile(r"(\d{1,30})")
_FILLER = r"sets?|data(set)?|images?|imgs?|labels?|list|split|and|final|public|private|[xy]|\d+"
_SPLIT_WORDS = {
    split: re.compile(rf"[xy]?({spellings})({_FILLER})?")
    for split, spellings in {
        "train": "train(ing)?|trainval",
        "validation": "val(id(ation|ate)?)?|trainval|dev|eval(uation)?",
        "test": "test(ing)?|t10k|holdout",
    }.items()
}
_TRAIN_AND_VALIDATION = {"train", "validation"}


def plain(title: str) -> str:
    """A column's title with neither case nor punctuation, nor the name of its table."""
    return re.sub(r"[\W_]+", "", title.replace(": ", "").rpartition(":")[2].lower())


def called(titles: Iterable[str], names: tuple[str, ...]) -> list[str]:
    """Those that have one of these names, in the order of the names."""
    found = (title for title in titles if plain(title) in names)
    return sorted(found, key=lambda title: names.index(plain(title)))


def called_last(titles: Iterable[str], names: tuple[str, ...]) -> list[str]:
    """As `called`; or if there are none, those whose last word is one, as in `kmnist_labels`."""
    titles = list(titles)
    return called(titles, names) or [t for t in titles if "".join(words(t)[-1:]) in names]


def words(name: str) -> list[str]:
    """`TrainingSet_2` has the words training, set and 2."""
    return re.findall(r"t10k|[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def by_pattern(paths: Sequence[str], pattern: str, whole: bool = False) -> list[str | None]:
    """Its first group in each file's own name; or if none matches, in each path.

    With `whole` it is the path, unless more of the names match.
    """
    search = re.compile(pattern).search

    def found(texts: Iterable[str]) -> list[str | None]:
        return [(match := search(x)) and (match[min(match.re.groups, 1)] or None) for x in texts]

    names = (path.rpartition("/")[2] for path in paths)
    if not whole:
        return own if any(own := found(names)) else found(paths)
    own = found(paths)
    return min(own, found(names), key=lambda each: each.count(None)) if None in own else own


def natural_key(name: str) -> list[str | int]:
    """Sorts `batch_2` before `batch_10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(_DIGITS.split(name))]


@functools.lru_cache(4096)
def splits_in(name: str) -> frozenset[str]:
    """Every split that a name mentions."""
    found = words(name)
    return frozenset(s for s, known in _SPLIT_WORDS.items() if any(map(known.fullmatch, found)))


def split_in(name: str) -> str | None:
    """The one split that a name stands for, as `seg_Train` and `t10k-images` do."""
    splits = splits_in(name)
    if "train" in splits:
        return None if "test" in splits else "train"
    return min(splits, default=None)


def split_on(path: str) -> str | None:
    """The split of the last name on a path that has one."""
    return next(filter(None, map(split_in, path.split("/")[::-1])), None)


def other_words(name: str) -> list[str]:
    return [word for word in words(name) if not splits_in(word)]


def besides_split(name: str) -> list[str]:
    """What a name says besides its split: nothing, for `test1` and `TestSet`."""
    return [word for word in other_words(name) if not re.fullmatch(_FILLER, word)]


def is_only_a_split(name: str) -> bool:
    return bool(split_in(name)) and not besides_split(name)


def joins_two_splits(path: str) -> bool:
    """True of `trainval.txt` and `training_and_validation/1.mat`."""
    return next(filter(None, map(splits_in, path.split("/")[::-1])), None) == _TRAIN_AND_VALIDATION


def repeated_splits(paths: Iterable[str]) -> list[str]:
    """The paths that repeat others' examples, where training and validation also come joined."""
    paths = list(paths)
    joined = [path for path in paths if joins_two_splits(path)]
    single = {path: split_on(path) for path in paths if not joins_two_splits(path)}
    if not joined or set(single.values()) >= _TRAIN_AND_VALIDATION:
        return joined
    return [path for path, split in single.items() if split in _TRAIN_AND_VALIDATION]
