"""What reports are made of."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import text
from widecaps_jax.tasks.answers import Metric, Scores

Table = list[list[str]]  # A header, and then the rows.


class Tile(NamedTuple):
    """An example's picture, what is said beneath it, and its name."""

    image: np.ndarray
    lines: Sequence[str]
    name: str


class Shaded(str):
    """A table's cell with a background: blue up to 1, or red down to −1."""

    shade: float = 0


def as_csv(columns: Mapping[str, Iterable[Any]]) -> bytes:
    """Numbers have all their digits, so that any metric can be computed again."""
    rows = [list(columns), *zip(*(np.asarray(x).tolist() for x in columns.values()), strict=True)]
    lines = (text.csv_line(text.printable(str(cell)) for cell in row) for row in rows)
    return "".join(f"{line}\n" for line in lines).encode()


def metric_table(
    title: str, entries: list[Scores], metrics: Mapping[str, Metric], intervals: bool
) -> Table:
    def cell(entry: Scores, name: str) -> str:
        ends = entry["intervals"].get(name) if intervals else None
        return metrics[name].with_interval(entry[name], ends)

    rows = [[entry["name"], *(cell(entry, name) for name in metrics)] for entry in entries]
    return [[title, *(metric.title for metric in metrics.values())], *rows]
