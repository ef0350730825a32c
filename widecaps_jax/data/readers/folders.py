"""Files that hold one example each: images, volumes and recordings."""

import collections
import functools
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import decode, dicom, image_files, naming, recordings
from widecaps_jax.data.binary import signature
from widecaps_jax.data.listing import TABLE, Encoded, Listing, Part
from widecaps_jax.data.options import MASK, NONE, Choice, ReadOptions, glob_for, question
from widecaps_jax.data.readers import containers, families, pairs, sidecars
from widecaps_jax.data.readers.sidecars import Sidecar
from widecaps_jax.data.source import Source, is_table

NAME = "image files"
FILE, MASK_FILE = "its file", "its mask"  # Titles that no table of the user's is likely to have.
_FOLDER_OF_TABLES = re.compile("label|anno|meta|truth|csv|list|split|table", re.I)
_SUBMISSION = re.compile(r"sample_?submission", re.I)  # Kaggle's, with made-up labels.
_ROLES = {*naming.LABELS, *naming.INPUTS, *naming.MASKS}


def _tree_order(names: list[str]) -> list[str]:
    """A folder's own files, and then its subfolders."""
    by_folder = collections.defaultdict(list)
    for name in names:
        by_folder[name.rpartition("/")[0]].append(name)
    order = sorted(by_folder, key=lambda x: [*map(naming.natural_key, filter(None, x.split("/")))])
    return [
        name
        for folder in order
        for name in sorted(by_folder[folder], key=lambda x: naming.natural_key(x[len(folder) :]))
    ]


def _in_class_folders(names: list[str]) -> bool:
    folders = {name.rpartition("/")[0] for name in names}
    return len({tuple(naming.other_words(folder)) for folder in folders} - {()}) > 1


def are_named_as_sets(names: list[str]) -> bool:
    """Whether a few files are named as `x_train.npy` and `labels.npy` are."""
    lasts = (naming.other_words(image_files.own_stem(name))[-1:] for name in names)
    return len(names) < 10 and any("".join(last) in _ROLES for last in lasts)


def _single_arrays(source: Source, options: ReadOptions) -> list[str]:
    """Files of one array, unless their names or `data.axes` say that they hold many examples."""
    kinds = [containers.NPY]
    kinds += [containers.MATLAB, containers.NPZ] if options.target == MASK else []
    paths = [path for path, head in source.heads.items() if containers.kind_of(head) in kinds]
    if len(paths) < 2 - bool(source.images) or are_named_as_sets([path.name for path in paths]):
        return []
    entries = containers.entries(paths[0], source.heads[paths[0]])
    if sum(not entry.is_vector for entry in entries) > 1:
        return []
    has_examples = options.axes and entries and len(options.axes) == len(entries[0].shape)
    return [] if has_examples and "N" in str(options.axes) else [source.names[p] for p in paths]


def _single_tables(source: Source) -> list[str]:
    """Text files with a row for each moment. A table with labels, or that names files, is none."""
    stems = {image_files.own_stem(name) for name in source.names.values()}
    by_suffix = collections.defaultdict(list)
    for path, head in source.heads.items():
        if path.suffix.lower() in recordings.TABLES and not path.name.endswith(".labels.txt"):
            words = re.findall(r"[\w.-]+", head.decode("latin-1"))
            names = {image_files.stem(w) for w in words if not re.fullmatch(r"[\d.eE+-]+", w)}
            if not naming.called(words, naming.LABELS[:-1]) and len(names & stems) < 2:
                by_suffix[path.suffix.lower()].append(source.names[path])
    return max(by_suffix.values(), key=len, default=[])


def _without(problem: str, name: str, options: ReadOptions) -> errors.UserError:
    exclude = (*options.exclude, glob_for(name))
    return question(problem, [Choice({"exclude": exclude}, "a reading without it")])


