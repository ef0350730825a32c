"""A model's answers on labelled examples, and the pieces in which they are shown."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import text

Scores = dict[str, Any]  # What `eval --json` prints.
Table = list[list[str]]  # A header, and then the rows.


@dataclasses.dataclass(frozen=True)
class Answers:
    """`columns` have a row for each example: `names`, perhaps `groups`, and the target's own.

    `shown_rows` are the few examples that a report shows, as `shown_images`. Unless `calibrated`,
    what looks like a probability is only a score.
    """

    columns: Mapping[str, np.ndarray]
    shown_rows: np.ndarray
    shown_images: np.ndarray
    calibrated: bool = True

    def __len__(self) -> int:
        return len(self.columns["names"])

    def __getitem__(self, column: str) -> np.ndarray:
        return self.columns[column]

    @property
    def groups(self) -> np.ndarray | None:
        return self.columns.get("groups")

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> "Answers":
        shared = [name for name in parts[0].columns if all(name in p.columns for p in parts)]
        starts = np.cumsum([0, *map(len, parts)])
        return cls(
            {name: np.concatenate([part[name] for part in parts]) for name in shared},
            np.concatenate([p.shown_rows + start for p, start in zip(parts, starts, strict=False)]),
            np.concatenate([part.shown_images for part in parts]),
            all(part.calibrated for part in parts),
        )


class Metric(NamedTuple):
    """`form` is for `format`, and `sign` is −1 where less is better."""

    title: str
    form: str = ".3f"
    sign: int = 1

    def shown(self, value: float | None) -> str:
        return "–" if value is None else format(value, self.form)

    def between(self, ends: Sequence[float] | None) -> str:
        return " to ".join(map(self.shown, ends)) if ends else "–"

    def with_interval(self, value: float | None, ends: Sequence[float] | None) -> str:
        return self.shown(value) + (f" ({self.between(ends)})" if ends else "")


class Tile(NamedTuple):
    """An example's picture, what is said beneath it, and its name."""

    image: np.ndarray
    lines: Sequence[str]
    name: str


class Shaded(str):
    """A table's cell with a background: blue up to 1, or red down to −1."""

    shade: float = 0


def plain(number: Any) -> float | None:
    """For JSON, which has no NaN."""
    return np.asarray(number).item() if np.isfinite(number) else None


def as_csv(columns: Mapping[str, Iterable[Any]]) -> bytes:
    """Numbers have all their digits, so that any metric can be computed again."""
    rows = [list(columns), *zip(*(np.asarray(x).tolist() for x in columns.values()), strict=True)]
    lines = (text.csv_line(text.printable(str(cell)) for cell in row) for row in rows)
    return "".join(f"{line}\n" for line in lines).encode()
