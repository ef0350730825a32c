"""`inspect`: how the data is read, before any training."""

from collections.abc import Mapping
from json import dumps
from pathlib import Path

import numpy as np

from widecaps_jax import errors, files, text
from widecaps_jax.commands import common
from widecaps_jax.config import default_config, load_config, values
from widecaps_jax.data import Dataset, description, preview
from widecaps_jax.log import log
from widecaps_jax.runs import datasets

_LISTED_CLASSES = 200


def _is_an_example(path: Path, dataset: Dataset) -> bool:
    names = (
        name for split in dataset.splits.values() if split.files is not None for name in split.files
    )
    whole = path.expanduser().absolute().as_posix()
    return path.expanduser().exists() and any(whole.endswith(f"/{name}") for name in names)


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
    dataset, _ = datasets.load_for(chosen)
    if out and _is_an_example(Path(out), dataset):
        raise errors.UserError(f"--out={out} is one of the images. Name another file.")
    summary = description.summary(dataset)
    warnings = [*description.class_warnings(dataset), *description.leak_warnings(dataset)]
    if json:
        print(dumps(summary | {"warnings": warnings}))
    else:
        headline, _, *details = description.describe(dataset)
        counts = np.array(list(summary["class_counts"].values())).T.tolist()
        rows = [[text.one_line(n), *c] for n, c in zip(dataset.class_names, counts, strict=True)]
        print(headline, *details, sep="\n", end="\n\n")
        common.print_table(
            [["Class", *map(str.capitalize, dataset.splits)], *rows[:_LISTED_CLASSES]]
        )
        if len(rows) > _LISTED_CLASSES:
            print(f"and {len(rows) - _LISTED_CLASSES:,} more classes, which --json lists")
    for warning in warnings:
        log.warning("%s", warning)
    if out:
        from widecaps_jax.analysis import plots, sheet  # Matplotlib is slow to import.

        files.write_output(
            Path(out), plots.png(sheet.draw(preview.of(dataset), dataset.class_names))
        )
        log.info("Wrote %s.", out)