def _tables(
    source: Source, names: list[str], options: ReadOptions
) -> tuple[list[Sidecar], list[Sidecar]]:
    """Those that name some of these files, and the others."""
    paths = [path for path in source.heads if is_table(path.name)]
    stems = {image_files.own_stem(name) for name in names} if paths else set()
    paths = [path for path in paths if path.stem not in stems and not _SUBMISSION.search(path.name)]
    if not paths or not names:
        return [], []
    index, joined, others = sidecars.Index([*names, *source.left_out]), [], []
    for path in sorted(paths, key=lambda path: naming.natural_key(source.names[path])):
        try:
            table = sidecars.read(source, path, index)
        except errors.UserError as error:
            if path.suffix.lower() == ".csv":
                raise _without(str(error), source.names[path], options) from None
            continue
        if found := sidecars.keyed(table, index, options):
            joined.append(found)
        else:
            others.append(table)
    return joined, others


class Loose:
    """The files of examples under a path, and the tables that name them."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source, self._options, self.names = source, options, list(source.images)
        if options.target == MASK:
            self.names += _single_arrays(source, options)
        elif len(self.names) < 10 and not _in_class_folders(self.names):
            names = _single_arrays(source, options) or _single_tables(source)
            self.names = names if self._would_be_labelled(names) else self.names
        self.tables, self._others = _tables(source, self.names, options)
        self.claimed = {*self.names, *(table.name for table in self.tables)}

    def _would_be_labelled(self, names: list[str]) -> bool:
        """Or else these arrays or tables are not an example each."""
        pattern = self._options.label_pattern
        return len(names) > 1 and bool(
            _in_class_folders(names)
            or (pattern and len(set(naming.by_pattern(names, pattern))) < len(names))
            or (self._options.target == NONE and len(names) > 3)
            or _tables(self._source, names, self._options)[0]
        )

    @property
    def are_organised(self) -> bool:
        """A few pictures beside a data set only illustrate it."""
        most = 1 if self._options.target == MASK else 100
        return len(self.names) > most or _in_class_folders(self.names) or bool(self.tables)

    def _joined(self, names: list[str], found: Listing) -> tuple[list[str], dict[str, np.ndarray]]:
        """The tables' columns, with rows for the files that they name and that are not there."""
        index, gone, remarks = sidecars.Index(names), dict[str, int](), []
        unwanted = sidecars.Index([*self._source.left_out, *set(self.names) - set(names)])
        for table in self.tables:
            sidecars.match(table, index, self._options)
            for row, name in sidecars.absent(table, index):
                if not unwanted.files(name):
                    table.files[row] = [gone.setdefault(name, len(names) + len(gone))]
            lines = zip(table.lines, table.files, strict=True)
            remarks += [f"{table.name} line {line}" for line, files in lines if not files]
        by_ids = (sidecars.by_ids(table, self.tables) for table in self._others)
        joined, names = [*self.tables, *filter(None, by_ids)], [*names, *gone]
        found.used.update(table.name for table in joined)
        found.ignore("rows that name no file in use", remarks)
        columns = sidecars.columns(joined, found, len(names))
        if self._options.file_column:
            sidecars.require_key(self._options.file_column, joined)
        if not self._source.path.is_file():
            return names, columns
        kept = np.flatnonzero(columns[TABLE])  # A table that is named says which rows there are.
        found.ignore("files that the table does not list", np.delete(names, kept).tolist())
        return [names[row] for row in kept], {title: x[kept] for title, x in columns.items()}

    def _encoded(self, examples: Sequence[tuple[str, ...]]) -> Encoded:
        def item(names: tuple[str, ...]) -> decode.Item:
            path, *more = paths = tuple(map(self._source.locate, names))
            if not path.lower().endswith(recordings.TABLES):
                return decode.Channels(path, paths) if more else path
            channels = self._options.input_columns
            return decode.Deferred(path, functools.partial(recordings.read_table, path, channels))

        paths = map(self._source.locate, itertools.chain.from_iterable(examples))
        return Encoded.of(list(map(item, examples)), signature(paths))

    def _masks(self, names: list[str], found: Listing) -> list[pairs.Pair]:
        """As a table pairs them, or else as their names do."""
        folder, described = pairs.description(self._source)
        found.defined |= {"target": MASK_FILE, "description": described}
        found.used.add(f"{folder}dataset.json")
        listed = sidecars.pairs(self.tables, names, self._options) if self.tables else {}
        named = [pairs.Pair(name, (name,), listed[name]) for name in names if name in listed]
        return named or pairs.find(self._source, names, self._options, found)

    def _refuse_lost_labels(self, count: int, found: Listing) -> None:
        for table in self._others if self._options.target != NONE else ():
            is_long = 2 * len(table.rows) > count and table.name not in found.used
            is_csv = table.name.lower().endswith(".csv")
            if is_long and is_csv and naming.called(table.rows[0], naming.LABELS[:-1]):
                raise _without(f"{table.name} names none of the files.", table.name, self._options)

    def listing(self) -> Listing:
        source, options = self._source, self._options
        found = Listing(NAME, defined={"input": FILE}, used=set(self.names), keys={FILE})
        found.ignore("copies of other files", copies := families.copies(source, self.names))
        names, paired = _tree_order(sorted(set(self.names) - set(copies))), {}
        if options.target == MASK:
            paired = {pair.name: pair for pair in self._masks(names, found)}
            names = list(paired)
        elif not (options.target == NONE and options.rank):
            pairs.refuse_masks(names, options)
        columns: dict[str, Any] = {}
        if self.tables:
            names, columns = self._joined(names, found)
        else:
            options.refuse(["file_column"], f"{source.path}, where no table lists the files")
        self._refuse_lost_labels(len(names), found)
        if dicom.is_one(source.locate(names[0])):
            tags = dicom.tags(list(map(source.locate, names)), options.group_by)
            columns = {title: np.array(own, object) for title, own in tags.items()} | columns
        if paired:
            own = [paired.get(name, pairs.Pair(name, (name,), name)) for name in names]
            columns |= {"split": np.array([x.split for x in own], object)} if own[0].split else {}
            found.keys.update(options.label_column or naming.called(columns, naming.MASKS))
            columns[MASK_FILE] = self._encoded([(str(pair.mask),) for pair in own])
            found.defined["channels"] = list(map(pairs.channel_name, own[0].channels))
        examples = self._encoded([paired[x].channels if x in paired else (x,) for x in names])
        found.parts = [Part(str(source.path), "", {FILE: examples, **columns}, files=names)]
        if names[0].lower().endswith((*recordings.TABLES, ".wav")):
            found.format, found.defined["rank"] = "recordings", 1
        _note_empty_folders(source, found)
        return found


