"""`results.csv`: a row for each run. Several processes may add to it."""

import csv
import io
from pathlib import Path

import filelock

from widecaps_jax import errors, files, text
from widecaps_jax.data import tables

Row = dict[str, str]
FORMAT_VERSION = 1
DONE, FAILED = "done", "failed"
# The swept keys are the columns between these two.
_FIRST, _AFTER_KEYS = "run", "status"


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
        if row.get("format_version", "").removesuffix(".0") != str(FORMAT_VERSION):
            raise errors.UserError(
                f"{path} has a row of format version {row.get('format_version')!r}, and this "
                f"release reads version {FORMAT_VERSION}. Upgrade widecaps_jax, or mend the row."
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


def swept_keys(rows: list[Row]) -> list[str]:
    columns = list(rows[0])
    return columns[columns.index(_FIRST) + 1 : columns.index(_AFTER_KEYS)]


def add_row(path: Path, row: Row) -> None:
    """Replaces any earlier row of the same run. Control characters are spelt out."""
    with filelock.FileLock(path.with_name(".results.lock")):
        rows = [old for old in read_rows(path) if old[_FIRST] != row[_FIRST]]
        rows.append({**row, "format_version": str(FORMAT_VERSION)})
        content = io.StringIO()
        writer = csv.DictWriter(
            content, {key: None for r in rows for key in r}, lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(
            {key: text.to_cell(text.one_line(value)) for key, value in r.items()} for r in rows
        )
        files.write_text(path, content.getvalue())
