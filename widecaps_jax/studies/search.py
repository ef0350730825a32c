"""The same search for every row's learning rate, on validation images, until it is bracketed."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from widecaps_jax import errors
from widecaps_jax.config import values
from widecaps_jax.studies import results
from widecaps_jax.studies.grid import Cell, digest

RATE = "rate"
FOLDER = "search"
_LEAST, _MOST = 1e-6, 10.0
Scores = dict[float, float]


def _beside(rate: float, direction: int) -> float:
    """The next of ..., 0.01, 0.03, 0.1, 0.3, ..."""
    exponent, half = divmod(round(2 * math.log10(rate)) + direction, 2)
    return float(f"{3 if half else 1}e{exponent}")


def _row_keys(cell: Cell) -> dict[str, str]:
    return {key: value for key, value in cell.keys.items() if key != "seed"}


def best_of(scores: Scores) -> float:
    """Of rates that tie, the one nearest to the middle."""
    middle = sum(map(math.log, scores)) / len(scores)
    return max(sorted(scores), key=lambda rate: (scores[rate], -abs(math.log(rate) - middle)))


@dataclasses.dataclass(frozen=True)
class Search:
    """What a sweep file's `SEARCH` holds.

    Attributes:
        keys: All are set to the rate.
        rates: Those to begin with. While the best is at an edge, the next one past it is added.
        changes: To the config, for the search alone; fewer epochs, say.
        by: The column to make largest.
    """

    keys: tuple[str, ...] = ("optimizer.learning_rate", "optimizer.adam_learning_rate")
    rates: tuple[float, ...] = (0.01, 0.03, 0.1)
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    by: str = "validation_accuracy"

    def __post_init__(self) -> None:
        if not self.by.startswith("validation_") or self.by.endswith("loss"):
            raise errors.UserError(f"A search goes by a validation score, not by {self.by!r}.")
        if not self.rates or min(self.rates) <= 0:
            raise errors.UserError(f"A search needs rates above 0, not {self.rates}.")

    @classmethod
    def of(cls, fields: Mapping[str, Any] | None) -> "Search | None":
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := sorted(set(fields or ()) - set(known)):
            raise errors.unknown_name("entry of SEARCH:", unknown[0], known)
        return None if fields is None else cls(**fields)

    def at(self, cell: Cell, rate: float) -> Cell:
        return cell.changed(dict.fromkeys(self.keys, rate))

    def trial(self, cell: Cell, rate: float) -> Cell:
        """The same for all of a row's seeds. It never sees a test image."""
        changes = {
            "seed": 0,
            "data.validation_fraction": cell.config.data.validation_fraction or 0.1,
            **self.changes,
            "train.evaluate_test": False,
            "train.flip_average": False,
        }
        config = values.updated(self.at(cell, rate).config, changes)
        shared = f"s{digest((cell.shared_digest, sorted(self.changes.items())))}"
        return Cell(_row_keys(cell) | {RATE: str(rate)}, config, shared, cell.varied_inputs)

    def next_rate(self, scores: Scores) -> float | None:
        """None once the best rate has a worse or equal one on each side."""
        if untried := [rate for rate in self.rates if rate not in scores]:
            return untried[0]
        best = best_of(scores)
        if best == min(scores) or scores[best] == -math.inf:
            rate = _beside(min(scores), -1)
        elif best == max(scores):
            rate = _beside(best, 1)
        else:
            return None
        return rate if _LEAST <= rate <= _MOST else None

    def _stored_score(self, trial: Cell, folder: Path) -> float | None:
        for row in results.read_rows(folder / "results.csv"):
            if row["run"] != trial.name:
                continue
            if not trial.made(row):
                raise errors.UserError(
                    f"{folder / 'results.csv'} has the run {trial.name} from another config. "
                    "Undo the change, or choose another --workdir."
                )
            if row["status"] == results.DONE and not row.get(self.by):
                raise errors.UserError(f"The search's runs report no {self.by}.")
            if row["status"] == results.DONE:
                return results.number(row, self.by)
            if row["error"].startswith(errors.DivergedError.__name__):
                return -math.inf
        return None

    def has_failed(self, trial: Cell, folder: Path) -> bool:
        """For another reason than too high a rate."""
        rows = (
            row for row in results.read_rows(folder / "results.csv") if row["run"] == trial.name
        )
        return any(rows) and self._stored_score(trial, folder) is None

    def settled(self, cells: list[Cell], workdir: Path) -> list[Cell]:
        """Those whose search has ended, with their rates."""
        rows = [digest(_row_keys(cell)) for cell in cells]
        one_of_each = dict(zip(rows, cells, strict=True))
        rates = {row: self.rate_for(cell, workdir) for row, cell in one_of_each.items()}
        return [
            self.at(cell, rate)
            for row, cell in zip(rows, cells, strict=True)
            if (rate := rates[row]) is not None
        ]

    def rate_for(
        self, cell: Cell, workdir: Path, train: Callable[[list[Cell], Path], object] | None = None
    ) -> float | None:
        """From stored trials, and new ones if it may `train`. None if one is still missing."""
        scores: Scores = {}
        while (rate := self.next_rate(scores)) is not None:
            trial, folder = self.trial(cell, rate), workdir / FOLDER
            if train and self._stored_score(trial, folder) is None:
                train([trial], folder)
            if (score := self._stored_score(trial, folder)) is None:
                return None
            scores[rate] = score
        return best_of(scores)
