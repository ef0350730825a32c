"""What a user should know about their data before training starts."""

from collections.abc import Sequence
from typing import Any

from widecaps_jax import text
from widecaps_jax.data import leaks
from widecaps_jax.data.dataset import Dataset
from widecaps_jax.units import times


def _pixels(dataset: Dataset) -> list[str]:
    if not (stock := dataset.stock):
        return []
    sizes = " to ".join(map(times, dict.fromkeys([stock.smallest, stock.largest])))
    stored = (
        f"Stored, in a sample: {sizes}, with values from {stock.values[0]:g} to {stock.values[1]:g}"
    )
    return [f"{stored} ({dataset.scale.pixel_type}). Window: {dataset.scale}."]


def summary(dataset: Dataset) -> dict[str, Any]:
    """What `describe` says, as JSON."""
    return {
        "format": dataset.format,
        "classes": dataset.class_names,
        "counts": {name: len(split) for name, split in dataset.splits.items()},
        "target": dataset.target,
        "image_shape": dataset.image_shape,
        "stored": dataset.stock and dataset.stock._asdict(),
        **dataset.scale._asdict(),
        "multilabel": dataset.multilabel,
        "split_method": dataset.split_method,
        "notes": dataset.notes,
    }


def headline(dataset: Dataset) -> str:
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    about = "about " if dataset.train.images.dtype == object else ""
    return f"Data: {dataset.format}; {sizes} {dataset.noun} of {about}{times(dataset.image_shape)}."


def describe(dataset: Dataset, labels: Sequence[str] = ()) -> list[str]:
    """Lines for a terminal: the format and sizes, the `labels`, splits, pixels and notes."""
    lines = [headline(dataset), *labels, dataset.split_method, *_pixels(dataset), *dataset.notes]
    return list(map(text.one_line, lines))


def leak_warnings(dataset: Dataset) -> list[str]:
    """Near-copies that span training and test. Reads all of their images."""
    return list(map(text.one_line, leaks.warnings(dataset)))
