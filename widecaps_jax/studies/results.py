"""`results.csv`: a row for each run. Several processes may add to it."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock

from widecaps_jax import errors, files, text
from widecaps_jax.data import tables
from widecaps_jax.runs import migrate
from widecaps_jax.studies import typeset

Row = dict[str, str]
FORMAT_VERSION = migrate.ROW_FORMATS[-1]
DONE, FAILED = "done", "failed"
# The swept keys are the columns between these two.
_FIRST, _AFTER_KEYS = "run", "status"
_BETWEEN_WARNINGS = " | "


def read_rows(path: Path) -> list[Row]:
    """Also reads a file that a spreadsheet has saved again."""
    lines = [cells for _, cells in tables.read_rows(path)] if path.exists() else []
    if not lines:
        return []
    start = next(
        (i for i, cells in enumerate(lines) if {_FIRST, _AFTER_KEYS} <= set(map(str.lower, cells))),
        None,
    )
    if start is None:
        raise errors.UserError(f"{path} is not a sweep's results. Choose another --workdir.")
    header = lines[start] if _FIRST in lines[start] else [name.lower() for name in lines[start]]
    rows = [
        {
            key: text.from_cell(cell)
            for key, cell in zip(header, cells + [""] * len(header), strict=False)
            if key
        }
        for cells in lines[start + 1 :]
    ]
    for row in rows:
        row["format_version"] = row.get("format_version", "").removesuffix(".0")
        if row["format_version"] not in migrate.ROW_FORMATS:
            raise errors.UserError(
                f"{path} has a row of format version {row.get('format_version')!r}, and this "
                f"release reads up to version {FORMAT_VERSION}. Upgrade widecaps_jax, or mend it."
            )
    return rows


def number(row: Row, column: str) -> float:
    """A spreadsheet may have saved it with a decimal comma."""
    try:
        return float(row[column].replace(",", "."))
    except ValueError as error:
        raise errors.UserError(
            f"The column {column} of results.csv is not numbers: {error}"
        ) from error


def cells_of(result: Mapping[str, Any]) -> Row:
    """A run's result, as its part of a row."""
    row = {key: str(value) for key, value in result.items()}
    return row | {"warnings": _BETWEEN_WARNINGS.join(result.get("warnings", ()))}


def warnings(rows: list[Row]) -> list[str]:
    """Those of the finished runs, for a table's legend."""
    warned = (row for row in rows if row["status"] == DONE and row.get("warnings"))
    return typeset.gathered(
        {row[_FIRST]: row["warnings"].split(_BETWEEN_WARNINGS) for row in warned}
    )


def swept_keys(rows: list[Row]) -> list[str]:
    columns = list(rows[0])
    return columns[columns.index(_FIRST) + 1 : columns.index(_AFTER_KEYS)]


def add_row(path: Path, row: Row) -> None:
    """Replaces any earlier row of the same run. Control characters are spelt out."""
    with filelock.FileLock(path.with_name(".results.lock")):
        rows = [old for old in read_rows(path) if old[_FIRST] != row[_FIRST]]
        rows.append({**row, "format_version": row.get("format_version", FORMAT_VERSION)})
        content = io.StringIO()
        writer = csv.DictWriter(
            content, {key: None for r in rows for key in r}, lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(
            {key: text.to_cell(text.one_line(value)) for key, value in r.items()} for r in rows
        )
        files.write_text(path, content.getvalue())