def _note_empty_folders(source: Source, found: Listing) -> None:
    folders = {name.rpartition("/")[0] for name in source.files + source.left_out}
    full = {folder[: end.start()] for folder in folders for end in re.finditer("/|$", folder)}
    empty = [folder for folder in source.folders if folder not in full]
    for folder in empty:
        if naming.is_only_a_split(folder.rpartition("/")[2]) and f"{folder}/" in "/".join(empty):
            raise errors.UserError(
                f"The {naming.split_on(folder)} split is empty: {source.root / folder}."
            )
    found.ignore("empty folders", empty)


def listed_by(path: Path, head: bytes, options: ReadOptions) -> Source | None:
    """A table's files lie under its folder, or beside it if that is a folder of tables."""
    folders = [path.parent, path.parent.parent]
    for folder in folders if _FOLDER_OF_TABLES.search(path.parent.name) else folders[:1]:
        source = Source(folder)
        names = source.images or _single_arrays(source, ReadOptions()) or _single_tables(source)
        source.leave_out(set(source.files) - set(names))
        source.path, source.heads[path] = path, head
        source.names.setdefault(path, path.relative_to(folder).as_posix())
        rows = sidecars.read(source, path, sidecars.Index([])).rows
        source.images = [x for row in rows for x in row if source.outside(x)] or source.images
        if Loose(source, options).tables:
            return source
    return None
