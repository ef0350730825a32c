"""The `.ts` files of the UCR and UEA archives: channels and then the label, parted by colons."""

import re
from pathlib import Path

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import recordings, tables
from widecaps_jax.data.listing import Listing, Part
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import families
from widecaps_jax.data.source import Source

NAME = "time series (.ts)"


def matches(path: Path, head: bytes) -> bool:
    if path.suffix.lower() == ".ts":
        return tables.may_be_text(head)
    return re.search(rb"(?im)^@problemname ", head) is not None


def holds_examples(source: Source, paths: list[Path]) -> bool:
    return True


def _signal(channels: list[str], where: str) -> np.ndarray:
    try:
        values = [np.array(x.replace("?", "nan").split(","), np.float32) for x in channels]
    except ValueError as error:
        raise errors.UserError(f"{where}: {error}.") from error
    return recordings.padded(values).T


def _part(path: Path, place: str) -> Part:
    settings: dict[str, str] = {}
    signals, labels, lines = [], [], []
    for number, line in enumerate(map(str.strip, tables.read_lines(path)), start=1):
        if line.startswith("@"):
            key, value, *_ = [*line.lower().split(), ""]
            settings[key] = value
        elif line and "@data" in settings and not line.startswith(("#", "%")):
            if settings.get("@timestamps") == "true":
                raise errors.UserError(f"{path} has time stamps. Save it at even steps, without.")
            fields = line.split(":")
            if "true" in (settings.get("@classlabel"), settings.get("@targetlabel")):
                labels.append(fields.pop().strip())
            signals.append(_signal(fields or [""], f"{path} line {number}"))
            lines.append(number)
            if signals[-1].shape[1] != signals[0].shape[1]:
                raise errors.UserError(f"{path} line {number} has another number of channels.")
    if not signals:
        raise errors.UserError(f"{path} has no series below a line @data.")
    columns = {"series": recordings.padded(signals)}
    columns |= {"label": np.array(labels, object)} if labels else {}
    return Part(str(path), place, columns, lines)


def read(source: Source, paths: list[Path], options: ReadOptions) -> Listing:
    families.refuse_several(source, paths, options)
    parts = [_part(path, source.names[path]) for path in paths]
    return Listing(NAME, parts, {"input": "series", "axes": "NLC"}, is_benchmark=True)
