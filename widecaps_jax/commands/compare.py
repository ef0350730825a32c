"""`compare`: one router through the common protocol, beside the stored rows."""

import time
from collections.abc import Mapping
from pathlib import Path

from widecaps_jax import compiled, errors, plots
from widecaps_jax.commands import common, sweep
from widecaps_jax.config import build, schema, values
from widecaps_jax.log import log
from widecaps_jax.routing import conformance
from widecaps_jax.studies import comparison, protocol, results, reuse, typeset
from widecaps_jax.studies.grid import Cell
from widecaps_jax.units import duration


@compiled.sharing()
def _train(cells: Mapping[str, list[Cell]], folder: Path, smoke: bool) -> int:
    """Says where it is before each run. The time left is our own, scaled by the pace so far."""
    done = {
        (task, row["run"])
        for task in cells
        for row in results.read_rows(folder / task / "results.csv")
        if row["status"] == results.DONE
    }
    efforts = {
        (task, i): 0 if (task, cell.name) in done else protocol.effort(task, not cell.config.seed)
        for task, own in cells.items()
        for i, cell in enumerate(own)
    }
    start, behind, ahead, failures = time.monotonic(), 0.0, sum(efforts.values()), 0
    for (task, i), effort in efforts.items():
        place = f"Task {[*cells].index(task) + 1} of {len(cells)} ({task})"
        pace = (time.monotonic() - start) / behind if behind else 1
        left = "" if smoke else f", with about {duration(pace * ahead)} left"
        log.info("%s, run %d of %d%s.", place, i + 1, len(cells[task]), left)
        failures += protocol.run(task, [cells[task][i]], folder, smoke)
        behind, ahead = behind + effort, ahead - effort
    return failures


def run(
    router: str,
    workdir: str,
    data: str | None = None,
    overrides: Mapping[str, str] | None = None,
    quick: bool = False,
    smoke: bool = False,
    shard: str | None = None,
) -> int:
    changes = common.parsed(overrides)
    if fixed := [key for key in changes if not key.startswith((schema.ROUTING_OPTIONS, "loss.n"))]:
        raise errors.UserError(
            f"The protocol fixes {fixed[0]}. Only loss.name and model.routing_options.NAME may be "
            "set; for other changes, use widecaps sweep."
        )
    if quick and smoke:
        raise errors.UserError("Give --quick or --smoke, not both.")
    name = f"{protocol.USER} (smoke)" if smoke else protocol.USER
    folder = Path(workdir).expanduser() / ("smoke" if smoke else "quick" if quick else "")
    row = {name: {**changes, "model.routing": router}}
    own = build.router_of(values.updated(values.default_config(), row[name]))
    if own and not smoke and conformance.has_couplings(own):
        row[protocol.flat(name)] = row[name] | {"model.couplings": "flat"}
    tasks = protocol.QUICK if quick else protocol.WHOLE
    count = len(row) * len(protocol.QUICK_SEEDS if quick else protocol.SEEDS)
    cells = {task: protocol.cells(task, row, data, smoke)[:count] for task in tasks}
    config = cells["shots100"][0].config
    loss = build.loss_of(config, build.router_of(config))
    if data and not smoke:
        stored = protocol.finished(protocol.STORED, list(protocol.ROWS))
        for task, (first, *_) in cells.items():
            reuse.check_data(stored[task], first.config)
    mine = list(cells)[sweep.part_of(shard, folder)]
    failures = _train({task: cells[task] for task in mine}, folder, smoke)

    runs = protocol.finished(folder, list(row))
    found = comparison.Comparison.stored().with_rows(list(row), runs, loss)
    legend = f"{name} is {router}. {comparison.METHOD}"
    if len(row) == 1 and not smoke:
        legend += " It has no flat control, since it passes no couplings through routing.coupled."
    if smoke:
        legend += " The smoke row had a few steps on the bundled sample, and compares with nothing."
    keys = protocol.QUICK if quick else comparison.HEADLINE
    plots.write(folder / "plot", found.plot(keys))
    warnings = results.warnings([row for rows in runs.values() for row in rows])
    table = found.overview(None if smoke else name, keys)
    print(typeset.write(folder / "table", table, legend, warnings), end="")
    return int(failures > 0)
