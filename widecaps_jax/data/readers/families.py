"""Which files of one format belong to the same data set, going by their names."""

import collections
import filecmp
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import naming
from widecaps_jax.data.options import NONE, Choice, ReadOptions, glob_for, question
from widecaps_jax.data.source import Source, matching

# Endings, and the numbers of shards.
_NOISE = re.compile(
    r"(\.(gz|csv|tsv|ts|txt|jsonl|bin|mat|np[yz]|h5|hdf5?|parquet))+$|idx\d|ubyte|\d+-of-\d+"
    r"|[0-9a-f]{8}(-?[0-9a-f]{4}){2,}\w*|(data_)?(batch(es)?|part|shard|chunk)[-_ ]?\d*",
    re.I,
)
_KINDS = {"x", "y", "images", "imgs", "labels", "dat", "cat", "info", "meta", "extra", "and", "set"}


def family(name: str) -> frozenset[str]:
    """The words of a path that neither name a split, nor a shard, nor what a file holds."""
    *folders, own = (naming.other_words(_NOISE.sub(" ", part)) for part in name.split("/"))
    if len(own) == 1 and own[0].isdecimal():
        own = []
    return frozenset(word for part in (*folders, own) for word in part) - _KINDS


def grouped(source: Source, paths: Sequence[Path]) -> list[list[Path]]:
    groups = collections.defaultdict(list)
    for path in paths:
        groups[family(source.names[path])].append(path)
    return list(groups.values())


def _splits(source: Source, paths: Sequence[Path]) -> set[str | None]:
    names = (source.names[path] for path in paths)
    return {"extra" if "extra" in naming.words(x) else naming.split_on(x) for x in names}


def others(source: Source, paths: Sequence[Path], named: Path) -> list[Path]:
    """Those of other data sets than the named file's, if its own has all the splits."""
    own = next(group for group in grouped(source, paths) if named in group)
    is_whole = len(own) > 1 and _splits(source, own) == _splits(source, paths)
    return [path for path in paths if is_whole and path not in own]


def globs_for(source: Source, names: Sequence[str], is_folder: bool = False) -> tuple[str, ...]:
    """Few globs that match just these files; with `is_folder`, all that lie with them too."""
    if is_folder:
        return tuple(glob_for(name[: name.rfind("/") + 1]) + "*" for name in names)
    others = set(source.files + source.left_out) - set(names)
    shared = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    start = "".join(letters[0] for letters in shared)
    starts = {start}, {name.rpartition("/")[0] + "/" for name in names}
    for prefixes in starts if len(names) > 2 else ():
        if "/" not in prefixes and not any(other.startswith(tuple(prefixes)) for other in others):
            return tuple(glob_for(prefix) + "*" for prefix in sorted(prefixes))
    return tuple(map(glob_for, names))


def refuse_several(
    source: Source,
    paths: Sequence[Path],
    options: ReadOptions,
    can_join: bool = True,
    is_folder: bool = False,
) -> None:
    """Families are one data set if their splits differ, or if the user includes each by name.

    Files that hold a class each, or that have no labels, differ by nothing else.
    """
    groups = grouped(source, paths)
    splits = [split for group in groups for split in _splits(source, group)]
    if len(splits) == len(set(splits)) or options.label_pattern or options.target == NONE:
        return
    names = [[source.names[path] for path in group] for group in groups]
    firsts = [group[0] for group in names]
    matched = [matching([glob], firsts) for glob in options.include]
    if can_join and all({name} in matched for name in firsts):
        return
    choices = [
        Choice({"include": globs_for(source, n, is_folder)}, errors.listed(n, 1)) for n in names
    ]
    if can_join:
        together = tuple(glob for choice in choices for glob in choice.settings["include"])
        choices.append(Choice({"include": together}, "all as one"))
        choices.append(Choice({"label_pattern": r"([^/]+)\.\w+$"}, "a class for each file"))
    raise question(f"{source.path} holds {len(groups)} different data sets.", choices)


def copies(source: Source, names: Sequence[str]) -> list[str]:
    """The files of folders that repeat, byte for byte, others of their split nearer the top."""
    by_folder = collections.defaultdict(list)
    for name in names:
        by_folder[name.rpartition("/")[0]].append(name)
    first: dict[tuple[str | None, ...], str] = {}
    found: list[str] = []
    for folder in sorted(by_folder, key=lambda folder: (folder.count("/"), folder)):
        split, last = naming.split_on(folder), folder.rpartition("/")[2].casefold()
        own = {name: name.rpartition("/")[2].casefold() for name in by_folder[folder]}
        # A file may lie in a folder of its own name, as Kaggle unpacks it.
        homes = (last * (base.partition(".")[0] != last) for base in own.values())
        originals = [
            first.setdefault((split if home else naming.split_on(name), home, base), name)
            for home, (name, base) in zip(homes, own.items(), strict=True)
        ]
        if all(
            original != name and filecmp.cmp(source.locate(original), source.locate(name), False)
            for original, name in zip(originals, own, strict=True)
        ):
            found += own
    return found


def arrays_by_split(
    source: Source, arrays: dict[Path, np.ndarray], kinds: dict[int, str], needed: list[str]
) -> dict[Path, list[np.ndarray]]:
    """For formats with one array a file, whose kind is known by its rank.

    Gives the `needed` arrays of each split, by the path of the first. Copies of a file, such as a
    gzipped and a plain one, count once.
    """
    splits: dict[str | None, dict[str, Path]] = {}
    for path, array in arrays.items():
        own = splits.setdefault(naming.split_on(source.names[path]), {})
        first = own.setdefault(kinds[array.ndim], path)
        if first != path and not np.array_equal(arrays[first], array):
            raise errors.UserError(
                f"{first} and {path} belong to different data sets. Give the folder of one of them."
            )
    for paths in splits.values():
        if missing := [kind for kind in needed if kind not in paths]:
            raise errors.UserError(
                f"{next(iter(paths.values()))} has no {missing[0]} file beside it."
            )
    return {paths[needed[0]]: [arrays[paths[k]] for k in needed] for paths in splits.values()}


def refuse_several_whole(source: Source, paths: Sequence[Path], options: ReadOptions) -> None:
    """For those formats. A family of one file is no data set, and goes with the others."""
    if all(group[1:] for group in grouped(source, paths)):
        refuse_several(source, paths, options, can_join=False)
