"""The labelled images that a trained model is measured on."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from widecaps_jax import errors, text
from widecaps_jax.data import Split, loading, options
from widecaps_jax.data.format1 import loading as format1
from widecaps_jax.data.readers.base import Reading
from widecaps_jax.log import log
from widecaps_jax.runs import datasets
from widecaps_jax.runs.model import Model


def _read(model: Model, path: str, overrides: Mapping[str, Any]) -> tuple[list[str], Split]:
    """Unless the user says how, in the way of the run's own data, where that fits."""
    data = model.config.data

    def examples(reading: Reading) -> tuple[list[str], Split]:
        found = loading.examples_of(
            path, reading, model.input_shapes, model.info.scale, data.name, options.ReadOptions()
        )
        log.info("%s", text.one_line(" ".join([f"Read as: {reading.format}.", *reading.notes])))
        return found

    own = {key: data[key] for key in options.KEYS if key not in ("svhn_extra", "norb_viewpoints")}
    with contextlib.suppress(errors.UserError):
        if not overrides and any(value is not None for value in own.values()):
            return examples(loading.read(path, options.ReadOptions.of(**own)))
        if not overrides and not model.info.pixel_type:
            reading = format1.read(path, options.ReadOptions())
            if set((found := examples(reading))[0]) <= set(model.class_names):
                return found
    given = {key.removeprefix("data."): value for key, value in overrides.items()}
    return examples(loading.read(path, options.ReadOptions.of(**given)))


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
        if not model.config.data.path:  # A weights file may come from another copy of the data.
            if (info.class_names, info.examples) != (model.class_names, model.info.examples):
                raise errors.UserError(
                    f"The model was not trained on {model.config.data.name}: add --data=PATH."
                )
        elif info.changes_from(model.info, None):
            raise errors.UserError(
                f"{model.config.data.path} has changed since training, so its test split is not "
                "the run's. To evaluate on it anyway, give it as --data=PATH."
            )
        return dataset.test
    names, split = _read(model, loading.absolute(path), overrides or {})
    index = {name: i for i, name in enumerate(model.class_names)}
    if unknown := [repr(names[i]) for i in np.unique(split.labels) if names[i] not in index]:
        raise errors.UserError(
            f"{path} has classes that the model lacks: {errors.listed(unknown)}. The model's are "
            f"{errors.listed(map(repr, model.class_names), 20)}."
        )
    labels = np.array([index.get(name, -1) for name in names])[split.labels]
    return dataclasses.replace(split, labels=labels)
