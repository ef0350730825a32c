"""The files that may be tables about the images, and their rows."""

import itertools
import posixpath
import re
from pathlib import Path

from widecaps_jax import errors
from widecaps_jax.data import tables
from widecaps_jax.data.options import Choice, ReadOptions, glob_for, question
from widecaps_jax.data.readers import columns, containers
from widecaps_jax.data.readers.pictures.lookup import Lookup, has_suffix
from widecaps_jax.data.source import Source

SUFFIXES = (".csv", ".tsv", ".jsonl")  # These are tables for sure.
_NO_TABLES = re.compile(
    r"readme|licen[cs]e|\.(md|html?|xml|json|ya?ml|py|ipynb|m|sh|log|md5)$", re.I
)
_MOST_MATLAB_FILES, _MOST_MATLAB_BYTES = 20, 2**24


def notes_on_one_image(source: Source) -> set[Path]:
    """Files named after an image, as its boxes or its caption are."""
    if len(source.heads) < 10:
        return set()
    stems = {posixpath.splitext(posixpath.basename(image))[0] for image in source.images}
    found = {path for path in source.heads if path.stem in stems}
    return found if len(found) >= 10 else set()


def possible(source: Source) -> list[Path]:
    """A contest's sample of a submission looks like labels, and is none."""
    notes = notes_on_one_image(source)
    return [
        path
        for path, head in source.heads.items()
        if tables.may_be_text(head) and not head.startswith(b"<") and path not in notes
        if path == source.path
        or not (_NO_TABLES.search(path.name) or "submission" in path.name.lower())
    ]


def in_matlab(source: Source) -> list[Path]:
    """Tables are few and small."""
    paths = [path for path, head in source.heads.items() if head.startswith(b"MATLAB 5")]
    small = [path for path in paths if path.stat().st_size < _MOST_MATLAB_BYTES]
    return small if len(paths) <= _MOST_MATLAB_FILES else []


def _matlab_rows(path: Path, head: bytes) -> list[tables.Row]:
    """The vectors that are as long as the longest vector of texts are the columns."""
    entries = [entry for entry in containers.entries(path, head) if entry.is_vector]
    vectors = {entry.name.rpartition("/")[2]: entry.load().ravel() for entry in entries}
    count = max((len(v) for v in vectors.values() if v.dtype.kind == "U"), default=0)
    cells = {name: v.astype(str).tolist() for name, v in vectors.items() if len(v) == count}
    return list(enumerate([list(cells), *map(list, zip(*cells.values(), strict=True))]))


def _put_together(rows: list[tables.Row], lookup: Lookup) -> list[tables.Row]:
    """Where spaces part the cells, names with a space in them came apart."""
    rows = [(line, list(filter(None, cells))) for line, cells in rows if cells[0][:1] != "#"]
    for _, cells in rows:
        end = next((i for i, cell in enumerate(cells) if has_suffix(cell)), 0)
        if (
            end
            and not re.fullmatch(r"\d+", cells[0])
            and lookup.knows(whole := " ".join(cells[: end + 1]))
        ):
            cells[: end + 1] = [whole]
    widths = [len(cells) for _, cells in rows if cells and lookup.knows(cells[0])]
    if widths and min(widths) == 2:
        rows = [(line, [cells[0], " ".join(cells[1:])]) for line, cells in rows]
    return rows


def rows(
    source: Source, path: Path, lookup: Lookup, options: ReadOptions, most: int | None = None
) -> list[tables.Row]:
    """None of a file that turns out to be no table."""
    try:
        if not tables.may_be_text(source.heads[path]):
            return _matlab_rows(path, source.heads[path])[:most]
        is_spaced = tables.is_spaced(path) and path.suffix != ".jsonl"
        found = list(itertools.islice(tables.read_rows(path, " " if is_spaced else None), most))
        return _put_together(found, lookup) if is_spaced else found
    except errors.UserError as error:
        if path.suffix.lower() in SUFFIXES or most is None:
            exclude = (*options.exclude, glob_for(source.names[path]))
            raise question(
                str(error), [Choice({"exclude": exclude}, "a reading without it")]
            ) from error
        return []


def why_empty(path: Path) -> str | None:
    count = len(list(itertools.islice(tables.read_rows(path), 2)))
    return f"{path} has no rows{' below its header' * count}." if count < 2 else None


def why_not(path: Path) -> str:
    """For a table that lists no image."""
    if cause := why_empty(path):
        return cause
    line, cells = list(itertools.islice(tables.read_rows(path), 3))[-1]
    return f"{path} names none of the images: line {line} is {errors.listed(cells, 4)[:100]!r}."


def labels_about(path: Path, images: int) -> bool:
    """Whether a table has a column of labels, and about as many rows as there are images."""
    if path.suffix.lower() not in SUFFIXES:
        return False
    found = list(itertools.islice(tables.read_rows(path), 2 * images + 2))
    return images < 2 * len(found) < 4 * images and bool(columns.named_labels(found[0][1]))
