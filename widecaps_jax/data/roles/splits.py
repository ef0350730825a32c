"""Which split the data itself gives each example: by a column, a table's name, or its path."""

import collections
import re

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import cells, naming
from widecaps_jax.data.listing import TABLE, Listing
from widecaps_jax.data.options import Choice, ReadOptions, glob_for, question
from widecaps_jax.data.roles.columns import Columns

Folders = list[tuple[str, ...]]  # For each row, the folders on its path that name no split.
_UNLABELLED = re.compile("unlabell?ed|pred(ict)?", re.I)
_NO_COLUMN = Choice({"split_column": ""}, "a reading that takes no splits from it")


def _meanings(title: str, values: np.ndarray) -> dict[str | None, str | None]:
    """Of names; of 0, 1 and 2; or of yes and no in a column such as `is_valid`."""
    names = [name for name in set(values) if name]
    own = "train" if "train" in naming.splits_in(title) else naming.split_in(title)
    if own and (signs := cells.signs(names)) is not None:
        other = "test" if own == "train" else "train"
        return {name: own if sign > 0 else other for name, sign in zip(names, signs, strict=True)}
    if set(names) == set("012"):
        return {"0": "train", "1": "validation", "2": "test"}
    found: dict[str | None, str | None] = {name: naming.split_in(name) for name in names}
    if "validation" not in found.values() and any("private" in naming.words(x) for x in names):
        found |= {name: "validation" for name in names if "public" in naming.words(name)}
    return found


def _column(columns: Columns) -> str | None:
    listing, name = columns.listing, columns.options.split_column
    if name is not None:
        return listing.find(name, "split_column") if name else None
    titles = [t for t in columns.free if t not in columns.whole and t not in columns.labels]
    titles = [title for title in titles if not naming.called([title], naming.LABELS)]
    values = {title: set(listing.texts(title)) - {None, ""} for title in titles}
    sure = [t for t in titles if values[t] and all(map(naming.is_only_a_split, values[t]))]
    named = [title for title in naming.called(titles, naming.SPLITS) if values[title]]
    sure = sure or [title for title in named if values[title] != set("012")]
    if len(sure) == 1:
        return sure[0]
    hinted = (t for t in titles if re.search("split|partition", t.lower()) or naming.split_in(t))
    if possible := sure or [t for t in hinted if _is_usable(t, listing)]:
        choices = [Choice({"split_column": t}, _described(t, listing)) for t in possible]
        raise question(f"{listing.origin} may have a column of splits.", [*choices, _NO_COLUMN])
    return None


def _is_usable(title: str, listing: Listing) -> bool:
    meanings = _meanings(title, listing.texts(title)).values()
    return len(meanings) > 1 and all(meanings)


def _described(title: str, listing: Listing) -> str:
    meanings = sorted(_meanings(title, listing.texts(title)).items())
    return ", ".join(f"{value} as {split}" for value, split in meanings)


def _by_column(title: str, listing: Listing) -> list[str | None]:
    meanings = _meanings(title, values := listing.texts(title))
    for row, value in enumerate(values):
        if value and not meanings[value]:
            raise question(
                f"{listing.where(row)}: in the column {title!r}, {value!r} is not train, "
                "validation or test.",
                [_NO_COLUMN],
            )
    listing.notes.append(f"Splits: the column {title!r}.")
    return list(map(meanings.get, values))


def _by_tables(listing: Listing, options: ReadOptions) -> list[str | None]:
    """As `train.csv` and `test.txt` give them."""

    def split(listed: str) -> str | None:
        names = [name for name in listed.splitlines() if naming.split_in(name.rpartition("/")[2])]
        names = [name for name in names if not naming.joins_two_splits(name)] or names
        if len(found := {naming.split_on(name) for name in names}) > 1:
            raise _which_lists(listing, names, options)
        return min(found, default=None)  # type: ignore[type-var]

    splits = {listed: split(listed) for listed in set(listing.texts(TABLE))}
    return [splits[listed] for listed in listing.texts(TABLE)]


