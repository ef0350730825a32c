"""Tables that lie beside files of examples, joined to them by the column that names the files."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import cells, image_files, listing, naming, tables
from widecaps_jax.data.listing import TABLE, Listing
from widecaps_jax.data.options import Choice, ReadOptions, glob_for, question
from widecaps_jax.data.readers import containers, parquet
from widecaps_jax.data.source import Source

_PROBED_ROWS = 300
_EXTENSION = re.compile(r"(\.nii)?\.[A-Za-z]\w{1,4}$")


def _key(path: str) -> str:
    """The same with or without leading zeros, and in any case."""
    path = unicodedata.normalize("NFC", path.replace("\\", "/")).casefold().strip("/")
    return re.sub(r"(?<![^/])0+(?=\d+(\.\w+)?$)|(?<=\d)\.0$|^\./", "", path)


class Index:
    """Finds files by any ending of their paths, with or without the extension, and folders too."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._files: dict[str, list[int]] = collections.defaultdict(list)
        self._folders: dict[str, list[int]] = collections.defaultdict(list)
        for row, name in enumerate(names):
            for spelt in {_key(name), _key(image_files.stem(name))}:
                parts = spelt.split("/")
                for start in range(len(parts)):
                    self._files["/".join(parts[start:])].append(row)
            for end in range(1, len(parts)):
                for start in range(end):
                    self._folders[_key("/".join(parts[start:end]))].append(row)

    def _find(self, known: dict[str, list[int]], path: str) -> list[int]:
        """A path may begin in folders that are not here."""
        parts = path.split("/")
        for start in range(len(parts)):
            if found := known.get("/".join(parts[start:])):
                return found
            if parts[start] in self._folders:
                break
        return []

    def files(self, cell: str) -> list[int]:
        """A table may have been written before its images were converted."""
        key = _key(cell)
        return self._find(self._files, key) or self._find(self._files, _EXTENSION.sub("", key))

    def in_folder(self, cell: str) -> list[int]:
        return self._find(self._folders, _key(cell))


@dataclasses.dataclass
class Sidecar:
    """A table, with `key` as the column that names the files, and the files that each row names."""

    name: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    key: int = 0
    files: list[list[int]] = dataclasses.field(default_factory=list)

    @property
    def titles(self) -> list[str]:
        return tables.titles_of(self.header, max(map(len, self.rows)))

    def column(self, index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for row in self.rows]


def _typed_rows(path: Path, head: bytes) -> list[list[str]]:
    """A Parquet or MATLAB table, with its header."""
    if parquet.matches(path, head):
        columns = {title: x.to_pylist() for title, x in parquet.plain_columns(path).items()}
    else:
        vectors = [entry for entry in containers.entries(path, head) if entry.is_vector]
        columns = {e.name.rpartition("/")[2]: e.load().ravel().tolist() for e in vectors}
    size = max(map(len, columns.values()), default=0)
    columns = {title: values for title, values in columns.items() if len(values) == size}
    return [
        [*columns],
        *([*map(cells.as_text, row)] for row in zip(*columns.values(), strict=True)),
    ]


def _respaced(rows: list[list[str]], index: Index) -> list[list[str]]:
    """Where spaces part the cells, one may also lie in a file's name or in a label."""
    rows = [[cell for cell in row if cell] for row in rows]
    named = [row for row in rows if index.files(row[0])]
    if len(named) < sum(bool(index.files(" ".join(row[:-1]))) for row in rows):
        return [[" ".join(row[:-1]), row[-1]] for row in rows]
    if len(set(map(len, named))) > 1:
        return [[row[0], " ".join(row[1:])] for row in rows]
    if named and len(header := rows[rows.index(named[0]) - 1]) == len(named[0]) - 1:
        header.insert(0, "file")  # As in CelebA's, which has no title for the files.
    return rows


def read(source: Source, path: Path, index: Index) -> Sidecar:
    head = source.heads[path]
    if parquet.matches(path, head) or containers.kind_of(head):
        rows = _typed_rows(path, head)
        return Sidecar(source.names[path], [], rows, list(range(len(rows))))
    is_spaced = tables.is_spaced(path)
    found = list(tables.read_rows(path, " " if is_spaced else None))
    found = [(line, row) for line, row in found if not (is_spaced and row[0].startswith("#"))]
    if found[2:] and len(found[0][1]) == 1 < len(found[1][1]):
        del found[0]  # A title, or a count of the rows.
    rows = [row for _, row in found]
    rows = _respaced(rows, index) if is_spaced else rows
    return Sidecar(source.names[path], [], rows, [line for line, _ in found])


