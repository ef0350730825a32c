"""Trains a sweep's runs, one after another."""

import functools
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

import widecaps_jax
from widecaps_jax import api, compiled, errors, files, hardware, plugins
from widecaps_jax.config import build
from widecaps_jax.experiment.run import train_and_hold
from widecaps_jax.log import log
from widecaps_jax.runs import own_code
from widecaps_jax.runs.run_folder import BusyError, RunFolder
from widecaps_jax.studies import results, reuse
from widecaps_jax.studies.grid import Cell
from widecaps_jax.studies.measures import Measure, check_measures, costs, taken
from widecaps_jax.studies.search import RATE, Search


@functools.cache
def _commit() -> str:
    """Of this package's checkout, or else its version."""
    root = Path(widecaps_jax.__file__).parents[1]
    if (root / ".git").exists():
        try:
            return subprocess.check_output(
                ["git", "describe", "--always", "--dirty"], cwd=root, text=True
            ).strip()
        except (OSError, subprocess.CalledProcessError):
            pass
    return widecaps_jax.__version__


def _trained(cell: Cell, folder: Path, measures: Sequence[Measure]) -> results.Row:
    with plugins.blamed():
        result, held = train_and_hold(cell.config, folder)
    row, record = {"status": results.DONE} | results.cells_of(result), RunFolder(folder).record()
    if RATE not in cell.keys:  # These would take much of a short trial's time.
        api.add_report(result, folder, held)
        row |= costs(record)
    return row | taken(measures, folder) | reuse.input_columns(record.info, record.config)


def _new_row(cell: Cell, folder: Path, measures: Sequence[Measure]) -> results.Row | None:
    """None if another process has the run."""
    origin = {"commit": _commit(), "hardware": hardware.describe()}
    origin |= {"config_digest": cell.config_digest}
    origin |= {"shared_digest": cell.shared_digest, "varied_inputs": cell.varied_inputs}
    origin |= {"code": reuse.code_column(cell)} if cell.code else {}
    try:
        outcome = _trained(cell, folder, measures)
    except BusyError:
        log.info("Another process has this run.")
        return None
    except Exception as error:
        if files.lacks_room(error):  # No fault of this run, and the next would fare no better.
            raise
        log.warning("The run failed: %s", error)
        outcome = {"status": results.FAILED, "error": f"{type(error).__name__}: {error}"}
    return {"run": cell.name, **cell.keys, **outcome, **origin}


def _finished_row(cell: Cell, workdir: Path) -> results.Row | None:
    rows = results.read_rows(workdir / "results.csv")
    return next((r for r in rows if (r["run"], r["status"]) == (cell.name, results.DONE)), None)


def _missing(row: results.Row, measures: Sequence[Measure]) -> list[Measure]:
    return [measure for measure in measures if not row.get(measure.column)]


def _update(cell: Cell, workdir: Path, measures: Sequence[Measure], extra: results.Row) -> bool:
    """Brings the cell's row up to date, and returns whether it failed."""
    folder, row = workdir / "runs" / cell.name, _finished_row(cell, workdir)
    if row is None:
        log.info("Run: %s", cell.name)
        row = _new_row(cell, folder, measures)
    elif missing := _missing(row, measures):
        log.info("Measuring %s.", cell.name)
        row |= taken(missing, folder)
    else:
        return False
    if row:
        results.add_row(workdir / "results.csv", row | extra)
    return row is not None and row["status"] == results.FAILED


def _run(cell: Cell, workdir: Path, measures: Sequence[Measure], extra: results.Row) -> bool:
    """`_update`, unless another process has claimed the cell.

    The run folder's own lock ends with the training, and the measures may take far longer.
    """
    if (row := _finished_row(cell, workdir)) and not _missing(row, measures):
        return False
    try:
        claim = filelock.FileLock(workdir / ".claims" / cell.name).acquire(timeout=0)
    except filelock.Timeout:
        log.info("Another process has %s.", cell.name)
        return False
    with claim:
        return _update(cell, workdir, measures, extra)


@compiled.sharing()
def run_cells(
    cells: list[Cell], workdir: Path, measures: Sequence[Measure] = (), search: Search | None = None
) -> int:
    """Skips finished runs, tries failed ones again, and returns how many failed."""
    for cell in cells:  # Find mistakes before the first hour is spent.
        build.router_of(cell.config)
        own_code.of_config(cell.config)
    infos = reuse.Infos()
    reuse.check(search.settled(cells, workdir) if search else cells, workdir, infos)
    check_measures(measures, (c.config for c in cells if not _finished_row(c, workdir)), infos)
    if not any((workdir / name).exists() for name in ("results.csv", "runs", "search")):
        for path in [
            *workdir.glob("table.*"),
            *workdir.glob("plot.p*"),
        ]:  # The sweep will own them.
            files.check_replaceable(path)
    try:
        (workdir / "runs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise errors.UserError(f"Cannot write to {workdir}: {error.strerror}.") from error
    if search is None:
        return sum(_run(cell, workdir, measures, {}) for cell in _counted(cells))
    failures: list[Cell] = []

    def try_out(trials: list[Cell], folder: Path) -> None:
        run_cells(trials, folder)
        failures.extend(t for t in trials if search.has_failed(t, folder))

    for cell in _counted(cells):
        if (rate := search.rate_for(cell, workdir, try_out)) is None:
            log.warning("The search for %s has not ended. Run this again to go on.", cell.name)
        elif _run(search.at(cell, rate), workdir, measures, {RATE: str(rate)}):
            failures.append(cell)
    return len(failures)


def _counted(cells: list[Cell]) -> Iterator[Cell]:
    for i, cell in enumerate(cells, start=1):
        if len(cells) > 1:
            log.info("Cell %d of %d.", i, len(cells))
        yield cell
