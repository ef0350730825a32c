"""Times a new Python process."""

import os
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple

PROGRAM = ("-m", "widecaps_jax.main")


class Timed(NamedTuple):
    seconds: float
    peak_bytes: int
    printed: str


def python(*arguments: Any, environment: Any = None, until: str | None = None) -> Timed:
    """The seconds are to its end, or to a line of its log that starts with `until`."""
    command, log = [sys.executable, *map(str, arguments)], []
    start, seconds = time.perf_counter(), None
    with tempfile.TemporaryFile("w+") as printed:
        streams = {"stdout": printed, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, text=True, **streams) as process:
            for line in process.stderr:
                log.append(line)
                if until and seconds is None and line.startswith(until):
                    seconds = time.perf_counter() - start
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("".join(log))
        printed.seek(0)
        return Timed(seconds or time.perf_counter() - start, usage.ru_maxrss * 1024, printed.read())
