"""The examples in files that are given to a trained model: any that training would read."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors, files
from widecaps_jax.data import decode, image_files, inputs, readers, recordings, roles
from widecaps_jax.data.dataset import Scan, ragged
from widecaps_jax.data.inputs import Intake
from widecaps_jax.data.listing import items_of
from widecaps_jax.data.options import NONE, ReadOptions
from widecaps_jax.data.readers import containers, pairs
from widecaps_jax.data.source import Source

_CHUNK = 256


class Example(NamedTuple):
    """`name` is for people, and `stem` for a file that is written about it."""

    name: str
    stem: str
    item: decode.Item


def _is_one_array(path: str, head: bytes, intake: Intake) -> bool:
    """Whether a file of arrays holds just one example, with no axis that counts them."""
    entries, usual = containers.entries(Path(path), head), intake.shapes[0]
    if len(entries) != 1:
        return False
    shape = entries[0].shape
    if shape[1:] == usual[:-1] or (shape[1:] == (np.prod(usual),) and shape != usual):
        return False
    has_channels = len(shape) == len(usual) and usual[-1] in (shape[0], shape[-1])
    return len(shape) < len(usual) or has_channels


def _recording(path: str, intake: Intake, options: ReadOptions) -> decode.Item | None:
    """A text file with a column for each of the model's channels."""
    length, channels = intake.shapes[0][0], intake.shapes[0][-1]
    with open(path, "rb") as file:
        is_narrow = len(file.readline(2**16).translate(None, b"0123456789.eE+-")) < 40 * channels
    try:
        values = recordings.read_table(path, options.input_columns) if is_narrow else None
    except ValueError:
        return None
    fits = values is not None and values.shape[1] == channels != length
    return decode.Deferred(path, values.copy) if fits and values is not None else None


def _listed(path: str, stem: str, options: ReadOptions) -> Iterator[Example]:
    """By the keys that read the model's own data, where they apply."""
    whole: Any = {"target": NONE, "pool_splits": True, "split_column": "", "group_by": ""}
    options = dataclasses.replace(options, **whole)
    plain = ReadOptions(**whole, rank=options.rank, size=options.size)
    try:
        found = roles.assign(readers.read(path, options), options)
    except errors.UserError as error:
        if error.options:
            raise
        found = roles.assign(readers.read(path, plain), plain)
    listing = found.listing
    rows = itertools.chain.from_iterable(map(range, map(len, listing.parts)))
    for place, row, item in zip(listing.places, rows, items_of(found.inputs), strict=True):
        name = path if place == Path(path).name else f"{path}/{place}"
        own = stem if name == path else image_files.stem(place)
        name, own = (name, own) if listing.files is not None else (f"{name}[{row}]", f"{own}_{row}")
        yield Example(
            name, own, decode.Deferred(name, item.copy) if isinstance(item, np.ndarray) else item
        )


def _in_file(path: str, name: str, intake: Intake, options: ReadOptions) -> Iterator[Example]:
    stem = image_files.stem(name)
    item: decode.Item | None = None
    is_example = path.lower().endswith(image_files.SUFFIXES) or not Path(path).is_file()
    if is_example or (source := Source(Path(path))).images:
        item = path
    elif containers.kind_of(head := source.heads.get(Path(path), b"")):
        item = path if _is_one_array(path, head, intake) else None
    elif len(intake.shapes[0]) == 2 and path.lower().endswith(recordings.TABLES):
        item = _recording(path, intake, options)
    yield from [Example(path, stem, item)] if item else _listed(path, stem, options)


def examples_in(paths: Sequence[str], intake: Intake, options: ReadOptions) -> Iterator[Example]:
    """Of files, and of the folders above them."""
    options = dataclasses.replace(
        options, rank=len(intake.shapes[0]) - 1, size=int(np.prod(intake.shapes[0]))
    )
    for path in paths:
        if path.startswith(readers.TFDS):
            yield from _listed(path, "", options)
            continue
        names = {path: Path(path).name}
        if Path(path).is_dir():
            source = Source(Path(path))
            source.select(options.include, options.exclude)
            arrays = [name for name in source.files if name.endswith(".npy")]
            arrays = [] if readers.folders.are_named_as_sets(arrays) else arrays
            names = {str(Path(path, name)): name for name in source.images or arrays}
        files.note_inputs(names)
        for file, name in names.items():
            yield from _in_file(file, name, intake, options)
        yield from () if names else _listed(path, Path(path).name, options)


def joined_channels(examples: Iterable[Example], channels: Sequence[str]) -> Iterator[Example]:
    """For a model whose scans had a file for each channel. It passes over other files."""
    cases: dict[str, dict[str, Example]] = collections.defaultdict(dict)
    for example in examples:
        channel = pairs.channel_name(example.name)
        case = image_files.stem(example.name)[: -len(channel)]
        cases[case][channel] = example
    for case, own in cases.items():
        if lacking := [channel for channel in channels if channel not in own]:
            raise errors.UserError(
                f"The model takes a file for each channel, and {case}{lacking[0]} is missing."
            )
        first = own[channels[0]]
        stem = first.stem[: -len(channels[0])].rstrip("-_. /") or Path(first.name).parent.name
        paths = tuple(own[channel].name for channel in channels)
        yield Example(first.name, stem, decode.Channels(first.name, paths))


def _signals(items: list[decode.Item], intake: Intake) -> tuple[Any, dict[int, str]]:
    found, failures = [], {}
    for i, item in enumerate(items):
        try:
            signal = image_files.values_of(decode.open_image(item, intake.axes, 1))
            found.append(Scan(inputs.scaled_signal(signal, intake)))
        except ValueError as error:
            failures[i] = str(decode.bad(item, error))
    is_even = all(scan.scaled.shape == intake.shapes[0] for scan in found)
    return np.stack([x.scaled for x in found]) if found and is_even else ragged(found), failures


def decoded(
    examples: Iterable[Example], intake: Intake
) -> Iterator[tuple[list[str], Any, list[str]]]:
    """Chunk by chunk: names and scaled values of those that can be read, and the others' errors."""
    remaining = iter(examples)
    while chunk := list(itertools.islice(remaining, _CHUNK)):
        items = [example.item for example in chunk]
        if intake.resizes:
            scaled, failures, _ = decode.decode_chunk(
                items, intake.shapes[0], intake.scale, intake.axes
            )
        else:
            scaled, failures = _signals(items, intake)
        names = [example.name for i, example in enumerate(chunk) if i not in failures]
        yield names, scaled, [*failures.values()]
