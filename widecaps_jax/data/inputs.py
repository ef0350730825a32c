"""Arrays and files that are given to a trained model: brought to its levels, and checked."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import axes as layouts
from widecaps_jax.data import decode, image_files, tables
from widecaps_jax.data.dataset import Rows
from widecaps_jax.data.readers import columns, containers, pixel_csv
from widecaps_jax.data.scale import Levels, Scale

# For each measure of an image, its mean and deviation over the training images.
Statistics = dict[str, list[float]]
TABLES = (".csv", ".tsv", ".txt")
_SAMPLE_VALUES = 2**22
_LEAST_DEVIATION = 0.02


def levels(
    images: Any, shapes: Sequence[decode.Shape], scale: Scale, axes: str | None = None
) -> Any:
    """A batch of stored values as levels, in one of `shapes` or else resized to the first.

    A data set's own images are levels already. Nothing is rounded.
    """
    are_levels, rank = isinstance(images, Levels | Rows), len(shapes[0]) - 1
    are_levels = are_levels or (getattr(images, "dtype", None) == np.uint8 and scale.keeps_bytes)
    if are_levels and images.shape[1:] in shapes:
        return images
    array = np.asarray(images)
    is_flat = array.ndim == 2 and array.shape[1] == np.prod(shapes[0])
    if array.shape == shapes[0] or (array.ndim <= rank and not is_flat):
        sides = {1: "length", 2: "height, width", 3: "depth, height, width"}[rank]
        raise errors.UserError(
            f"Expected a batch [N, {sides}, channels], not the shape {array.shape}. "
            "For one image, pass image[None]."
        )
    axes = (
        axes if axes and array.ndim in (len(axes), 2) and not isinstance(images, Levels) else None
    )
    try:
        if axes or array.shape[1:] not in shapes:
            array = layouts.arranged(array, "The batch", axes, rank)
        array = array if are_levels else scale.levels(array, is_batch=True)
        if array.shape[1:] in shapes:
            return array
        fitted = [decode.fit(image, shapes[0]) for image in array]
    except errors.UserError:
        raise
    except ValueError as error:
        raise errors.UserError(f"The batch cannot be used: {error}.") from error
    return np.array(fitted, array.dtype).reshape(-1, *shapes[0])


def _rows_of_table(path: str, count: int) -> np.ndarray:
    rows = list(tables.read_rows(Path(path)))
    rows = rows[bool(rows) and not all(map(columns.NUMBER.fullmatch, rows[0][1])) :]  # A header.
    for line, cells in rows:
        if len(cells) != count:
            raise errors.UserError(
                f"{path} line {line} has {len(cells):,} cells, and the model takes {count:,} "
                "values. To score a table that has labels, use eval --data."
            )
    values = [pixel_csv.numbers(cells, f"{path} line {line}") for line, cells in rows]
    return np.reshape(values, (-1, count))


def items_in(path: str, shape: decode.Shape, axes: str | None) -> Iterator[tuple[str, decode.Item]]:
    """The examples in a file, by name: itself, or the rows of a table or of an array of many."""
    rows = None
    if path.lower().endswith(TABLES):
        rows = _rows_of_table(path, int(np.prod(shape)))
    elif path.lower().endswith(".npy") and Path(path).is_file():
        array = containers.entries(Path(path), image_files.NPY)[0].load()
        is_one = array.ndim < len(shape) or (
            array.ndim == len(shape) and shape[-1] in (array.shape[0], array.shape[-1])
        )
        is_one = is_one and array.shape[1:] != shape[:-1]
        rows = None if is_one else array
    if rows is None:
        yield path, path
        return
    axes = axes if axes and rows.ndim in (len(axes), 2) else None
    for i, row in enumerate(layouts.arranged(rows, path, axes, len(shape) - 1)):
        yield f"{path}[{i}]", decode.Deferred(f"{path}[{i}]", row.copy)


def _measures(images: Any) -> dict[str, np.ndarray]:
    """In 0..1, for each image of an evenly spaced sample."""
    step = int(np.prod(images.shape)) // _SAMPLE_VALUES + 1
    pixels = np.asarray(images[::step], np.float32) / 255
    rim, each = np.ones(pixels.shape[1:-1], bool), tuple(range(1, pixels.ndim))
    rim[(slice(1, -1),) * rim.ndim] = False
    return {
        "brightness": pixels.mean(each),
        "contrast": pixels.std(each),
        "brightness at the rim": pixels[:, rim].mean((1, 2)),
    }


def statistics(images: Any) -> Statistics:
    return {
        name: [round(float(x.mean()), 4), round(float(x.std()), 4)]
        for name, x in _measures(images).items()
    }


def unlike_training(images: Any, known: Statistics) -> str | None:
    """A warning, if the batch's mean of a measure lies far from the training images'.

    Images of one class share a look, so even a large batch may lie some deviations away.
    """
    if not len(images):
        return None
    for name, values in _measures(images).items():
        if name in known:
            (mean, deviation), own = known[name], float(values.mean())
            if abs(own - mean) > (2.5 + 3 / len(values) ** 0.5) * max(deviation, _LEAST_DEVIATION):
                return (
                    f"These images are unlike the training images: their {name} is {own:.2f} of "
                    f"white, against {mean:.2f} ± {deviation:.2f}. If they are inverted, or on "
                    "another scale, the predictions mean little."
                )
    return None