def _which_lists(listing: Listing, clash: list[str], options: ReadOptions) -> errors.UserError:
    names = {name for listed in set(listing.texts(TABLE)) for name in listed.splitlines()}
    lists = sorted(filter(naming.split_on, names), key=naming.natural_key)
    kinds = {name: tuple(naming.other_words(name)) for name in lists}
    choices = [
        Choice(
            {"exclude": (*options.exclude, *(glob_for(x) for x in lists if kinds[x] != kind))},
            errors.listed(x for x in lists if kinds[x] == kind),
        )
        for kind in dict.fromkeys(kinds.values())
    ]
    pooled = Choice({"pool_splits": True}, "splits that are drawn here")
    problem = f"{errors.listed(clash, separator=' and ')} list the same file."
    return question(problem, [*choices, pooled] if choices[1:] else [pooled])


def _by_folders(folders: set[str]) -> dict[str, tuple[str | None, tuple[str, ...]]]:
    """Each folder's split, and the other names on its path.

    A name such as `seg_train` is a split beside `seg_test`. Among other folders, `train` alone may
    be a class.
    """
    children = collections.defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(parts := folder.split("/")):
            children[tuple(parts[:depth])].add(name)

    def split_at(parent: tuple[str, ...], name: str) -> str | None:
        if not (split := naming.split_in(name)):
            return None
        own, siblings = naming.besides_split(name), children[parent] - {name, ""}
        kin = {naming.split_in(x) for x in siblings if naming.besides_split(x) == own}
        is_alone = not own and (split != "train" or not siblings)
        is_nested = parent[-1:] == (name,) and not siblings
        return split if kin - {None, split} or is_alone or is_nested else None

    found = {}
    for folder in folders:
        path = tuple(filter(None, folder.split("/")))
        splits = [split_at(path[:depth], name) for depth, name in enumerate(path)]
        split = next(filter(None, splits), None)
        rest = tuple(x for x, own in zip(path, splits, strict=True) if not own or own != split)
        found[folder] = split, rest
    return found


def _refuse_class_called_test(found: dict[str, tuple[str | None, tuple[str, ...]]]) -> None:
    """A flat `test` beside flat class folders is either a class or a set of unlabelled files."""
    classes = {rest for split, rest in found.values() if not split and rest}
    for folder, (split, rest) in found.items() if len(classes) > 1 else ():
        home = rest[:-1] if rest and not split and _UNLABELLED.fullmatch(rest[-1]) else None
        if (split or home is not None) and all(
            own[:-1] == (rest if split else home) for own in classes
        ):
            settings = {"label_pattern": "([^/]+)/[^/]+$", "pool_splits": True}
            raise question(
                f"The folder {folder} may be a class, or may hold files with no labels.",
                [
                    Choice({"exclude": glob_for(folder)}, "a reading without it"),
                    Choice(settings, "a class of that name"),
                ],
            )


def _by_paths(listing: Listing, is_open: bool) -> tuple[list[str | None], Folders]:
    if listing.files is None:
        places = {place: naming.split_on(place) for place in set(listing.places)}
        is_lone = len(listing.parts) == 1
        found = _by_folders({place.rpartition("/")[0] for place in places})
        folders = [found[place.rpartition("/")[0]][1] for place in listing.places]
        return [None if is_lone else places[place] for place in listing.places], folders
    homes = [name.rpartition("/")[0] for name in listing.files]
    found = _by_folders(set(homes))
    if is_open:
        _refuse_class_called_test(found)
    splits = [found[home][0] for home in homes]
    starts = (re.split(r"[\W_]", name.rpartition("/")[2], maxsplit=1)[0] for name in listing.files)
    if not any(splits) and naming.is_only_a_split(next(starts)):
        own = [re.split(r"[\W_]", x.rpartition("/")[2], maxsplit=1)[0] for x in listing.files]
        splits = (
            [*map(naming.split_in, own)] if all(map(naming.is_only_a_split, {*own})) else splits
        )
    return splits, [found[home][1] for home in homes]


def choose(columns: Columns) -> tuple[np.ndarray, Folders]:
    """Each row's split, from the first source that gives it one, or else an empty name."""
    listing, options = columns.listing, columns.options
    has_tables = TABLE in listing.titles
    is_open = options.target in (None, "class") and not options.label_pattern and not has_tables
    by_path, folders = _by_paths(listing, is_open)
    sources = [by_path]
    if has_tables and not options.pool_splits:
        by_tables = _by_tables(listing, options)
        sources.insert(0, by_tables if len({*by_tables, *by_path} - {None}) > 1 else by_path)
    if title := _column(columns):
        columns.take(title)
        sources.insert(0, _by_column(title, listing))
    given = [next(filter(None, own), "") for own in zip(*sources, strict=True)]
    return np.array(given, object), folders
