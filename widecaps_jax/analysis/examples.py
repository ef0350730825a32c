"""The labelled images that a trained model is measured on."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from widecaps_jax import errors, text
from widecaps_jax.data import Split, grouping, hashes, label_sets, loading, named, options
from widecaps_jax.log import caveat, caveats, log
from widecaps_jax.runs import datasets, seen
from widecaps_jax.runs.lineage import Lineage
from widecaps_jax.runs.model import Model
from widecaps_jax.targets import Answers
from widecaps_jax.targets.answers import Scores


def _read(model: Model, path: str, overrides: Mapping[str, Any]) -> loading.Examples:
    """Unless the user says how, in the way of the run's own data, where that fits."""
    data = model.config.data
    given = {key.removeprefix("data."): value for key, value in overrides.items()}
    general = {
        "label_separator": data.label_separator or label_sets.USUAL
        if model.multilabel
        else data.label_separator,
        "minus_one_means": data.minus_one_means,
        "target": data.target or "class",
        "rank": len(model.image_shape) - 1,
    } | {key: given.pop(key) for key in options.FOR_ANY_FORMAT & given.keys()}

    def read(keys: Mapping[str, Any]) -> loading.Examples:
        how = options.ReadOptions.of(**{"group_by": data.group_by, **keys, **general})
        return model.target.read_other(path, model.intake, how)

    unused = {"svhn_extra", "norb_viewpoints", *options.FOR_ANY_FORMAT} - {"axes"}
    own = {key: data[key] for key in options.KEYS if key not in unused}
    with contextlib.suppress(errors.UserError):
        if not given and any(value is not None for value in own.values()):
            return read(own)
    return read(given)


def _with_groups(split: Split, group_by: str | None, must: bool) -> tuple[Split, str | None]:
    """Other data need not have the run's kind of groups."""
    try:
        return grouping.grouped(split, group_by)
    except errors.UserError as error:
        if must:
            raise
        caveat(text.one_line(f"Images count as independent of each other. {error}"))
        return split, None


def _own(model: Model, score_seen: bool) -> seen.Screened:
    config = model.config
    if not config.data.path and not config.data.name:
        raise errors.UserError("A weights file does not say where its data is: add --data=PATH.")
    inherited = Lineage.before(config, model.info).inherited(config)
    try:
        dataset, info = datasets.load_for(config, stored=model.info, inherited=inherited)
    except errors.UserError as error:
        raise errors.UserError(f"{error} If the run's data has moved, give --data=PATH.") from error
    source = config.data.path or (model.info.by_name and config.data.name)
    if not source:  # A weights file that was trained on some other copy of the data.
        if (info.class_names, info.examples) != (model.class_names, model.info.examples):
            raise errors.UserError(
                f"The model was not trained on {config.data.name}: add --data=PATH."
            )
    elif info.changes_from(model.info, None):
        raise errors.UserError(
            f"{source} has changed since training, so its test split is not the run's. To "
            "evaluate on the images that the model has not seen, give it as --data=PATH."
        )
    return seen.of_test_split(dataset, info, config, score_seen)


def _other(model: Model, path: str, how: Mapping[str, Any], score_seen: bool) -> seen.Screened:
    found = _read(model, whole := loading.absolute(path), how)
    log.info("%s", text.one_line(" ".join([f"Read as: {found.format}.", *found.notes])))
    group_by = how.get("data.group_by", model.config.data.group_by)
    split, shown = _with_groups(found.split, group_by, "data.group_by" in how)
    names = named.class_names(model.config.data.name, found.format, found.class_names)
    split = dataclasses.replace(split, labels=model.target.matched(path, names, split.labels))
    lineage = Lineage.of(model.config, model.info)
    rows = lineage.rows_for(whole, found.total, found.is_held_out)
    if lineage.unlisted(rows) and not found.is_held_out:
        log.info(
            "Some of the model's training data is known only as a whole, and this is not that "
            "whole. If it holds a part of it, that part cannot be left out."
        )
    return seen.screened(split, rows, model.config, found.is_held_out, score_seen, bool(shown))


def screened_for(
    model: Model, path: str | None, overrides: Mapping[str, Any] | None = None
) -> seen.Screened:
    """The run's test split, or the data at `path` with its classes matched by name, less what the
    model has seen.

    `overrides` are config keys that say how to read `path`, and `data.score_seen`.
    """
    how = dict(overrides or {})
    score_seen = how.pop("data.score_seen", False) is True
    if how and (not path or how.keys() - {f"data.{key}" for key in options.KEYS}):
        raise errors.UserError(
            f"Only data.score_seen, and the keys that say how to read --data, can be set here: "
            f"{', '.join(f'data.{key}' for key in options.KEYS)}."
        )
    return _own(model, score_seen) if path is None else _other(model, path, how, score_seen)


def examples_for(
    model: Model, path: str | None, overrides: Mapping[str, Any] | None = None
) -> Split:
    return screened_for(model, path, overrides).examples


def scores_of(model: Model, answers: Answers, chosen: seen.Screened, warnings: list[str]) -> Scores:
    """What `eval --json` prints."""
    return model.target.score(answers, model.config) | chosen.counts | {"warnings": warnings}


def scores_of_arrays(model: Model, images: Any, labels: Any, groups: Any) -> Scores:
    levels, labels = model.target.levels(images, model.intake), model.target.given(labels)
    if not len(levels) == len(labels) == len(labels if groups is None else groups) > 0:
        raise errors.UserError(f"{len(levels):,} examples need as many labels, and groups if any.")
    groups = None if groups is None else np.asarray(groups).astype(str).astype(object)
    each = (np.asarray(getattr(x, "levels", x)) for x in levels[:])
    kept = (np.rint(x) if model.info.scale.dtype == np.uint8 else x for x in each)
    content = hashes.of_bytes(np.ascontiguousarray(x, model.info.scale.dtype) for x in kept)
    split = Split(levels, labels, groups=groups, hashes=np.stack([content, content], 1))
    with caveats() as warnings:
        chosen = seen.Screened(split)
        if table := model.info.table:
            chosen = seen.screened(split, table, model.config, False, model.config.data.score_seen)
        return scores_of(model, model.answers(chosen.examples), chosen, warnings)
