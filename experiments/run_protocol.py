"""Trains the protocol's own rows, and stores each in the package as it ends.

python -m experiments.run_protocol WORKDIR [--data DIR] [--seeds N] [--row NAME] [TASK ...]

Rows that are stored with all their measures are skipped, and every task gets one seed before any
gets the next. Processes that run side by side share the work if they have one WORKDIR.
"""

import argparse
import shutil
from collections.abc import Mapping
from pathlib import Path

from widecaps_jax import log, process

_TABLES = ("results.csv", "search/results.csv")


def _copy_tables(source: Path, target: Path) -> None:
    for name in _TABLES:
        if (source / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)


def _forget_if_unmeasured(task: str, keys: Mapping[str, str], workdir: Path) -> None:
    """A stored row has no weights to take a new measure on, and so is trained again."""
    from widecaps_jax.studies import protocol, results

    path = workdir / task / "results.csv"
    for row in results.read_rows(path):
        is_whole = all(row.get(measure.column) for measure in protocol.TASKS[task].taken)
        if keys.items() <= row.items() and not is_whole:
            results.add_row(path, row | {"status": results.FAILED})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--data", help="A folder that holds mnist and fashion_mnist.")
    parser.add_argument("--seeds", type=int, help="Stop after this many seeds of each row.")
    parser.add_argument("--row", action="append", help="Only this row. May be repeated.")
    given = parser.parse_intermixed_args()
    process.restart_with_huge_pages("experiments.run_protocol")
    process.keep_compiled_code()
    from widecaps_jax.studies import protocol

    runs = [
        (task, cell)
        for task in given.tasks or protocol.TASKS
        for cell in protocol.cells(task, protocol.rows_for(task), given.data)
        if given.seeds is None or cell.config.seed < given.seeds
        if not given.row or cell.keys["variant"] in given.row
    ]
    for task, cell in sorted(runs, key=lambda run: run[1].config.seed):
        if not (given.workdir / task).exists():
            _copy_tables(protocol.STORED / task, given.workdir / task)
        _forget_if_unmeasured(task, cell.keys, given.workdir)
        with log.to_stderr():
            protocol.run(task, [cell], given.workdir)
        _copy_tables(given.workdir / task, protocol.STORED / task)


if __name__ == "__main__":
    main()
