"""Which examples belong together, as one patient's do, and must stay in one split."""

import collections
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import cells, image_files, naming
from widecaps_jax.data.dataset import Dataset, Split
from widecaps_jax.data.listing import title_for
from widecaps_jax.data.options import CLASS, NONE, Choice, question
from widecaps_jax.units import counted

Cells = Sequence[str | None]
_IN_PATHS = r"(?i)(?<![a-z])((?:patient|subject|sub)[-_ ]?\d+)"  # As BIDS and CheXpert have them.
# What else in a path may repeat: a folder, a name's first number, and all but its last.
_PATTERNS = (
    r"([^/]+)/[^/]+$",
    r"([^/]+)/[^/]+/[^/]+$",
    r"([^/]+)/[^/]+/[^/]+/[^/]+$",
    r"([^/]*?\d+(?=[A-Za-z]?[-_. ])|[^/]+)[^/]*$",
    r"([^/]+)[-_ ][A-Za-z]*\d+\.[\w.]+$",
)
_FIRST_NUMBER = r"([^/\d]*\d+)[^/]*$"  # Is shown where it does as well, being easier to read.
_SOUNDS_LIKE = re.compile(r"id$|rec|pat|subj|scan|slide|stud|sess|video|scene|group|person", re.I)
_FEWEST = 5  # Fewer values, under a title that says nothing, are kinds and not individuals.
NO_GROUPS = Choice({"group_by": ""}, "no groups: the examples are independent")


def _cells(split: Split, group_by: str) -> Cells:
    if title := title_for(group_by, split.columns):
        return cells.names(map(str, split.columns[title]))
    try:
        is_pattern = re.compile(group_by).groups > 0
    except re.error as error:
        raise errors.UserError(
            f"data.group_by={group_by} is no column, and no regular expression: {error}."
        ) from None
    if is_pattern and split.files is not None:
        return naming.by_pattern(list(split.files), group_by, whole=True)
    titles = errors.listed(split.columns, 20)
    other = (
        "Its examples are not files, so no pattern applies."
        if split.files is None
        else f"A pattern for paths such as {split.files[0]} needs parentheses around the group."
    )
    raise errors.UserError(
        f"data.group_by: the data has no column {group_by!r}. "
        f"{f'Its columns are {titles}.' if titles else 'It has no columns.'} {other}"
    )


def _are_classes(own: Cells, split: Split, target: str | None) -> bool:
    """Whether these values say no more than the labels do."""
    if target not in (None, CLASS) or split.labels.ndim > 1:
        return False
    return len(set(zip(own, split.labels.tolist(), strict=True))) == len(set(split.labels.tolist()))


def _by_convention(split: Split, target: str | None) -> str | None:
    rules = naming.called(split.columns, naming.GROUPS)
    if split.files is not None and re.search(_IN_PATHS, split.files[0]):
        rules += [_IN_PATHS] if all(_cells(split, _IN_PATHS)) else []
    found = ((rule, _cells(split, rule)) for rule in rules)
    return next(
        (k for k, x in found if len({*x} - {None}) > 1 and not _are_classes(x, split, target)), None
    )


def with_groups(split: Split, own: Cells) -> Split:
    """`P007` and `p007` are one. An example with no cell is a group by itself."""
    spellings: dict[str, str] = {}
    groups = [
        spellings.setdefault(cell.casefold(), cell) if cell else f"{name} alone"
        for cell, name in zip(own, split.names, strict=True)
    ]
    return dataclasses.replace(split, groups=np.array(groups, object))


def by_rule(split: Split, rule: str) -> Split:
    return with_groups(split, _cells(split, rule))


def assigned(
    split: Split, group_by: str | None, target: str | None, is_lenient: bool = False
) -> tuple[Split, str | None]:
    """With the user's groups or those of a convention, and the rule that made them.

    A trained model's rule `is_lenient`, since other data need not have its kind of groups.
    """
    if is_lenient and group_by:
        with contextlib.suppress(errors.UserError):
            if any(own := _cells(split, group_by)):
                return with_groups(split, own), group_by
        return split, None
    if group_by is None and (rule := _by_convention(split, target)):
        return by_rule(split, rule), rule
    if not group_by:
        return split, group_by
    own = _cells(split, group_by)
    lacking = [name for name, cell in zip(split.names, own, strict=True) if cell is None]
    if lacking and (len(lacking) == len(own) or not title_for(group_by, split.columns)):
        raise errors.UserError(
            f"data.group_by={group_by} gives no group to {len(lacking):,} of {len(own):,} "
            f"examples: {errors.listed(lacking)}. Give each one a group, of its own if need be, or "
            "leave them out."
        )
    return with_groups(split, own), group_by


def rules_for(
    split: Split, titles: Sequence[str], every: bool = False
) -> Iterator[tuple[str, Cells]]:
    """Each of these columns, and each part of the paths, that could name groups.

    Unless `every`, a part that never repeats is passed over.
    """
    yield from ((title, _cells(split, title)) for title in titles)
    paths = [] if split.files is None else list(split.files)
    for pattern in (*_PATTERNS, _IN_PATHS) if paths else ():
        some = naming.by_pattern(paths[:2000], pattern, whole=True)
        may_repeat = all(some) and (every or len(set(some)) < len(some))
        if may_repeat and all(own := _cells(split, pattern)):
            is_plain = pattern in _PATTERNS[3:] and own == _cells(split, _FIRST_NUMBER)
            yield _FIRST_NUMBER if is_plain else pattern, own


