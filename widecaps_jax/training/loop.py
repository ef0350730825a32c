"""The training loop: steps, log lines, validation and checkpoints."""

import contextlib
import functools
import itertools
import signal
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from widecaps_jax import devices, errors, inference
from widecaps_jax.data import batches, recordings
from widecaps_jax.models.variables import Variables
from widecaps_jax.tasks.base import Forward
from widecaps_jax.training import interrupts, validation
from widecaps_jax.training.calls import Calls
from widecaps_jax.training.job import Job, Line, Store
from widecaps_jax.training.progress import Progress
from widecaps_jax.training.steps import Metrics, Steps, TrainState

_CALL_SECONDS = 3


def _diverged(step: int, what: str) -> errors.DivergedError:
    return errors.DivergedError(
        f"Training diverged at step {step}: {what} not finite. No checkpoint holds such values. "
        "In a new --workdir, try a lower optimizer.learning_rate, or set optimizer.warmup_fraction "
        "or optimizer.clip_norm."
    )


class Loop:
    """Trains `state` onwards. `seconds` is the time that earlier calls spent on the run."""

    def __init__(
        self, job: Job, steps: Steps, store: Store, state: TrainState, seconds: float
    ) -> None:
        self.job, self._steps, self._store = job, steps, store
        self._options = job.options
        self._origin = self._line_began = time.monotonic()
        self._origin -= seconds
        # For each call since the last line, its number of steps and its metrics on the devices.
        self._pending: list[tuple[int, Metrics]] = []
        self.step, self.state = int(state.step), devices.replicate(state)
        self._calls = Calls(job, steps, self.state)
        self._validate_every, self._selection = validation.interval(job), None
        if metric := self._options.select_by:
            sign = -1 if metric == "loss" else job.task.METRICS[metric].sign
            self._selection = validation.Selection(metric, sign, store, state.evaluated)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def _forward(
        self, variables: Variables, temperature: float = 1, losses: list[np.ndarray] | None = None
    ) -> Forward:
        """It gives a row for each example, on every host, and adds to `losses`."""
        job, size = self.job, self._options.batch_size // self.job.recipe.accumulation_steps
        size = inference.batch_size(size, jax.device_count()) if job.task.has_labels else size
        share, call = devices.host_share(size), functools.partial(self._steps.evaluate, variables)
        most = inference.batches_a_call((size, *job.input_shape), self._options.steps_per_call)

        def forward(images: Any, labels: Any = None, mirror: bool = False) -> Iterator[np.ndarray]:
            pixels = batches.padded(batches.mirrored(images) if mirror else images, size, share)
            given = (
                itertools.repeat(None) if labels is None else batches.padded(labels, size, share)
            )
            found = inference.results(
                call, zip(pixels, given, strict=False), most, devices.unreplicate
            )
            for i, result in enumerate(found):
                logits, each = (x[: len(images) - i * size] for x in result)
                if losses is not None and labels is not None:
                    losses.append(each)
                yield logits / temperature

        return recordings.by_windows(forward, job.input_shape, job.task.mean_logits)

    @property
    def selected_step(self) -> int:
        """That of the run's model."""
        return (self._selection and self._selection.step) or self.step

    def forward(self, temperature: float = 1) -> Forward:
        """Of the run's model: the best so far, if it selects one."""
        variables = self.state.evaluated
        if self._selection and self._selection.step:
            variables = devices.replicate(self._selection.variables)
        return self._forward(variables, temperature)

    def _line(self, validate: bool) -> Line:
        """Waits for the devices, checks every step since the last line, and averages them."""
        (counts, calls), self._pending = zip(*self._pending, strict=True), []
        history = [
            {key: np.ravel(values)[i] for key, values in metrics.items()}
            for count, metrics in zip(counts, devices.unreplicate(calls), strict=True)
            for i in range(count)
        ]
        seconds = time.monotonic() - self._line_began
        for step, metrics in enumerate(history, start=self.step - len(history) + 1):
            for key, what in (("loss", "the loss is"), ("gradient_norm", "the gradient is")):
                if not np.isfinite(metrics[key]):
                    raise _diverged(step, what)
        line = {"step": self.step, "epoch": self.step / self.job.steps_per_epoch}
        line.update({key: float(np.mean([m[key] for m in history])) for key in history[0]})
        line["learning_rate"] = float(history[-1]["learning_rate"])
        line["images_per_second"] = len(history) * self._options.batch_size / seconds
        if validate:
            losses: list[np.ndarray] = []
            forward = self._forward(self.state.evaluated, losses=losses)
            line |= validation.scored(self.job, forward, losses)
            if self._selection:
                self._selection.offer(line, self.state.evaluated)
        return line

    def _save(self) -> None:
        state = devices.unreplicate(self.state)
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(state)):
            raise _diverged(self.step, "the weights or their statistics are")
        if self._selection:
            self._selection.store()
        if devices.is_first_host():
            self._store.save(self.step, state, self.seconds)

    def _call(self, count: int, inputs: Any) -> None:
        self.state, metrics = self._calls(self.state, inputs)
        self.step += count
        self._pending.append((count, metrics))
        # A long queue of calls would be deaf to Ctrl-C. One keeps the devices busy.
        jax.block_until_ready(self._pending[-2:-1])

    def _after_step(self, stop: int, signalled: bool, progress: Progress) -> bool:
        """Logs and saves when they are due. Returns whether a signal ends the run here."""
        every, ends = self._validate_every, self.step == self.job.total_steps
        validate = every is not None and (ends or self.step % every == 0)
        save = self.step == stop or self.step % self._options.checkpoint_every_steps == 0
        log = save or validate or self.step % self._options.log_every_steps == 0
        # Hosts must stop together, and they compare notes only at log lines.
        signalled = (log or jax.process_count() == 1) and devices.on_any_host(signalled)
        if log or signalled:
            line = self._line(validate)
            progress.show(line)
            if devices.is_first_host():
                self._store.log(line)
            if save or signalled:
                self._save()
            self._line_began = time.monotonic()
        return signalled

    def _ranges(self, stop: int) -> Iterator[range]:
        """The steps of each call. A call ends wherever the host has something to do.

        A signal has to wait for it, so it is kept to a few seconds. That changes no result.
        """
        options, start = self._options, self.step
        intervals = [options.log_every_steps, options.checkpoint_every_steps]
        if self._validate_every:
            intervals.append(self._validate_every)
        traced = (start + 1, start + 1 + options.profile_steps) if options.profile_steps else ()
        most, began = 1, None
        while start < stop:
            due = [*traced, stop, *(start - start % every + every for every in intervals)]
            end = min(start + most, *(step for step in due if step > start))
            yield range(start, end)
            began = began or (end, time.monotonic())  # After the call that compiles.
            rate = (end - began[0]) / (time.monotonic() - began[1] + 1e-9)
            start = end
            most = int(np.clip(rate * _CALL_SECONDS, 1, min(2 * most, self._calls.most_steps)))
            if jax.process_count() > 1:  # Their clocks differ.
                most = self._calls.most_steps

    def run(self, stop: int) -> None:
        """Trains up to step `stop`, and saves a checkpoint there."""
        start, traced = self.step, self._options.profile_steps
        progress = Progress(start, stop, self.job.total_steps, devices.is_first_host())
        # Either way a batch is made while the step before it runs. On a CPU, one more thread
        # would only disturb that step's own.
        each: Any = map if devices.are_cpus() else batches.prefetched
        with (
            interrupts.deferred() as signals,
            contextlib.closing(progress),
            contextlib.ExitStack() as trace,
        ):
            for steps, inputs in each(lambda r: (r, self._calls.inputs(r)), self._ranges(stop)):
                if traced and self.step == start + 1:  # After the step that compiles.
                    trace.enter_context(jax.profiler.trace(self._store.path / "profile"))
                self._call(len(steps), inputs)
                if traced and self.step == start + 1 + traced:
                    jax.block_until_ready(self.state)
                    trace.close()
                progress.advance(self.step)
                if self._after_step(stop, bool(signals), progress):
                    raise errors.Interrupted(
                        f"Stopped at step {self.step}, with a checkpoint in {self._store.path}. "
                        "Run the same command to resume.",
                        signals[0] if signals else signal.SIGTERM,
                    )
