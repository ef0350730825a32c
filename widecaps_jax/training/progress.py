"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import sys
import time

import jax
from tqdm import tqdm

from widecaps_jax.log import log
from widecaps_jax.runs.metrics_log import Line
from widecaps_jax.units import duration

_LONG_RUN_SECONDS = 12 * 3600


class Progress:
    def __init__(self, start: int, stop: int, total: int, shown: bool) -> None:
        self._start, self._stop, self._total = start, stop, total
        self._plain = shown and not sys.stderr.isatty()
        self._step, self._first_step, self._first_done = start, start, 0.0
        layout = "{percentage:3.0f}% |{bar}| {n}/{total} steps, {remaining} left{postfix}"
        hidden = self._plain or not shown
        self._bar = tqdm(
            total=stop, initial=start, disable=hidden, bar_format=layout, dynamic_ncols=True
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
                    "The whole run will take about %s on this CPU. The configs cifar10_cpu and "
                    "fashion_mnist_cpu are made for a laptop.",
                    duration(seconds),
                )

    def show(self, line: Line) -> None:
        text = f"loss {line['loss']:.4f}, {line['images_per_second']:,.0f} images/s"
        self._bar.set_postfix_str(text)
        step = line["step"]
        if self._plain:
            left = duration(self._seconds_per_step(step) * (self._stop - step))
            print(f"step {step}/{self._total}: {text}, {left} left", file=sys.stderr, flush=True)
        if "validation_accuracy" in line and (self._plain or not self._bar.disable):
            score = (
                f"epoch {line['epoch']:.0f}: validation accuracy {line['validation_accuracy']:.2%}"
            )
            for key, value in line.items():
                if key.startswith("validation_") and key != "validation_accuracy":
                    score += f", {key.removeprefix('validation_')} {value:.4f}"
            self._bar.write(score, file=sys.stderr)

    def close(self) -> None:
        self._bar.close()