def _repeats(rule: str, own: Cells, whole: Split, dataset: Dataset, sides: np.ndarray) -> bool:
    """As groups do: many examples share a value, and the values are neither few nor the classes."""
    sizes = collections.Counter(filter(None, own))
    kinds = whole.labels if whole.labels.ndim == 1 and whole.labels.dtype != object else 0 * sides
    if dataset.target == NONE and whole.files is not None:  # Folders may be classes, though unread.
        kinds = np.unique([name.rpartition("/")[0] for name in whole.files], return_inverse=True)[1]
    kinds = kinds * 3 + sides
    within = collections.Counter(zip(own, kinds.tolist(), strict=True))
    is_column = rule in whole.columns
    shared = sum(size for size in (sizes if is_column else within).values() if size > 1)
    is_measure = any(cells.NUMBER.fullmatch(x) and not x.isdecimal() for x in sizes)
    is_few = len(sizes) < (2 if is_column and _SOUNDS_LIKE.search(rule) else _FEWEST)
    commonest = {kind: size for (_, kind), size in within.most_common()[::-1]}
    # Files are often named after their class, but for a few.
    is_uniform = sum(commonest.values()) >= len(own) * (1 if is_column else 0.9)
    are_classes = is_uniform and (dataset.target == CLASS or not is_column)
    return 10 * shared >= len(own) and not (is_few or is_measure or are_classes)


def _spanning(own: Cells, sides: np.ndarray) -> list[str]:
    """The values that occur on several sides."""
    counts = collections.Counter(value for value, _ in set(zip(own, sides.tolist(), strict=True)))
    return sorted(value for value, count in counts.items() if value and count > 1)


def _sides(dataset: Dataset) -> np.ndarray:
    """For each example, the number of its split if that is the data's own, and else 0."""
    given = [i * dataset.is_given(name) for i, name in enumerate(dataset.splits)]
    return np.repeat(given, list(map(len, dataset.splits.values())))


def refuse_leaks(dataset: Dataset, draws: bool, pools: bool = False) -> None:
    """Asks about a group that spans the data's own splits, and about what repeats as a group would.

    The latter matters if it spans them too, or if a split is about to be drawn. Where the splits
    are pooled, they cannot be spanned.
    """
    if dataset.group_by == "" or (dataset.is_benchmark and dataset.train.groups is None):
        return
    whole, sides = dataset.pooled(), _sides(dataset) * (not pools)
    again = "splits that are drawn here, and keep each whole"
    if whole.groups is not None:
        if shared := _spanning(list(whole.groups), sides):
            raise question(
                f"The data's own splits share {len(shared):,} of its groups "
                f"({errors.listed(shared)}), which flatters every score.",
                [Choice({"pool_splits": True}, again), NO_GROUPS],
            )
        return
    choices, seen = [], set()
    unused = [*whole.columns] if dataset.unused is None else dataset.unused
    for rule, own in rules_for(whole, unused):
        values, firsts, which = np.unique(np.array(own, str), True, True)
        partition = firsts[which].tobytes()
        if partition in seen or not _repeats(rule, own, whole, dataset, _sides(dataset)):
            continue
        seen.add(partition)
        said = f"{len(values):,} groups, such as {errors.listed(values[-2:], 2, ' and ')}"
        is_telling = rule in whole.columns or any(map(str.isdigit, str(own[0])))
        # A file that is named by a number alone is only counted.
        parts = [
            x if rule in whole.columns or x != image_files.own_stem(name) else None
            for x, name in zip(own, whole.names, strict=True)
        ]
        if _spanning(parts, sides) and (is_telling or draws):
            choices.append(Choice({"group_by": rule, "pool_splits": True}, f"{said}, in {again}"))
        elif draws:
            choices.append(Choice({"group_by": rule}, said))
    if choices:
        raise question(
            f"Some {dataset.noun} have something in common, as those of one patient or recording "
            "do. If such a group is divided between splits, the scores are too high.",
            [*choices, NO_GROUPS],
        )


def with_all(dataset: Dataset, groups: np.ndarray | None, rule: str | None) -> Dataset:
    """`groups` are those of all splits, end to end."""
    ends = np.cumsum(list(map(len, dataset.splits.values())))
    each = itertools.repeat(None) if groups is None else iter(np.split(groups, ends))
    return dataset.mapped(lambda _, x: dataclasses.replace(x, groups=next(each)), group_by=rule)


def regrouped(dataset: Dataset, group_by: str | None) -> Dataset:
    """For data that was not read with this `group_by`. Groups that came with it need no column."""
    was_read, has_groups = dataset.unused is not None, dataset.train.groups is not None
    if (group_by is None and (was_read or has_groups)) or group_by == dataset.group_by is not None:
        return dataset
    if has_groups and not was_read and not title_for(group_by or "", dataset.train.columns):
        return dataset
    whole = dataclasses.replace(dataset.pooled(), groups=None)
    whole, rule = assigned(whole, group_by, dataset.target)
    return with_all(dataset, whole.groups, rule)


def too_few(split: Split, purpose: str, remedy: str) -> errors.UserError:
    names = sorted(set(() if split.groups is None else split.groups))
    return errors.UserError(
        f"{counted(len(names), 'group')} ({errors.listed(names)}) cannot give "
        f"{purpose} and leave every class something to train on. Group more finely{remedy}."
    )
