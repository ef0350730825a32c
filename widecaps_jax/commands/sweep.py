"""`sweep`: trains every combination, and prints the table. Exits with 1 if a run failed."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from widecaps_jax import errors, slurm
from widecaps_jax.commands import common
from widecaps_jax.studies import grid, measures, runner, summary
from widecaps_jax.studies.search import Search


def part_of(shard: str | None, workdir: Path) -> slice:
    if shard is None:
        part, parts = slurm.array_share(workdir)
        return slice(part, None, parts)
    found = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not found or int(found[1]) >= int(found[2]):
        raise errors.UserError(f"--shard must be I/N with I from 0 to N - 1, not {shard!r}.")
    return slice(int(found[1]), None, int(found[2]))


def run(
    workdir: str,
    config: str | None = None,
    overrides: Mapping[str, str] | None = None,
    over: Sequence[str] = (),
    sweep: str | None = None,
    shard: str | None = None,
    equivariance: bool = False,
    baseline: str | None = None,
) -> int:
    chosen = grid.load_grid(sweep) if sweep else grid.Grid()
    chosen.config = config or chosen.config
    chosen.over.update(map(grid.parse_over, over))
    cells, folder = chosen.cells(common.parsed(overrides)), Path(workdir).expanduser()
    baseline = summary.checked_baseline(baseline or chosen.baseline, [cell.keys for cell in cells])
    names = dict.fromkeys([*chosen.measures, "equivariance"] if equivariance else chosen.measures)
    if unknown := sorted(names.keys() - measures.BY_NAME.keys()):
        raise errors.unknown_name("entry of TAKE:", unknown[0], measures.BY_NAME)
    taken = [measures.BY_NAME[name] for name in names]
    failures = runner.run_cells(
        cells[part_of(shard, folder)], folder, taken, Search.of(chosen.search)
    )
    print(summary.write(folder, baseline), end="")
    return int(failures > 0)
