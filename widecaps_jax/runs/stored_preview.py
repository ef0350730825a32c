"""`data.npz`: how the data was read, and a few of its images, for the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import files, text
from widecaps_jax.data import Dataset, description, preview
from widecaps_jax.reports import Report
from widecaps_jax.runs import outcomes

FORMAT_VERSION = 1
_FILE = "data.npz"


class Stored(NamedTuple):
    """`lines` is the description. With no `row_names`, the preview's rows are the classes."""

    lines: list[str]
    preview: preview.Preview
    warnings: list[str]
    split_method: str
    row_names: list[str]


def save(workdir: Path, dataset: Dataset, report: Report, warnings: Sequence[str] = ()) -> None:
    shown, row_names = report.preview(dataset)
    with files.atomic_path(workdir / _FILE) as scratch:
        np.savez_compressed(
            scratch,
            format_version=FORMAT_VERSION,
            lines=description.describe(dataset, report.describe(dataset)),
            warnings=np.array(warnings, str),
            split_method=text.one_line(dataset.split_method),
            row_names=np.array([*map(text.printable, row_names)]),
            **shown._asdict(),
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
            list(map(str, stored.get("row_names", ()))),
        )


def warnings_of(workdir: Path, result: Mapping[str, Any] | None) -> list[str]:
    """All of a result's; or else those about the data, which are known from the start."""
    if result and "warnings" in result:
        return result["warnings"]
    return stored.warnings if (stored := load(workdir)) else []
