"""`metrics.jsonl`, and the same numbers as TensorBoard events."""

import json
import struct
import time
from pathlib import Path
from typing import Any

from widecaps_jax import files
from widecaps_jax.data import tfrecord

Line = dict[str, Any]
_EVENTS = "events.out.tfevents.{}.widecaps"


def read_lines(workdir: Path) -> list[Line]:
    """Leaves out a line that a crash cut short."""
    path, lines = workdir / "metrics.jsonl", []
    for text in path.read_bytes().splitlines() if path.exists() else ():
        try:
            lines.append(json.loads(text))
        except ValueError:
            continue
    return lines


def _field(number: int, content: bytes) -> bytes:
    """A protobuf field that holds text or a message."""
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _event(line: Line | None) -> bytes:
    """TensorBoard's `Event` message for a line, or the one that opens a file.

    Its libraries take seconds to import, and write from a thread that would hide a full disk.
    """
    wall_time = b"\x09" + struct.pack("<d", time.time())
    if line is None:
        return tfrecord.frame(wall_time + _field(3, b"brain.Event:2"))
    scalars = (
        _field(1, _field(1, tag.encode()) + b"\x15" + struct.pack("<f", line[tag]))
        for tag in sorted(line.keys() - {"step"})
    )
    return tfrecord.frame(
        wall_time + b"\x10" + _varint(line["step"]) + _field(5, b"".join(scalars))
    )


class MetricsLog:
    """Forgets lines after `resumed_step`, which are about to be trained again."""

    def __init__(self, workdir: Path, resumed_step: int) -> None:
        self._lines = workdir / "metrics.jsonl"
        self._events = workdir / _EVENTS.format(int(time.time()))
        kept = [line for line in read_lines(workdir) if line["step"] <= resumed_step]
        files.write_text(self._lines, "".join(json.dumps(line) + "\n" for line in kept))
        for old in workdir.glob(_EVENTS.format("*")):
            old.unlink()
        self._events.write_bytes(b"".join(map(_event, [None, *kept])))

    def add(self, line: Line) -> None:
        for path, data in (
            (self._lines, json.dumps(line).encode() + b"\n"),
            (self._events, _event(line)),
        ):
            with path.open("ab") as file:
                file.write(data)
