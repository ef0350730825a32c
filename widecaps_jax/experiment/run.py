"""One run from start to end: begin or resume, train, test, record."""

import contextlib
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from widecaps_jax import devices, errors, files, reports
from widecaps_jax.data import Dataset, Split, description
from widecaps_jax.experiment.resolve import Experiment, prepare
from widecaps_jax.experiment.scoring import final_scores
from widecaps_jax.experiment.start import Start
from widecaps_jax.log import caveat, caveats, log
from widecaps_jax.runs import checkpoints, stored_preview
from widecaps_jax.runs.data_info import DataInfo
from widecaps_jax.runs.metrics_log import read_lines
from widecaps_jax.runs.run_folder import Result, RunFolder
from widecaps_jax.runs.store import FolderStore
from widecaps_jax.training.loop import Loop
from widecaps_jax.training.steps import Steps, TrainState
from widecaps_jax.units import counted


def _leak_warnings(experiment: Experiment, folder: RunFolder, is_new: bool) -> list[str]:
    """Finding them reads every image, so only a new run does it."""
    if is_new:
        return description.leak_warnings(experiment.dataset)
    with contextlib.suppress(errors.UserError):  # A damaged file is written anew.
        if stored := stored_preview.load(folder.path):
            return stored.warnings
    return []


def _announce(experiment: Experiment, folder: RunFolder, leaks: list[str]) -> None:
    config = experiment.config
    dataset = experiment.dataset
    report = reports.of(experiment.info.task)
    for line in description.describe(dataset, report.describe(dataset)):
        log.info("%s", line)
    for doubt in [*report.warnings(dataset), *leaks]:
        caveat(doubt)
    log.info(
        "Model: %s parameters, routing %s, loss %s.",
        *(f"{experiment.parameters:,}", experiment.routing, experiment.loss),
    )
    log.info(
        "Training: %s of %d steps of %d examples, on %d × %s, in %s.",
        counted(config.train.epochs, "epoch"),
        *(experiment.steps_per_epoch, config.train.batch_size),
        *(jax.device_count(), jax.devices()[0].device_kind, folder.path),
    )


def _is_finished(experiment: Experiment, folder: RunFolder) -> bool:
    folder.check_resumable(experiment.config, experiment.info, experiment.code)
    saved, result = checkpoints.Checkpoints(folder.path), folder.result()
    if not result or result["steps"] != experiment.total_steps:
        return False
    if result.get("test_examples") not in (None, len(experiment.dataset.test or ())):
        return False  # It was scored with, or without, the images that it has seen.
    try:
        return bool(saved.latest()["step"] == experiment.total_steps)
    except errors.UserError:
        return False  # Resuming will mend it.


def _open_run(
    start: Start, steps: Steps, folder: RunFolder, leaks: list[str]
) -> tuple[TrainState, float]:
    """The state to train from, and the seconds spent so far. Records the config."""
    experiment = start.experiment
    config, info = experiment.config, experiment.info
    before = folder.check_resumable(config, info, experiment.code)
    start.store_backbone()
    if arrays := checkpoints.Checkpoints(folder.path).resume():
        state = checkpoints.unflatten(steps.blank_state(start.trained.variable_shapes), arrays)
        seconds = arrays["seconds"]
        log.info("Resuming from step %d.", state.step)
    else:
        state, seconds = steps.initial_state(start.variables()), np.zeros(())
    if before and before.config.train.epochs < config.train.epochs:
        log.info(
            "The run grows from %d to %d epochs; its schedule is laid out again for that length.",
            *(before.config.train.epochs, config.train.epochs),
        )
    folder.write_record(config, info, experiment.code)
    stored_preview.save(folder.path, experiment.dataset, reports.of(info.task), leaks)
    folder.retire_result()
    start.compute_features()
    return state, float(seconds)


def _result(experiment: Experiment, loop: Loop, folder: RunFolder) -> Result:
    config, finished = experiment.config, loop.step == experiment.total_steps
    result = final_scores(experiment, loop, folder) if finished else {}
    for line in read_lines(folder.path):
        if line["step"] == loop.selected_step:
            result |= {key: x for key, x in line.items() if key.startswith("validation_")}
    if config.train.select_by:
        result["selected_step"] = loop.selected_step
    return result | {
        "steps": loop.step,
        "finished": finished,
        "parameters": experiment.parameters,
        "seconds": round(loop.seconds, 2),
        "routing": experiment.routing,
        "loss": experiment.loss,
    }


def _train(experiment: Experiment, folder: RunFolder, warnings: list[str]) -> Result:
    config, first = experiment.config, devices.is_first_host()
    if devices.on_any_host(first and _is_finished(experiment, folder)):
        log.info("%s is finished already. Raise train.epochs to go on.", folder.path)
        return folder.result() or {}
    start = Start(experiment, folder.path)
    if first:
        is_new = not checkpoints.Checkpoints(folder.path).steps()
        if is_new:
            start.check()  # Before the new folder is made.
        leaks = _leak_warnings(experiment, folder, is_new)
        _announce(experiment, folder, leaks)
        start.warn()
    steps = Steps(job := start.trained.job)
    with folder.writing() if first else contextlib.nullcontext(), errors.memory_explained():
        opened = (
            _open_run(start, steps, folder, leaks)
            if first
            else (steps.blank_state(experiment.variable_shapes), 0.0)
        )
        state, seconds = devices.from_first_host(opened)
        loop = Loop(job, steps, FolderStore(folder.path, int(state.step)), state, float(seconds))
        total = experiment.total_steps
        loop.run(min(config.train.stop_after_steps or total, total))
        result = _result(experiment, loop, folder) | {"warnings": warnings}
        if not result["finished"]:
            log.info(
                "Stopped at step %d. Run again with a later stop, or none, to resume.", loop.step
            )
        elif first:
            folder.write_result(result)
    return result


def train_and_hold(
    config: ConfigDict,
    workdir: files.PathLike,
    dataset: Dataset | None = None,
    network: nn.Module | None = None,
    like: DataInfo | None = None,
) -> tuple[Result, Split | None]:
    """The result, and the examples that it is of. A new fold is divided `like` an earlier one."""
    folder = RunFolder(workdir)
    with caveats() as warnings:
        experiment = prepare(
            folder.inherited(config),
            stored=folder.info(),
            dataset=dataset,
            network=network,
            like=like,
        )
        held = experiment.dataset.splits.get("test" if config.train.evaluate_test else "validation")
        return _train(experiment, folder, warnings), held


def train(*arguments: Any, **keywords: Any) -> Result:
    return train_and_hold(*arguments, **keywords)[0]
