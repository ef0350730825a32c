"""A model's answers on labelled examples, and the metrics of them."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Scores = dict[str, Any]  # What `eval --json` prints.


@dataclasses.dataclass(frozen=True)
class Answers:
    """`columns` have a row for each example: `names`, perhaps `groups`, and the target's own.

    A report adds the few examples that it shows: `shown_rows`, as `shown_images`. Unless
    `calibrated`, what looks like a probability is only a score.
    """

    columns: Mapping[str, np.ndarray]
    calibrated: bool = True
    shown_rows: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    shown_images: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint8))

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
            all(part.calibrated for part in parts),
            np.concatenate([p.shown_rows + start for p, start in zip(parts, starts, strict=False)]),
            np.concatenate([part.shown_images for part in parts]),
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


def result_entries(
    scores: Scores, names: Iterable[str], prefix: str, suffix: str = ""
) -> dict[str, Any]:
    """Those of these metrics that exist, and their intervals' ends, as `result.json` names them."""
    result = {}
    for name in (name for name in names if scores.get(name) is not None):
        result[key := f"{prefix}_{name}{suffix}"] = scores[name]
        if ends := scores["intervals"].get(name):
            result |= {f"{key}_low": ends[0], f"{key}_high": ends[1]}
    return result


def plain(number: Any) -> float | None:
    """For JSON, which has no NaN."""
    return np.asarray(number).item() if np.isfinite(number) else None
