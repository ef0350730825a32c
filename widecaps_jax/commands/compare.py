"""`compare`: one router through the common protocol, beside the stored rows."""

from collections.abc import Mapping
from pathlib import Path

from widecaps_jax import errors, files
from widecaps_jax.analysis import plots
from widecaps_jax.commands import common, sweep
from widecaps_jax.config import build, schema
from widecaps_jax.studies import comparison, protocol, typeset


def run(
    router: str,
    workdir: str,
    data: str | None = None,
    overrides: Mapping[str, str] | None = None,
    smoke: bool = False,
    shard: str | None = None,
) -> int:
    changes = common.parsed(overrides)
    if fixed := [key for key in changes if not key.startswith((schema.ROUTING_OPTIONS, "loss.n"))]:
        raise errors.UserError(
            f"The protocol fixes {fixed[0]}. Only loss.name and model.routing_options.NAME may be "
            "set; for other changes, use widecaps sweep."
        )
    name = f"{protocol.USER} (smoke)" if smoke else protocol.USER
    folder = Path(workdir).expanduser() / ("smoke" if smoke else "")
    row = {name: {**changes, "model.routing": router}}
    cells = {task: protocol.cells(task, row, data, smoke) for task in protocol.TASKS}
    config = cells["upright"][0].config
    loss = build.loss_of(config, build.router_of(config))
    mine = list(cells)[sweep.part_of(shard, folder)]
    failures = sum(protocol.run(task, cells[task], folder, smoke) for task in mine)

    runs = protocol.finished(folder, [name])
    found = comparison.Comparison.stored().with_row(name, runs, loss)
    legend = f"{name} is {router}. {comparison.METHOD}"
    if smoke:
        legend += " The smoke row had a few steps on the bundled sample, and compares with nothing."
    files.write_output(folder / "plot.png", plots.png(found.plot()))
    print(typeset.write(folder / "table", found.overview(None if smoke else name), legend), end="")
    return int(failures > 0)
