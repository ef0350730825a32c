"""Progress on standard error: a bar on a terminal or in a notebook, plain lines elsewhere."""

import contextlib
import contextvars
import sys
import time
from collections.abc import Iterator

import jax
from tqdm import tqdm

from widecaps_jax.log import log
from widecaps_jax.training.job import Line
from widecaps_jax.units import duration

_LONG_RUN_SECONDS = 12 * 3600
_only_bar = contextvars.ContextVar[bool | None]("only_bar", default=None)


@contextlib.contextmanager
def shown(bar: bool) -> Iterator[None]:
    """Within the block there are no lines: just a bar where one can be drawn, or nothing."""
    token = _only_bar.set(bar)
    try:
        yield
    finally:
        _only_bar.reset(token)


def _can_redraw() -> bool:
    """A notebook's output follows a carriage return, as a terminal does."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


class Progress:
    def __init__(self, start: int, stop: int, total: int, shown: bool) -> None:
        self._start, self._stop, self._total = start, stop, total
        self._has_lines = shown and _only_bar.get() is None
        self._plain = self._has_lines and not _can_redraw()
        self._step, self._first_step, self._first_done = start, start, 0.0
        layout = "{percentage:3.0f}% |{bar}| {n}/{total} steps, {remaining} left{postfix}"
        hidden = not (shown and _can_redraw()) or _only_bar.get() is False
        self._bar = tqdm(
            total=stop,
            initial=start,
            disable=hidden,
            bar_format=layout,
            dynamic_ncols=sys.stderr.isatty(),
            ncols=90,
        )

    def _seconds_per_step(self, step: int) -> float:
        """Leaves out the first call, which compiles."""
        return (time.monotonic() - self._first_done) / max(step - self._first_step, 1)

    def advance(self, step: int) -> None:
        before, self._step = self._step, step
        if before == self._start:
            self._first_step, self._first_done = step, time.monotonic()
            if not self._bar.disable:
                self._bar.unpause()
        self._bar.update(step - before)
        if before < self._first_step + 4 <= step and jax.default_backend() == "cpu":
            seconds = self._seconds_per_step(step) * (self._total - step)
            if seconds > _LONG_RUN_SECONDS:
                self._bar.clear()
                log.warning(
                    "The whole run will take about %s on this CPU. You can stop it at any time, "
                    "and the same command resumes it. The papers' configs are made for a GPU; "
                    "cifar10_cpu, fashion_mnist_cpu, custom and segment are sized for a laptop.",
                    duration(seconds),
                )

    def show(self, line: Line) -> None:
        rate = line["images_per_second"]
        text = f"loss {line['loss']:.4f}, {rate:,.{2 if rate < 10 else 0}f} images/s"
        self._bar.set_postfix_str(text)
        step = line["step"]
        if self._plain:
            left = duration(self._seconds_per_step(step) * (self._stop - step))
            print(f"step {step}/{self._total}: {text}, {left} left", file=sys.stderr, flush=True)
        scores = {
            k.removeprefix("validation_"): x for k, x in line.items() if k.startswith("valid")
        }
        if scores and self._has_lines:
            said = (
                f"{k} {x:.2%}" if k == "accuracy" else f"{k} {x:.4f}" for k, x in scores.items()
            )
            self._bar.write(f"epoch {line['epoch']:.0f}: validation {', '.join(said)}", sys.stderr)

    def close(self) -> None:
        self._bar.close()
