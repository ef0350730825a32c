"""Finds the groups that data shows by itself: in a column, a DICOM tag or the files' paths."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from widecaps_jax.data import image_files, naming, splitting
from widecaps_jax.data.dataset import Split
from widecaps_jax.data.readers import columns

Cells = Sequence[str | None]
_FEWEST_UNNAMED = 8  # Fewer values, under a name that says nothing, are kinds and not individuals.
_CODE = re.compile(r"(?=.*\d)(?=.*[^\W\d_])[\w.-]+")
_NAMED = r"(?i)((?:patient|subject|sub|case|study|lesion|slide|scan|video)[-_ ]?\d+)"
_UNNAMED = (r"([^/]*\d[^/]*)/[^/]+$", r"([^/]*\d[^/]*)[-_ ][^\W\d_]*\d+\.[\w.]+$")
_CHANGES = "[hv]?flip|rot|mirror|aug|copy|crop|zoom|shift|nois[ey]|blur|bright|orig"
_ENDING = re.compile(  # Of a changed copy, of Roboflow's copies, and of one of two eyes or sides.
    rf"(?i)[-_. ]+({_CHANGES})([a-z]{{0,6}}\b|[a-z]{{0,6}}[-_ \d].*)$|\.rf\.[0-9a-f]+$"
    r"|(?<=\d)[-_ ]?(l|r|left|right|od|os)$"
)


class Found(NamedTuple):
    """`source` says where the groups are from. It `is_named` if it calls them patients, say."""

    source: str
    cells: Cells
    is_named: bool


def by_pattern(paths: Sequence[str], pattern: str) -> list[str | None]:
    """Its first group in each path; or in each file's own name, if more of those match."""
    search = re.compile(pattern).search
    readings = (
        [(match := search(text)) and (match[1] or None) for text in texts]
        for texts in (paths, (path.rpartition("/")[2] for path in paths))
    )
    whole = next(readings)
    return min(whole, next(readings), key=lambda r: r.count(None)) if None in whole else whole


def _in_columns(split: Split) -> Iterator[Found]:
    for title, column in split.columns.items():
        is_named = columns.names_groups(title)
        if columns.names_kinds(title) and not is_named:
            continue
        cells = columns.labels(map(str, column))
        is_id = naming.words(title.replace("ID", "_id"))[-1:] == ["id"]
        if is_named or is_id or all(map(_CODE.fullmatch, filter(None, set(cells)))):
            yield Found(repr(title), cells, is_named)


def _in_paths(paths: list[str]) -> Iterator[Found]:
    for pattern in (_NAMED, *_UNNAMED):
        is_likely = all(by_pattern(paths[:: len(paths) // 100 + 1], pattern))
        if is_likely and all(cells := by_pattern(paths, pattern)):
            yield Found("a part of the path", cells, pattern == _NAMED)


def _families(paths: list[str]) -> Iterator[Found]:
    """`img7.png` with `img7_flipped.png`, and `01L.jpg` with `01R.jpg`."""
    stems = [image_files.own_stem(path) for path in paths]
    bases = [
        stem if (cut := _ENDING.sub("", stem)) == stem else _ENDING.sub("", cut) for stem in stems
    ]
    if changed := {base for base, stem in zip(bases, stems, strict=True) if base != stem}:
        splits = (naming.split_on(path.rpartition("/")[0]) for path in paths)
        cells = [
            f"{split}/{base}".removeprefix("None/") if base in changed else None
            for base, split in zip(bases, splits, strict=True)
        ]
        yield Found("the start of the file's name", cells, True)


def _are_groups(found: Found, kinds: np.ndarray) -> bool:
    """Some value must repeat, and the values must be neither the classes nor too few."""
    sizes = collections.Counter(filter(None, found.cells))
    by_kind = collections.defaultdict(set)
    for row, (kind, cell) in enumerate(zip(kinds.tolist(), found.cells, strict=True)):
        by_kind[kind].add(cell or row)
    each = [len(own) for own in by_kind.values()]
    if max(sizes.values(), default=0) < 2 or max(each) == 1:
        return False
    if found.is_named:
        return len(sizes) + found.cells.count(None) >= 3
    is_many = len(sizes) >= max(_FEWEST_UNNAMED, 2 * len(by_kind) + 1)
    return bool(is_many and np.median(each) >= 3 and 4 * max(sizes.values()) <= len(kinds))


def find(split: Split) -> Found | None:
    """Of several, one that is named as groups are, and then the one with the largest groups."""
    paths = [] if split.files is None else list(split.files)
    found = [*_in_columns(split), *((*_in_paths(paths), *_families(paths)) if paths else ())]
    kinds = splitting.strata(split.labels) if found else split.labels
    return min(
        (each for each in found if _are_groups(each, kinds)),
        key=lambda each: (not each.is_named, len(set(each.cells)) + each.cells.count(None)),
        default=None,
    )
