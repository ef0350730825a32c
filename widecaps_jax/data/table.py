"""`examples.parquet`: a row for each example that a run read, or that its first weights came from.

Resuming, evaluation and fine-tuning all go by this table, and not by how the splits were drawn.
"""

import dataclasses
import enum
import hashlib
import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widecaps_jax import errors, files, text
from widecaps_jax.data import hashes
from widecaps_jax.data.dataset import Dataset, Split

FILE = "examples.parquet"
FORMAT_VERSION = 1
UNUSED = "unused"
_KEY = b"widecaps_jax"
_TEXTS = ("name", "split", "given_split", "target", "group", "run")
_HASHES = {"stored_hash": hashes.STORED, "decoded_hash": hashes.DECODED}


class Use(enum.IntEnum):
    """What a model has had of an example. From `validation` on, its label has shaped it."""

    none = 0
    test = 1
    pretrained = 2  # Without its label.
    validation = 3
    train = 4


def labels_as_text(labels: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Of any target. Equal labels have equal texts."""
    names = np.array([*class_names] or [""], object)
    if labels.dtype == object:
        found = hashes.of_bytes(map(np.ascontiguousarray, labels))
        return np.array([f"mask {x:016x}" for x in found.tolist()], object)
    if labels.dtype.kind == "f":
        return np.array([" ".join(map(repr, row)) for row in labels.tolist()], object)
    if labels.ndim == 1:
        return names[labels]
    return np.array(["|".join(names[row]) for row in labels.astype(bool)], object)


@dataclasses.dataclass(frozen=True)
class Table:
    """Each column but `hashes` holds text, which is empty where there is nothing to say.

    Attributes:
        name: The example's file, or its place in the data.
        split: `train`, `validation`, `test` or `unused`; or inherited, `pretrained`. A split's
            rows are in the run's order.
        given_split: The split that the data itself gave it.
        target: Its label, as text.
        group: Its patient, say.
        run: In a row that was inherited through fine-tuning, that run's fingerprint.
        hashes: `[rows, 2]`, as `data.hashes` describes them.
        origins: How each split was made, in words.
    """

    name: np.ndarray
    split: np.ndarray
    given_split: np.ndarray
    target: np.ndarray
    group: np.ndarray
    run: np.ndarray
    hashes: np.ndarray
    origins: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def empty(cls) -> "Table":
        return cls(**dict.fromkeys(_TEXTS, np.empty(0, object)), hashes=np.empty((0, 2), "<u8"))  # type: ignore[arg-type]

    @classmethod
    def listing(cls, dataset: Dataset) -> "Table":
        """The data as it was read, with no example in use yet. It needs names and hashes."""
        whole, sizes = dataset.pooled(), [len(split) for split in dataset.splits.values()]
        given = np.array([name * dataset.is_given(name) for name in dataset.splits], object)
        blank = np.full(len(whole), "", object)
        return cls(
            name=whole.names.astype(object),
            split=np.full(len(whole), UNUSED, object),
            given_split=given.repeat(sizes),
            target=labels_as_text(whole.labels, dataset.class_names),
            group=blank if whole.groups is None else whole.groups,
            run=blank,
            hashes=whole.content_hashes(),
        )

    def __len__(self) -> int:
        return len(self.name)

    def __add__(self, other: "Table") -> "Table":
        names = (*_TEXTS, "hashes")
        joined: Any = {n: np.concatenate([getattr(self, n), getattr(other, n)]) for n in names}
        return dataclasses.replace(self, **joined)

    def take(self, rows: Any) -> "Table":
        return dataclasses.replace(self, **{n: getattr(self, n)[rows] for n in (*_TEXTS, "hashes")})

    def with_all(self, column: str, value: str) -> "Table":
        cells: Any = {column: np.full(len(self), value, object)}
        return dataclasses.replace(self, **cells)

    @property
    def own(self) -> "Table":
        return self.take(self.run == "")

    @property
    def inherited(self) -> "Table":
        return self.take(self.run != "")

    def bequeathed(self, fingerprint: str, had_labels: bool = True) -> "Table":
        """The rows that pass to a run which starts from this one's weights."""
        own = self.own.take(self.own.split != UNUSED).with_all("run", fingerprint)
        if not had_labels:
            own = dataclasses.replace(
                own, split=np.where(own.split == "test", own.split, Use.pretrained.name)
            )
        return self.inherited + own

    def divided_as(self, dataset: Dataset) -> "Table":
        """A listing's rows, in the splits and the order that `dataset` has them in."""
        left, table = {name: row for row, name in enumerate(self.name)}, Table.empty()
        for name, split in dataset.splits.items():
            rows = [left.pop(example) for example in split.names]
            table += self.take(rows).with_all("split", name)
        table += self.take(list(left.values()))
        return dataclasses.replace(table, origins=dataset.origins)

    def _sorted(self) -> list[tuple[Any, ...]]:
        content = self.hashes[:, hashes.DECODED].tolist()
        columns = (content, self.given_split, self.target, self.group, self.name, range(len(self)))
        return sorted(zip(*columns, strict=True))

    def renamed_as(self, listing: "Table") -> "Table | None":
        """The run's own rows under the names that they now have. None if that is other data."""
        own = self.own
        then, now = own._sorted(), listing._sorted()
        if [row[:-2] for row in then] != [row[:-2] for row in now]:
            return None
        names = np.empty(len(own), object)
        names[[row[-1] for row in then]] = [row[-2] for row in now]
        return dataclasses.replace(own, name=names)

    def content_digest(self) -> str:
        """Of the examples' content alone, in any order."""
        return hashlib.sha256(np.sort(self.hashes[:, hashes.STORED]).tobytes()).hexdigest()

    def group_digest(self) -> str:
        """Of which example is in which group. Empty if there are no groups."""
        if not any(self.group):
            return ""
        pairs = sorted(zip(self.hashes[:, hashes.DECODED].tolist(), self.group, strict=True))
        return hashlib.sha256(ascii(pairs).encode()).hexdigest()

    def overlaps(self) -> dict[tuple[str, str], int]:
        """For any two of the data's own splits, how many of the second's examples the first has."""
        own = self.own
        given = {
            name: own.hashes[own.given_split == name] for name in ("train", "validation", "test")
        }
        pairs = itertools.combinations(given, 2)
        return {(a, b): n for a, b in pairs if (n := int(hashes.shared(given[b], given[a]).sum()))}

    def conflicts(self) -> list[list[str]]:
        """The names of identical examples, wherever their labels differ."""
        own = self.own
        _, which, times = np.unique(
            own.hashes[:, hashes.DECODED], return_inverse=True, return_counts=True
        )
        alike: dict[int, list[int]] = {}
        for row in np.flatnonzero(times[which] > 1).tolist():
            alike.setdefault(which[row], []).append(row)
        return [
            own.name[rows].tolist() for rows in alike.values() if len(set(own.target[rows])) > 1
        ]

    def doubts(self) -> tuple[dict[str, int], list[str]]:
        """Both, counted for the result and said as warnings."""
        overlaps, conflicts = self.overlaps(), self.conflicts()
        said = [
            f"{n:,} {b} examples are identical to {a} examples." for (a, b), n in overlaps.items()
        ]
        counts = {"overlapping_examples": sum(overlaps.values())}
        counts["conflicting_examples"] = count = sum(map(len, conflicts))
        if conflicts:
            pairs = errors.listed((" and ".join(names[:2]) for names in conflicts), 3, "; ")
            said.append(f"{count:,} examples are identical to one with another label: {pairs}.")
        return counts, list(map(text.one_line, said))

    def uses(self, examples: Split) -> np.ndarray:
        """For each of these, the greatest `Use` that was made of its content or of its group."""
        found, content = np.zeros(len(examples), int), examples.content_hashes()
        for use in list(Use)[1:]:
            rows = self.split == use.name
            found[hashes.shared(content, self.hashes[rows])] = use
            if examples.groups is not None:
                groups = set(self.group[rows])
                found[[group in groups for group in examples.groups]] = use
        return found


def write(workdir: Path, table: Table) -> None:
    import pyarrow  # Predicting never needs it.
    import pyarrow.parquet

    columns: Any = {name: list(map(text.printable, getattr(table, name))) for name in _TEXTS}
    columns |= {name: table.hashes[:, i] for name, i in _HASHES.items()}
    described = json.dumps({"format_version": FORMAT_VERSION, "origins": dict(table.origins)})
    with files.atomic_path(workdir / FILE) as scratch, scratch.open("wb") as file:
        content = pyarrow.table(columns, metadata={_KEY: described})
        pyarrow.parquet.write_table(content, file, compression="zstd", write_page_checksum=True)


def read(workdir: Path) -> Table | None:
    """None if the folder holds none."""
    import pyarrow.parquet

    if not (path := workdir / FILE).exists():
        return None
    try:
        content = pyarrow.BufferReader(path.read_bytes())
        stored = pyarrow.parquet.ParquetFile(content, page_checksum_verification=True).read()
        described = json.loads(stored.schema.metadata[_KEY])
        if described["format_version"] != FORMAT_VERSION:
            raise errors.UserError(f"{path} is of a later format. Upgrade widecaps_jax.")
        return Table(
            **{name: stored[name].to_numpy() for name in _TEXTS},
            hashes=np.stack([stored[name].to_numpy() for name in _HASHES], 1),
            origins=described["origins"],
        )
    except errors.UserError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise errors.UserError(
            f"{path} is damaged ({error}). Restore it from a copy, or delete it: the run then "
            "knows its data only as a whole, as a weights file does."
        ) from error
