"""What every reader gives: a table with a row for each example, whose columns have no roles yet."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import cells, decode, naming

# An Arrow array, a NumPy array whose first axis is the rows, or `Encoded`.
Column = Any
TABLE = "its tables"  # The title of the column that has those which list a file, a line each.


class Encoded(NamedTuple):
    """Examples that are still to be decoded. `signature` changes when they do."""

    size: int
    items: Callable[[], Iterable[decode.Item]]
    signature: str

    @classmethod
    def of(cls, items: Sequence[decode.Item], signature: str) -> "Encoded":
        return cls(len(items), functools.partial(iter, items), signature)


def length(column: Column) -> int:
    return column.size if isinstance(column, Encoded) else len(column)


def items_of(columns: Iterable[np.ndarray | Encoded]) -> Iterator[decode.Item]:
    """The examples of all, end to end."""
    return itertools.chain.from_iterable(
        x.items() if isinstance(x, Encoded) else x for x in columns
    )


def taken(column: np.ndarray | Encoded, rows: np.ndarray) -> np.ndarray | Encoded:
    """These rows, which are in order. Those that stand together in an array are not copied."""
    if len(rows) == length(column):
        return column
    if not isinstance(column, Encoded):
        return column[slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows]
    wanted = np.isin(np.arange(column.size), rows)
    signature = f"{column.signature} {np.packbits(wanted).tobytes().hex()}"
    return Encoded(len(rows), lambda: itertools.compress(column.items(), wanted), signature)


@dataclasses.dataclass
class Part:
    """The rows that come from one file, or those that are a file each.

    Attributes:
        origin: For messages.
        place: Its path from the data's folder, in which a split or a class may be named.
        columns: By title. Those of a table with no header are numbered from 1.
        lines: Of a text file, each row's.
        files: Where each row is a file: their paths from the data's folder.
    """

    origin: str
    place: str
    columns: dict[str, Column]
    lines: Sequence[int] | None = None
    files: Sequence[str] | None = None

    def __post_init__(self) -> None:
        sizes = {title: length(column) for title, column in self.columns.items()}
        if len(set(sizes.values())) > 1:
            said = " but ".join(f"{size:,} {title}" for title, size in sizes.items())
            raise errors.UserError(f"{self.origin} has {said}.")

    def __len__(self) -> int:
        return length(next(iter(self.columns.values())))


@dataclasses.dataclass
class Listing:
    """The rows of all parts, end to end.

    Attributes:
        format: Its name, for people.
        defined: What the format itself says: its `input`, `target`, `axes` and so on.
        class_names: For each column that holds indices of classes, their names.
        is_benchmark: Whether the format is that of a published benchmark.
        keys: Columns by which tables were joined to files, and that say no more.
        used: The files that are read, or that a note accounts for.
    """

    format: str
    parts: list[Part] = dataclasses.field(default_factory=list)
    defined: dict[str, Any] = dataclasses.field(default_factory=dict)
    class_names: dict[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    is_benchmark: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)
    keys: set[str] = dataclasses.field(default_factory=set)
    used: set[str] = dataclasses.field(default_factory=set)
    origin: str = ""
    _texts: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)

    def ignore(self, what: str, names: Collection[Any]) -> None:
        if len(names):
            self.notes.append(f"Ignored {what} ({len(names):,}): {errors.listed(names)}.")
            self.used.update(map(str, names))

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @functools.cached_property
    def titles(self) -> list[str]:
        return list(dict.fromkeys(title for part in self.parts for title in part.columns))

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.parts)])

    @functools.cached_property
    def files(self) -> np.ndarray | None:
        if any(part.files is None for part in self.parts):
            return None
        return np.array([name for part in self.parts for name in part.files or ()], object)

    @functools.cached_property
    def places(self) -> np.ndarray:
        """For each row, the path of its own file or of the file that holds it."""
        each = (part.files or [part.place] * len(part) for part in self.parts)
        return np.array(list(itertools.chain.from_iterable(each)), object)

    def first(self, title: str) -> Column:
        return next(part.columns[title] for part in self.parts if title in part.columns)

    def texts(self, title: str) -> np.ndarray:
        """A column's cells. None is no cell at all, as for a file that a table does not list."""
        if title not in self._texts:
            each = (_texts(part.columns.get(title), len(part)) for part in self.parts)
            self._texts[title] = np.fromiter(itertools.chain.from_iterable(each), object, len(self))
        return self._texts[title]

    def where(self, row: int) -> str:
        index = int(np.searchsorted(self.starts, row, "right")) - 1
        part, row = self.parts[index], row - self.starts[index]
        if part.files:
            return part.files[row]
        return f"{part.origin} line {part.lines[row]}" if part.lines else f"{part.origin} row {row}"

    def find(self, name: str, key: str) -> str:
        titles = self.defined.get("positions") or self.titles
        if title := title_for(name, self.titles) or by_number(name, titles):
            return title
        raise errors.UserError(
            f"data.{key}: {self.origin} has no column {name!r}. Its columns are "
            f"{errors.listed(self.titles, 20)}."
        )


def title_for(name: str, titles: Collection[str]) -> str | None:
    """The column that the user means, whatever the case and the punctuation."""
    if name in titles:
        return name
    alike = [title for title in titles if naming.plain(title) == naming.plain(name) != ""]
    return alike[0] if len(alike) == 1 else None


def by_number(name: str, titles: Sequence[str]) -> str | None:
    return titles[int(name) - 1] if name.isdecimal() and 1 <= int(name) <= len(titles) else None


def _texts(column: Column, count: int) -> Iterable[str | None]:
    if column is None or isinstance(column, Encoded):
        return [None] * count
    if not isinstance(column, np.ndarray):
        return map(cells.as_text, column.to_pylist())
    if column.dtype == object:
        return column
    flat = column.reshape(count, -1) if count else column
    return map(cells.as_text, (flat[:, 0] if flat.shape[1:] == (1,) else flat).tolist())
