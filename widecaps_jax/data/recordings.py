"""Signals of any length. They are never resampled unasked: a network sees windows of them."""

import fnmatch
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import cells, naming, tables
from widecaps_jax.data.batches import Batch, TrainingBatches
from widecaps_jax.data.options import Choice, question
from widecaps_jax.data.scale import Pixels

TABLES = (".csv", ".tsv", ".txt")
LONGEST_WHOLE, LONGEST_WINDOW = 2**15, 2**12
_CLOCKS = ("time", "t", "timestamp", "times", "timems", "seconds", *naming.INDEXES)
_MOST_REPEATS, _OVERLAP = 256, 0.25


def padded(signals: Sequence[np.ndarray]) -> np.ndarray:
    """As one array, in which NaN follows the shorter ones."""
    shape = (len(signals), max(map(len, signals)), *max((x.shape[1:] for x in signals), key=len))
    found = np.full(shape, np.nan, np.float32)
    for row, signal in zip(found, signals, strict=True):
        row[: len(signal)] = signal.reshape(-1, *shape[2:])
    return found


def trimmed(signal: np.ndarray) -> np.ndarray:
    """`[length, channels]`, without the NaN that pads either end."""
    if signal.dtype.kind != "f":
        return signal
    known = np.flatnonzero(~np.isnan(signal).all(-1))
    return signal[known[0] : known[-1] + 1] if len(known) else signal[:0]


def read_wav(file: IO[bytes]) -> np.ndarray:
    """In −1..1, whatever the file's type of number."""
    from scipy.io import wavfile

    with warnings.catch_warnings(action="ignore"):
        rate, values = wavfile.read(file)
    if values.dtype.kind != "f":
        half = 2.0 ** (8 * values.dtype.itemsize - 1)
        values = values / half - (values.dtype.kind == "u")
    signal = values.astype(np.float32).reshape(len(values), -1).view(Pixels)
    signal.rate = rate
    return signal


def _channels(path: str, columns: dict[str, np.ndarray], specs: Sequence[str]) -> list[str]:
    titles = list(columns)
    if specs:
        found = [title for spec in specs for title in fnmatch.filter(titles, spec)]
        if not found:
            raise errors.UserError(f"data.input_columns: {path} has only {errors.listed(titles)}.")
        return found
    titles = [title for title in titles if naming.plain(title) not in _CLOCKS]
    if titles[1:] and len(columns[titles[0]]) > 8 and (np.diff(columns[titles[0]]) > 0).all():
        raise question(
            f"The column {titles[0]!r} of {path} only rises, as a clock does.",
            [
                Choice({"input_columns": tuple(titles[1:])}, "the channels without it"),
                Choice({"input_columns": tuple(titles)}, "all columns as channels"),
            ],
        )
    return titles


def read_table(path: str, specs: Sequence[str]) -> np.ndarray:
    """A row for each moment, and a column for each channel."""
    rows = [row for _, row in tables.read_rows(Path(path))]
    texts = set(itertools.chain.from_iterable(rows))
    values = {x: math.nan if cells.is_missing(x) else cells.number(x) for x in texts}
    first = next(
        (i for i, row in enumerate(rows) if any(values[x] is not None for x in row if x)), None
    )
    if first is None:
        raise ValueError("it holds no numbers")
    header, rows = max(rows[:first], key=lambda row: len(set(row)), default=[]), rows[first:]
    titles = tables.titles_of(header, max(map(len, rows)))
    values[""] = math.nan
    columns = {
        title: np.array([values[x] for x in column], float)
        for title, column in zip(titles, itertools.zip_longest(*rows, fillvalue=""), strict=False)
        if any(column) and values[column[0]] is not None
    }
    if len(rows) == 1:  # One channel, written along a line.
        return np.concatenate(list(columns.values()))[:, None].astype(np.float32)
    return np.stack([columns[x] for x in _channels(path, columns, specs)], 1).astype(np.float32)


