"""`data.npz`: how the data was read, and a few of its images, for the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from widecaps_jax import files, text
from widecaps_jax.data import Dataset, description, preview
from widecaps_jax.runs import outcomes

FORMAT_VERSION = 1
_FILE = "data.npz"


class Stored(NamedTuple):
    """`lines` is the description. Older files have no `warnings` and no `split_method`."""

    lines: list[str]
    preview: preview.Preview
    warnings: list[str]
    split_method: str


def save(workdir: Path, dataset: Dataset, warnings: Sequence[str] = ()) -> None:
    with files.atomic_path(workdir / _FILE) as scratch:
        np.savez_compressed(
            scratch,
            format_version=FORMAT_VERSION,
            lines=description.describe(dataset),
            warnings=np.array(warnings, str),
            split_method=text.one_line(dataset.split_method),
            **preview.of(dataset)._asdict(),
        )


def load(workdir: Path) -> Stored | None:
    """None for a run that stored none of it."""
    with outcomes.arrays_in(workdir / _FILE) as stored:
        if stored is None or stored["format_version"] != FORMAT_VERSION:
            return None
        return Stored(
            stored["lines"].tolist(),
            preview.Preview(*(stored[k] for k in preview.Preview._fields)),
            list(map(str, stored.get("warnings", ()))),
            str(stored.get("split_method", "")),
        )
