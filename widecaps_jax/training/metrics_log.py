"""`metrics.jsonl`, and the same numbers as TensorBoard events."""

import json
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


def _event(line: Line | None) -> bytes:
    """One framed record. We write it ourselves, since a writer thread would hide a full disk."""
    from tensorboardX.proto.event_pb2 import Event

    event = Event(wall_time=time.time())
    if line is None:
        event.file_version = "brain.Event:2"
    else:
        event.step = line["step"]
        for tag in sorted(line.keys() - {"step"}):
            event.summary.value.add(tag=tag, simple_value=line[tag])
    return tfrecord.frame(event.SerializeToString())


class MetricsLog:
    """Forgets lines after `resumed_step`, which are about to be trained again."""

    def __init__(self, workdir: Path, resumed_step: int) -> None:
        self._lines, self._events = (
            workdir / "metrics.jsonl",
            workdir / _EVENTS.format(int(time.time())),
        )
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
