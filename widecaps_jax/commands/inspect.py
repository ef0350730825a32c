"""`inspect`: how the data is read, before any training."""

from collections.abc import Mapping
from json import dumps
from pathlib import Path

from widecaps_jax import errors, files, reports
from widecaps_jax.commands import common
from widecaps_jax.config import default_config, load_config, values
from widecaps_jax.data import description
from widecaps_jax.log import log
from widecaps_jax.runs import datasets

_LISTED_CLASSES = 200


def run(
    data: str | None = None,
    config: str | None = None,
    overrides: Mapping[str, str] | None = None,
    out: str | None = None,
    json: bool = False,
) -> None:
    changes = ({"data.path": data} if data else {}) | common.parsed(overrides)
    chosen = values.updated(load_config(config) if config else default_config(), changes)
    if not chosen.data.path and not chosen.data.name:
        raise errors.UserError(
            "The command inspect needs --data=PATH, or a --config that names data."
        )
    if out and Path(out).suffix.lower() != ".png":
        raise errors.UserError(f"--out must name a .png file, not {out}.")
    try:
        dataset, info = datasets.load_for(chosen)
    except errors.UserError as error:
        if json and error.options:
            print(dumps({"question": str(error), "options": error.options}))
        raise
    assert info.table is not None
    report, (doubtful, warnings) = reports.of(info.task), info.table.doubts()
    counts = report.counts(dataset)
    warnings += [*report.warnings(dataset), *description.leak_warnings(dataset)]
    if json:
        found = {"class_counts": counts, "warnings": warnings}
        print(dumps(description.summary(dataset) | doubtful | found))
    else:
        print(*description.describe(dataset, report.describe(dataset)), sep="\n")
    if counts and not json:
        rows = list(zip(dataset.class_names, *counts.values(), strict=True))
        print()
        common.print_table([["Class", *map(str.capitalize, counts)], *rows[:_LISTED_CLASSES]])
        if len(rows) > _LISTED_CLASSES:
            print(f"and {len(rows) - _LISTED_CLASSES:,} more classes, which --json lists")
    for warning in warnings:
        log.warning("%s", warning)
    if out:
        from widecaps_jax import plots  # Matplotlib is slow to import.
        from widecaps_jax.analysis import sheet

        files.write_output(
            Path(out), plots.png(sheet.draw(*report.preview(dataset), dataset.scale))
        )
        log.info("Wrote %s.", out)
