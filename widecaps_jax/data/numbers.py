"""From the labels that a reader found to numbers, for `data.target=number`."""

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import columns
from widecaps_jax.data.readers.base import Part, Reading


def _parsed(part: Part) -> np.ndarray:
    """`[examples, numbers]`. A text holds one example's numbers, with spaces between them."""
    if part.labels.dtype.kind in "biuf":
        return part.labels.astype(float).reshape(len(part.labels), -1)
    rows = [label.replace("−", "-").split() for label in part.labels.astype(str).tolist()]
    for row in rows:
        if not row or len(row) != len(rows[0]) or not all(map(columns.NUMBER.fullmatch, row)):
            raise errors.UserError(
                f"With data.target=number, the label {' '.join(row)!r} in {part.origin} must be a "
                "number. Choose its column with data.label_column."
            )
    grouped = (cell for row in rows for cell in row if "," in cell)
    if (commas := list(grouped)) and all(len(cell.partition(",")[2]) == 3 for cell in commas):
        raise errors.UserError(
            f"In the label {commas[0]!r} in {part.origin}, the comma may be a decimal point or may "
            "mark thousands. Save the numbers with a point, and no mark of thousands."
        )
    return np.array([[cell.replace(",", ".") for cell in row] for row in rows], float)


def names_for(count: int, titles: list[str]) -> list[str]:
    if len(titles) == count:
        return titles
    return [f"{titles[0] if titles else 'y'}{i if count > 1 else ''}" for i in range(count)]


def read(
    origin: str, reading: Reading, parts: list[Part], options: ReadOptions
) -> tuple[list[str], list[np.ndarray]]:
    """The numbers' names, and each part's values."""
    found = list(map(_parsed, parts))
    for part, values in zip(parts, found, strict=True):
        if not np.isfinite(values).all() or values.shape[1] != found[0].shape[1]:
            raise errors.UserError(f"{part.origin} has labels that are missing or not finite.")
    return names_for(found[0].shape[1], [*(reading.titles or options.label_column)]), found
