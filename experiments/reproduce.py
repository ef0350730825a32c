"""Everything that needs a GPU, unattended: its tests, the benchmark, then every published row.

Run it again to go on. Results land in the folder that `python -m experiments.write_results` reads.
"""

import argparse
import contextlib
import csv
import dataclasses
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from widecaps_jax import errors, text
from widecaps_jax.data import load_dataset, named
from widecaps_jax.studies import grid, results

ROOT = Path(__file__).parents[1]
SWEEP = ROOT / "experiments" / "sweeps" / "published.py"
_CURVE = ("epoch", "loss", "accuracy", "learning_rate")
_CURVE_POINTS = 200
_FEW_STEPS = {
    "data.train_limit": 16,
    "data.test_limit": 8,
    "train.batch_size": 4,
    "train.epochs": 1,
}


@dataclasses.dataclass
class Stage:
    """A command. What it prints becomes the file `keep`, if it succeeds."""

    name: str
    arguments: list[str]
    keep: Path | None = None
    environment: dict[str, str] = dataclasses.field(default_factory=dict)


def _checks(workdir: Path, smoke: bool) -> list[Stage]:
    tests = ["pytest", "-q", "-n", "2" if smoke else "4", "tests/test_accelerator.py"]
    benchmark = ["experiments.benchmark", "networks", "cifar10", "--no-flax"]
    if smoke:
        tests += ["-k", "summary or moves"]
        benchmark[2:] = ["cifar10_cpu", "--batch=16", "--rounds=1", "--no-flax", "--no-compile"]
    rehearsal = {"WIDECAPS_TEST_ON_CPU": "1"} if smoke else {}
    return [
        Stage("tests", tests, workdir / "accelerator_tests.txt", rehearsal),
        Stage("benchmark", benchmark, workdir / "benchmark.md"),
    ]


def _noise_like(name: str, folder: Path) -> str:
    like, path = named.stand_in(name, None), folder / f"{name}.npz"
    y = np.arange(2 * len(like.class_names)) // 2
    x = np.random.default_rng(0).integers(0, 256, (2, len(y), *like.image_shape), np.uint8)
    np.savez(path, x_train=x[0], y_train=y, x_test=x[1], y_test=y)
    return str(path)


def _row(cells: list[grid.Cell], i: int, workdir: Path, data: dict[str, str], smoke: bool) -> Stage:
    config = cells[i].config
    changes: dict[str, object] = {"data.path": data.get(config.data.name)}
    if smoke:
        changes |= _FEW_STEPS
        changes["data.path"] = changes["data.path"] or _noise_like(config.data.name, workdir)
    flags = [f"--sweep={SWEEP}", f"--workdir={workdir}", f"--shard={i}/{len(cells)}"]
    flags += [f"--config.{key}={value}" for key, value in changes.items()]
    return Stage(cells[i].keys[grid.VARIANT], ["widecaps_jax.main", "sweep", *flags])


def _require_gpu() -> None:
    probe = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    if subprocess.check_output(probe, text=True).strip() == "cpu":
        raise errors.UserError(
            "JAX finds no accelerator, and these runs would take months. Install the extra "
            "[cuda], or rehearse with --smoke."
        )


def _plan(options: argparse.Namespace, workdir: Path) -> tuple[list[Stage], list[Stage]]:
    """The checks and the rows that are left to do. Mistakes show here, before anything runs."""
    cells = grid.load_grid(str(SWEEP)).cells({})
    data = {k: str(Path(v).expanduser().absolute()) for k, v in options.data}
    for name, path in data.items():
        if name not in (known := {cell.config.data.name for cell in cells}):
            raise errors.unknown_name("data set", name, known)
        load_dataset(path)
    checks = _checks(workdir, options.smoke)
    rows = [_row(cells, i, workdir, data, options.smoke) for i in range(len(cells))]
    names = [stage.name for stage in checks + rows]
    if unknown := set(options.only or ()) - set(names):
        raise errors.unknown_name("stage", min(unknown), names)
    stored = results.read_rows(workdir / "results.csv")
    done = {row[grid.VARIANT] for row in stored if row["status"] == results.DONE}
    done |= {stage.name for stage in checks if stage.keep and stage.keep.exists()}
    wanted = set(options.only or names) - done
    return [s for s in checks if s.name in wanted], [s for s in rows if s.name in wanted]