def _form(cell: str) -> tuple[bool, bool]:
    return bool(_EXTENSION.search(cell)), any(map(str.isdigit, cell))


def _likeness_to_a_header(row: list[str]) -> tuple[int, int]:
    return len(set(row) - {""}), len(naming.called(row, naming.FILES + naming.LABELS))


def _with_header(table: Sidecar, first: int) -> Sidecar:
    """`first` is a row that names a file. Rows like it above may name files that are gone."""
    form = _form(table.column(table.key)[first])
    while first and any(form) and _form(table.column(table.key)[first - 1]) == form:
        first -= 1
    header = max(table.rows[:first], key=_likeness_to_a_header, default=[])
    is_header = 2 * len(header) > len(table.rows[first])
    rows, lines = table.rows[first:], table.lines[first:]
    return Sidecar(table.name, header if is_header else [], rows, lines, table.key)


def _candidates(table: Sidecar, find: Callable[[str], list[int]]) -> dict[int, tuple[int, int]]:
    """For each column that names files: how many, and the first row that does."""
    sample, found = Sidecar("", [], table.rows[:_PROBED_ROWS], []), {}
    for column in range(max(map(len, sample.rows), default=0)):
        own = sample.column(column)
        if hits := [row for row, cell in enumerate(own) if cell and find(cell)]:
            count, is_path = len({own[row] for row in hits}), _form(own[hits[0]])[0]
            if is_path or 2 * count >= len(own) - 1:
                found[column] = count, hits[0]
    return found


def _column_called(name: str, table: Sidecar) -> int | None:
    title = listing.title_for(name, table.titles) or listing.by_number(name, table.titles)
    return None if title is None else table.titles.index(title)


def keyed(table: Sidecar, index: Index, options: ReadOptions) -> Sidecar | None:
    """With its header and its key. None if it names neither files nor folders."""
    found = _candidates(table, index.files) or _candidates(table, index.in_folder)
    if not found:
        return None
    table.key = max(found, key=lambda column: found[column][0])
    table = _with_header(table, found[table.key][1])
    titles = table.titles
    if options.file_column and (named := _column_called(options.file_column, table)) in found:
        return dataclasses.replace(table, key=named)
    rivals = [c for c in found if found[c][0] + 1 >= 0.9 * found[table.key][0]]
    rivals = [c for c in rivals if _form(table.column(c)[-1])[0]] or rivals
    rivals = [c for c in rivals if naming.plain(titles[c]) not in naming.MASKS] or rivals
    rivals = [c for c in rivals if titles[c] not in options.label_column] or rivals
    rivals = [c for c in rivals if naming.plain(titles[c]) in naming.FILES] or rivals
    if len({repr([*map(index.files, table.column(c)[:_PROBED_ROWS])]) for c in rivals}) > 1:
        raise question(
            f"Several columns of {table.name} name files.",
            [Choice({"file_column": titles[c]}, f"such as {table.column(c)[0]}") for c in rivals],
        )
    return dataclasses.replace(table, key=rivals[0])


def _narrowed(table: Sidecar, row: list[str], index: Index, options: ReadOptions) -> list[int]:
    """Of several files with a row's name: that in a folder which the row or its table names."""
    cell, folder = row[table.key], table.name.rpartition("/")[0]
    for home in filter(None, (folder, *row)):
        if "/" in cell.strip("/") or len(found := index.files(f"{home}/{cell}")) != 1:
            continue
        return found
    found, names = index.files(cell), index.names
    split = next(filter(naming.is_only_a_split, row), table.name)
    for fits in (
        lambda name: name.startswith(f"{folder}/"),
        lambda name: naming.split_on(name.rpartition("/")[0]) == naming.split_on(split),
    ):
        found = [i for i in found if fits(names[i])] or found
    if len(found) == 1:
        return found
    globs = [
        glob_for(names[i].rpartition("/")[0]) + "/*" + Path(names[i]).suffix for i in found[:20]
    ]
    globs = [glob.replace("//", "/") for glob in globs]
    raise question(
        f"{table.name} names {cell}, which could be {len(found):,} files.",
        [
            Choice({"exclude": (*options.exclude, *globs[:k], *globs[k + 1 :])}, names[found[k]])
            for k in range(len(globs))
        ],
    )


