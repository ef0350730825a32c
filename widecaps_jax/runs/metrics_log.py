"""`metrics.jsonl`, and the same numbers as TensorBoard events."""

import json
from pathlib import Path

from widecaps_jax import files
from widecaps_jax.training.job import Line


def read_lines(workdir: Path) -> list[Line]:
    """Leaves out a line that a crash cut short."""
    path, lines = workdir / "metrics.jsonl", []
    for text in path.read_bytes().splitlines() if path.exists() else ():
        try:
            lines.append(json.loads(text))
        except ValueError:
            continue
    return lines


class MetricsLog:
    """Forgets lines after `resumed_step`, which are about to be trained again."""

    def __init__(self, workdir: Path, resumed_step: int) -> None:
        from widecaps_jax.runs.tensorboard import Events  # Slow to import; only training needs it.

        self._lines = workdir / "metrics.jsonl"
        kept = [line for line in read_lines(workdir) if line["step"] <= resumed_step]
        files.write_text(self._lines, "".join(json.dumps(line) + "\n" for line in kept))
        self._events = Events(workdir)
        self._events.add(kept)

    def add(self, line: Line) -> None:
        with self._lines.open("ab") as file:
            file.write(json.dumps(line).encode() + b"\n")
        self._events.add([line])