def _log_of(stage: Stage, workdir: Path, suffix: str) -> Path:
    return workdir / "runs" / f"{text.slug(stage.name)}.{suffix}"


def _start(stage: Stage, workdir: Path) -> subprocess.Popen[bytes]:
    print(f"{stage.name}: started; see {_log_of(stage, workdir, 'log')}", file=sys.stderr)
    with (
        _log_of(stage, workdir, "out").open("w") as out,
        _log_of(stage, workdir, "log").open("a") as log,
    ):
        return subprocess.Popen(
            [sys.executable, "-m", *stage.arguments],
            cwd=ROOT,
            env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ, **stage.environment},
            stdout=out,
            stderr=log,
            start_new_session=True,  # So that one signal reaches its workers too.
        )


def run_stages(stages: list[Stage], workdir: Path, jobs: int, deadline: float) -> dict[str, str]:
    """Each stage's outcome. At the deadline, training saves a checkpoint and stops."""
    waiting, running = list(stages), {}
    outcomes = dict.fromkeys((stage.name for stage in stages), "not finished")
    try:
        while (waiting or running) and time.monotonic() < deadline:
            if waiting and len(running) < jobs:
                running[_start(waiting[0], workdir)] = waiting[0]
                del waiting[0]
            time.sleep(0.2)
            for process in [process for process in running if process.poll() is not None]:
                stage = running.pop(process)
                outcomes[stage.name] = "failed" if process.returncode else "done"
                print(f"{stage.name}: {outcomes[stage.name]}", file=sys.stderr)
                if stage.keep and not process.returncode:
                    _log_of(stage, workdir, "out").replace(stage.keep)
    finally:
        for process in running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
        for process in running:
            process.wait()
    return outcomes


def write_curves(workdir: Path) -> None:
    """A short learning curve for each finished run, to keep when the run's folder is gone."""
    from widecaps_jax.runs.metrics_log import read_lines

    for row in results.read_rows(workdir / "results.csv"):
        if row["status"] == results.DONE and (lines := read_lines(workdir / "runs" / row["run"])):
            table = np.array([[line[key] for key in _CURVE] for line in lines])
            parts = np.array_split(table, min(len(table), _CURVE_POINTS))
            means = ([f"{x:.5g}" for x in part.mean(0)] for part in parts)
            with (workdir / f"curve-{text.slug(row[grid.VARIANT])}.csv").open("w") as file:
                csv.writer(file, lineterminator="\n").writerows([_CURVE, *means])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m experiments.reproduce", description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=float("inf"), help="Stop cleanly after this long.")
    add("--smoke", action="store_true", help="A few steps of every stage, on a CPU.")
    add("--only", nargs="+", metavar="STAGE", help="tests, benchmark, or a row's config.")
    add(
        "--jobs",
        type=int,
        default=1,
        help="Rows at once, on CPUs. On one GPU they only take turns.",
    )
    add("--workdir", type=Path, help="Default: experiments/results/published.")
    add(
        "--data",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "PATH"),
        help="A copy of a data set, so that it is not downloaded.",
    )
    return parser


def _reproduce(options: argparse.Namespace, workdir: Path) -> dict[str, str]:
    deadline = time.monotonic() + 60 * options.minutes
    (workdir / "runs").mkdir(parents=True, exist_ok=True)
    checks, rows = _plan(options, workdir)
    if not options.smoke:
        _require_gpu()
    outcomes = run_stages(checks, workdir, 1, deadline)  # The benchmark needs the card to itself.
    outcomes |= run_stages(rows, workdir, max(options.jobs, 1), deadline)
    write_curves(workdir)
    return outcomes


def main(arguments: list[str] | None = None) -> int:
    """Exits with 1 if a stage failed. The others run regardless."""
    options = _parser().parse_args(arguments)
    workdir = options.workdir or ROOT / "experiments" / "results" / "published"
    if options.smoke:  # Never among real results.
        workdir = Path(tempfile.mkdtemp(prefix="widecaps-smoke-", dir=options.workdir))
    try:
        outcomes = _reproduce(options, workdir.absolute())
    except errors.UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("Stopped. Run this again to go on.", file=sys.stderr)
        return 130
    for name, outcome in outcomes.items():
        print(f"{name}: {outcome}")
    print(f"Results are in {workdir}.")
    return int("failed" in outcomes.values())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