def match(table: Sidecar, index: Index, options: ReadOptions) -> None:
    """Fills in `table.files`."""
    names = table.column(table.key)
    table.files = list(map(index.files, names))
    if not any(table.files):
        table.files = [index.in_folder(name) if name else [] for name in names]
        return
    for i, found in enumerate(table.files):
        if len(found) > 1:
            table.files[i] = _narrowed(table, table.rows[i], index, options)


def absent(table: Sidecar, index: Index) -> Iterator[tuple[int, str]]:
    """The rows that name a file which is not there. A row of units, or a total, names none."""
    names = table.column(table.key)
    forms = {_form(name) for name in names if index.files(name)}
    forms |= {(True, True), (True, False)} if forms else set()
    return ((i, x) for i, x in enumerate(names) if not table.files[i] and x and _form(x) in forms)


def require_key(name: str, joined: Sequence[Sidecar]) -> None:
    if not any(_column_called(name, table) == table.key for table in joined):
        raise errors.UserError(
            f"data.file_column: no table has a column {name!r} that names files. The columns are "
            f"{errors.listed(joined[0].titles, 20)}."
        )


def pairs(joined: Sequence[Sidecar], names: list[str], options: ReadOptions) -> dict[str, str]:
    """Each file, and the other that its row names: in `data.label_column`, or as its mask."""
    index, found = Index(names), dict[str, str]()
    for table in joined:
        titles = options.label_column or naming.called(table.titles, naming.MASKS)
        if titles and (column := _column_called(titles[0], table)) is not None:
            masks = dataclasses.replace(table, key=column)
            for each in (table, masks):
                match(each, index, options)
            both = zip(table.files, masks.files, strict=True)
            found |= {names[a[0]]: names[b[0]] for a, b in both if len(a) == len(b) == 1 and a != b}
    return found


def by_ids(table: Sidecar, joined: Sequence[Sidecar]) -> Sidecar | None:
    """For a table that names no files, but whose first column has the ids of one that does."""
    for other in joined if len(table.rows) > 2 else ():
        for column in range(len(other.titles)):
            files = dict(zip(other.column(column), other.files, strict=True))
            skipped = len(table.rows) - len(files)
            if len(files) < len(other.rows) or skipped not in (0, 1):
                continue
            if set(ids := table.column(0)[skipped:]) == files.keys():
                header, rows = table.rows[0] if skipped else [], table.rows[skipped:]
                found = [files[each] for each in ids]
                return Sidecar(table.name, header, rows, table.lines[skipped:], 0, found)
    return None


def _family(table: Sidecar) -> str:
    """The same for `variant_train.txt` and `variant_test.txt`, and for `a/a_boxes.txt` in any a."""
    folder, _, name = table.name.rpartition("/")
    words = (naming.other_words if naming.split_in(name) else naming.words)(name.rpartition(".")[0])
    return "_".join(word for word in words if word not in naming.words(folder)) or "list"


def _spread(table: Sidecar, column: int, rows: np.ndarray) -> list[str]:
    """The column's cell for each of these files. Several rows may give one file several."""
    found: dict[int, dict[str, None]] = collections.defaultdict(dict)
    for cell, files in zip(table.column(column), table.files, strict=True):
        for row in files:
            found[row][cell] = None
    return [cells.JOINT.join(found[row]) for row in rows.tolist()]


def columns(joined: Sequence[Sidecar], found: Listing, count: int) -> dict[str, np.ndarray]:
    """Those of one title are one column, unless their tables disagree."""
    merged = {TABLE: np.full(count, "", object)}
    families = {_family(table) for table in joined if not table.header and table.titles[1:]}
    for table in sorted(joined, key=lambda table: -len(table.rows)):
        prefix = f"{_family(table)}:" if not table.header and len(families) > 1 else ""
        rows, titles = np.unique([i for files in table.files for i in files]).astype(int), []
        merged[TABLE][rows] += f"{table.name}\n"
        for column, title in enumerate(prefix + title for title in table.titles):
            own = _spread(table, column, rows)
            known = merged.get(title, np.full(count, None))[rows]
            if any(x not in (None, y) for x, y in zip(known, own, strict=True)):
                title = f"{table.name}:{title}"
            merged.setdefault(title, np.full(count, None))[rows] = own
            titles.append(title)
        found.keys |= {TABLE, titles[table.key]}
        if titles[1:]:
            found.defined.setdefault("positions", titles)
    return merged