def common_rate(
    signals: Iterable[np.ndarray], names: Iterable[str], known: int | None
) -> int | None:
    """The one rate that these were sampled at, if their files say."""
    for signal, name in zip(signals, names, strict=True):
        if (rate := getattr(signal, "rate", None)) and rate != (known := known or rate):
            raise errors.UserError(
                f"{name} is sampled at {rate:,} Hz, and the other recordings at {known:,} Hz. "
                "Resample it."
            )
    return known


def values_of(signal: Any) -> np.ndarray:
    return getattr(signal, "scaled", signal)


def lengths(signals: Any) -> np.ndarray:
    if signals.dtype == object:
        return np.array([len(values_of(signal)) for signal in signals[:]])
    return np.full(len(signals), signals.shape[1])


def window_for(signals: Any, asked: int | None) -> dict[str, int]:
    """The `window`, and how many of each signal an epoch has. Nothing if all are seen whole.

    Unasked, it is the shortest signal, but at least half the typical one.
    """
    sizes = lengths(signals)
    if not asked and signals.dtype != object and sizes[0] <= LONGEST_WHOLE:
        return {}
    size = asked or int(min(max(sizes.min(), np.median(sizes) // 2), LONGEST_WINDOW))
    return {"window": size, "repeats": int(np.clip(sizes.mean() // size, 1, _MOST_REPEATS))}


def cut(signal: Any, start: int, size: int) -> np.ndarray:
    """A shorter signal goes on with its last value."""
    window = np.asarray(values_of(signal)[start : start + size])
    return np.pad(window, [(0, size - len(window)), (0, 0)], "edge")


class WindowBatches(TrainingBatches):
    """Each example is a window at a random place in its signal."""

    are_rows = False

    def __init__(self, *arguments: Any, window: int, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._window, self._spare = window, (lengths(self._split.images) - window).clip(0)

    def at(self, step: int) -> Batch:
        batch = self.numbered_at(step)
        starts = batch.seeds % (self._spare[batch.images] + 1)
        signals = (self._split.images[row] for row in batch.images.tolist())
        windows = map(cut, signals, starts.tolist(), itertools.repeat(self._window))
        return batch._replace(images=np.stack(list(windows)))


class Windows:
    """Stands for an array of the windows that cover these signals, and cuts each when asked."""

    def __init__(self, signals: Any, size: int, mirror: bool = False) -> None:
        self.whole, self._size, self._step = signals, size, -1 if mirror else 1
        spare = (lengths(signals) - size).clip(0)
        self.counts = np.ceil(spare / ((1 - _OVERLAP) * size)).astype(int) + 1
        self.owners = np.arange(len(spare)).repeat(self.counts)
        each = map(np.linspace, itertools.repeat(0), spare, self.counts)
        self._starts = np.concatenate([[], *each]).round().astype(int)

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        cuts = (cut(self.whole[self.owners[i]], self._starts[i], self._size) for i in rows)
        return np.stack(list(cuts))[:, :: self._step]


def need_windows(examples: Any, shape: tuple[int, ...]) -> bool:
    """Whether these are signals that a network of this input shape cannot take whole."""
    are_signals = len(shape) == 2 and hasattr(examples, "dtype")
    return are_signals and len(examples) > 0 and examples.shape[1:] != shape


def by_windows(
    forward: Callable[..., Iterator[np.ndarray]],
    shape: tuple[int, ...],
    mean: Callable[[np.ndarray], np.ndarray],
) -> Callable[..., Iterator[np.ndarray]]:
    """`forward`, for signals of any length too. `mean` joins the logits of one's windows."""

    def whole(examples: Any, labels: Any = None, mirror: bool = False) -> Iterator[np.ndarray]:
        if not need_windows(examples, shape):
            yield from forward(examples, labels, mirror)
            return
        windows = Windows(examples, shape[0], mirror)
        logits = forward(windows, None if labels is None else labels[windows.owners])
        each = np.split(np.concatenate(list(logits)), np.cumsum(windows.counts)[:-1])
        yield np.stack(list(map(mean, each)))

    return whole
