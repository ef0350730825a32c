"""Images with a CSV file of their names and labels."""

import collections
import itertools
import posixpath
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from widecaps_jax import errors
from widecaps_jax.data import tables
from widecaps_jax.data.readers import base, columns, folder
from widecaps_jax.data.source import IMAGE_SUFFIXES, Source, split_in

NAME = "images with a label table"
_SPLIT_COLUMNS = ("split", "set", "subset", "partition", "usage")


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").lower()


class _Index:
    """Finds an image by any ending of its path, with or without the extension."""

    def __init__(self, source: Source) -> None:
        self._by_name = collections.defaultdict(list)
        for image in source.images:
            name = posixpath.basename(_key(image))
            for key in {name, posixpath.splitext(name)[0]}:
                self._by_name[key].append(image)

    def find(self, cell: str, split: str | None = None) -> list[str]:
        *above, name = _key(cell).split("/")
        matches = self._by_name.get(name, [])
        for depth, wanted in enumerate(reversed(above), start=2):
            matches = [m for m in matches if _key(m).split("/")[-depth:][0] == wanted] or matches
        if len(matches) > 1 and split:
            matches = [m for m in matches if split_in(posixpath.dirname(m)) == split] or matches
        if len(matches) > 1:
            matches = [m for m in matches if m.endswith(cell)] or matches
        return matches


class _Layout(NamedTuple):
    header: list[str]
    first_line: int
    file: int
    label: int | None
    split: int | None


def _layout(path: Path, index: _Index) -> _Layout | None:
    """None if the file does not list these images."""
    try:
        rows = list(itertools.islice(tables.read_rows(path), 200))
    except errors.UserError:
        return None
    named = collections.defaultdict(set)
    for _, cells in rows:
        for column, cell in enumerate(cells):
            if index.find(cell):
                named[column].add(cell)
    if not named:
        return None
    # Row numbers can look like the names of numbered images, so a name with an extension wins.
    file = max(named, key=lambda c: (any("." in cell for cell in named[c]), len(named[c]), -c))
    listing = [
        i
        for i, (_, cells) in enumerate(rows)
        if len(cells) > file
        and (cells[file] in named[file] or cells[file].lower().endswith(IMAGE_SUFFIXES))
    ]
    if 4 * len(listing) < len(rows) - 8:
        return None
    above = rows[listing[0] - 1][1] if listing[0] else []
    header = [columns.column_name(cell) for cell in above] if sum(map(bool, above)) > 1 else []
    filled = {column for i in listing for column, cell in enumerate(rows[i][1]) if cell}
    split = next(
        (c for c, name in enumerate(header) if name in _SPLIT_COLUMNS and c in filled), None
    )
    others = sorted(
        filled
        - {file, split}
        - {c for c, name in enumerate(header) if name in columns.INDEX_COLUMNS}
    )
    label = columns.label_column([name if c in others else "" for c, name in enumerate(header)])
    if label is None and len(others) == 1:
        label = others[0]
    return _Layout(header, rows[listing[0]][0], file, label, split) if others else None


def _entries(
    source: Source, path: Path, layout: _Layout, index: _Index
) -> list[tuple[str | None, str, str]]:
    """The split, image and label of each row."""
    assert layout.label is not None
    entries, table_split = [], source.split_of(path)
    for line, cells in tables.read_rows(path):
        if line < layout.first_line or [columns.column_name(c) for c in cells] == layout.header:
            continue
        cells += [""] * max(layout.file + 1, layout.label + 1, (layout.split or 0) + 1)
        name, label = cells[layout.file], cells[layout.label]
        split = table_split if layout.split is None else split_in(cells[layout.split])
        matches = index.find(name, split)
        if not matches and (not name or not label):
            continue  # A remark, not a row.
        if layout.header and any(cells[len(layout.header) :]):
            raise errors.UserError(
                f"{path} line {line} has more cells than the header. Quote its text."
            )
        if layout.split is not None and split is None:
            raise errors.UserError(
                f"{path} line {line}: the split {cells[layout.split]!r} "
                "is not train, validation or test."
            )
        if len(matches) > 1:
            raise errors.UserError(
                f"{path} line {line}: {name!r} could be {matches[0]} or {matches[1]}. "
                "Give its whole path."
            )
        image = matches[0] if matches else name  # Decoding names the missing ones.
        if (text := columns.label_text(label)) and text != "-1":
            entries.append((split or split_in(posixpath.dirname(image)), image, text))
    return entries


def read(source: Source, paths: list[Path]) -> base.Found | None:
    """None if no file among `paths` is a table of these images' labels."""
    paths = [path for path in paths if not re.search("submission|readme", path.name.lower())]
    if not paths:
        return None
    index, found = _Index(source), base.Found([])
    in_classes = len({d for d in map(posixpath.dirname, source.images) if not split_in(d)}) > 1
    labelled: dict[str, tuple[str | None, str]] = {}
    for path in paths:
        layout = _layout(path, index)
        if layout is None or (
            in_classes and layout.header and columns.label_column(layout.header) is None
        ):
            continue
        if layout.label is None:
            raise errors.UserError(
                f"{path} has several columns. Name the one with the classes 'label'."
            )
        found.used.append(path)
        for split, image, label in _entries(source, path, layout, index):
            if labelled.setdefault(image, (split, label))[1] != label:
                raise errors.UserError(
                    f"{path} labels {image} both {labelled[image][1]!r} and {label!r}."
                )
    if not found.used:
        return None
    for split in dict.fromkeys(split for split, _ in labelled.values()):
        images = [image for image in labelled if labelled[image][0] == split]
        found.parts.append(folder.part_of(source, split, images, [labelled[i][1] for i in images]))
    found.ignore(
        "images without a label", [image for image in source.images if image not in labelled]
    )
    return found
