"""The labelled images that a trained model is measured on."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from widecaps_jax import errors, text
from widecaps_jax.data import Split, grouping, label_sets, loading, options, splitting
from widecaps_jax.data.format1 import loading as format1
from widecaps_jax.data.readers.base import Reading
from widecaps_jax.log import log
from widecaps_jax.runs import datasets
from widecaps_jax.runs.model import Model


def _read(model: Model, path: str, overrides: Mapping[str, Any]) -> tuple[list[str], Split]:
    """Unless the user says how, in the way of the run's own data, where that fits."""
    data, info = model.config.data, model.info
    given = {key.removeprefix("data."): value for key, value in overrides.items()}
    separator = data.label_separator if info.label_lists else ""
    general = {
        "label_separator": separator or label_sets.USUAL if info.multilabel else separator,
        "minus_one_means": data.minus_one_means,
    } | {key: given.pop(key) for key in options.FOR_ANY_FORMAT & given.keys()}

    def examples(reading: Reading) -> tuple[list[str], Split]:
        how = options.ReadOptions.of(**general)
        found = loading.examples_of(path, reading, model.input_shapes, info.scale, data.name, how)
        log.info("%s", text.one_line(" ".join([f"Read as: {reading.format}.", *reading.notes])))
        return found

    def read(keys: Mapping[str, Any]) -> Reading:
        how = options.ReadOptions.of(**{"group_by": data.group_by, **keys, **general})
        return loading.read(path, how)

    unused = {"svhn_extra", "norb_viewpoints", *options.FOR_ANY_FORMAT}
    own = {key: data[key] for key in options.KEYS if key not in unused}
    with contextlib.suppress(errors.UserError):
        if not given and any(value is not None for value in own.values()):
            return examples(read(own))
        if not overrides and not info.pixel_type:
            reading = format1.read(path, options.ReadOptions())
            if set((found := examples(reading))[0]) <= set(model.class_names):
                return found
    return examples(read(given))


def _with_groups(split: Split, group_by: str | None) -> Split:
    """Other data need not have the run's kind of groups."""
    try:
        return grouping.grouped(split, group_by)
    except errors.UserError as error:
        log.warning("%s", text.one_line(f"Images count as independent of each other. {error}"))
        return split


def _matched(model: Model, path: str, names: list[str], labels: np.ndarray) -> np.ndarray:
    """The labels as the model has them."""
    index = {name: i for i, name in enumerate(model.class_names)}
    present = np.flatnonzero(splitting.counts(labels, len(names)))
    if unknown := [repr(names[i]) for i in present if names[i] not in index]:
        raise errors.UserError(
            f"{path} has classes that the model lacks: {errors.listed(unknown)}. The model's are "
            f"{errors.listed(map(repr, model.class_names), 20)}."
        )
    places = np.array([index.get(name, -1) for name in names], int)
    if not model.info.multilabel:
        if labels.ndim == 2:
            raise errors.UserError(
                f"{path} gives {(labels.sum(1) != 1).sum():,} images several classes or none, but "
                "the model chooses one class an image. Leave them out, or train on such data."
            )
        return places[labels]
    if unnamed := [repr(name) for name in index if name not in names]:
        log.warning("%s never names %s: taken as absent.", path, errors.listed(unnamed))
    marks = np.zeros((len(labels), len(model.class_names)), np.int32)
    for i in present.tolist():
        marks[splitting.having(labels, i), places[i]] = 1
    return marks


def examples_for(
    model: Model, path: str | None, overrides: Mapping[str, Any] | None = None
) -> Split:
    """The run's test split, or the data at `path`, with its classes matched by name.

    `overrides` are config keys that say how to read `path`.
    """
    if overrides and (not path or overrides.keys() - {f"data.{key}" for key in options.KEYS}):
        raise errors.UserError(
            f"Only the keys that say how to read --data can be set here: "
            f"{', '.join(f'data.{key}' for key in options.KEYS)}."
        )
    if path is None:
        if not model.config.data.path and not model.config.data.name:
            raise errors.UserError(
                "A weights file does not say where its data is: add --data=PATH."
            )
        try:
            dataset, info = datasets.load_for(model.config, stored=model.info)
        except errors.UserError as error:
            raise errors.UserError(
                f"{error} If the run's data has moved, give --data=PATH."
            ) from error
        source = model.config.data.path or (model.info.by_name and model.config.data.name)
        if not source:  # A weights file that was trained on some other copy of the data.
            if (info.class_names, info.examples) != (model.class_names, model.info.examples):
                raise errors.UserError(
                    f"The model was not trained on {model.config.data.name}: add --data=PATH."
                )
        elif info.changes_from(model.info, None):
            raise errors.UserError(
                f"{source} has changed since training, so its test split is not "
                "the run's. To evaluate on it anyway, give it as --data=PATH."
            )
        return dataset.test
    names, split = _read(model, loading.absolute(path), overrides or {})
    if "data.group_by" not in (overrides or {}):
        split = _with_groups(split, model.config.data.group_by)
    return dataclasses.replace(split, labels=_matched(model, path, names, split.labels))
