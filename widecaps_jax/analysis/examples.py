"""The labelled images that a trained model is measured on."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from widecaps_jax import errors, text
from widecaps_jax.data import Split, cache, hashes, loading, named, options
from widecaps_jax.data.masks.coding import Coding
from widecaps_jax.data.roles import labels as label_cells
from widecaps_jax.data.table import Table
from widecaps_jax.log import caveat, caveats, log
from widecaps_jax.runs import datasets, migrate, seen
from widecaps_jax.runs.lineage import Lineage
from widecaps_jax.runs.model import Predictor
from widecaps_jax.tasks import Answers
from widecaps_jax.tasks.answers import Scores

# The keys that say where things are in a run's own data, and may say so of other data too.
_OF_LAYOUT = (
    *("include", "exclude", "file_column", "input_columns", "axes", "label_column"),
    *("label_pattern", "split_column", "norb_stereo"),
)


def reading_keys(overrides: Mapping[str, Any]) -> dict[str, Any]:
    if overrides.keys() - {f"data.{key}" for key in options.KEYS}:
        raise errors.UserError(
            "Only data.score_seen, and the keys that say how to read other data, can be set here: "
            f"{', '.join(f'data.{key}' for key in options.KEYS)}."
        )
    return {key.removeprefix("data."): value for key, value in overrides.items()}


def layout_of(model: Predictor) -> dict[str, Any]:
    return {key: model.config.data[key] for key in _OF_LAYOUT}


def _read(model: Predictor, path: str, given: Mapping[str, Any]) -> loading.Held:
    """Unless the user says how, in the way of the run's own data, where that fits."""
    data, intake, shape = model.config.data, model.intake, model.image_shape
    general = {
        "label_separator": data.label_separator
        or (label_cells.USUAL if model.multilabel else data.label_separator),
        "minus_one_means": data.minus_one_means,
        "target": data.target or options.CLASS,
        "group_by": model.info.group_by,
        "rank": len(shape) - 1,
    }
    coding = model.task.details.get("coding")
    is_resized = intake.resizes and not coding
    wanted = cache.Wanted(
        shape[:-1] if is_resized else None,
        shape[-1],
        known=intake.scale,
        rank=len(shape) - 1,
        rate=intake.rate,
    )
    wanted = wanted._replace(
        coding=coding and Coding(**coding), others=tuple(intake.shapes) if is_resized else ()
    )

    def read(keys: Mapping[str, Any]) -> loading.Held:
        how = options.ReadOptions.of(**{**general, **keys})
        return loading.held_out(path, wanted._replace(axes=how.axes), how)

    if any((own := layout_of(model)).values()):
        with contextlib.suppress(errors.UserError):
            return read({**own, **given})
    return read(given)


def _own(model: Predictor, score_seen: bool) -> seen.Screened:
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
    chosen = seen.of_test_split(dataset, info, config, score_seen)
    assert info.table is not None
    return _unless_unknown(chosen, Lineage.before(config, model.info), info.table)


def _grouped(model: Predictor, split: Split, known: Table, asked: str | None) -> Split:
    if split.groups is None and asked:
        raise errors.UserError(
            f"data.group_by: the data has no column {asked!r}, and no path matches it."
        )
    if asked is None and model.info.group_by != "" and not model.info.group_by:
        split = migrate.regrouped(split, known) if any(known.group) else split
    if split.groups is None and asked is None and (model.info.group_by or any(known.group)):
        caveat(
            "This data lacks the groups of the model's own, so its examples count as strangers, "
            "to each other and to the model. Name its groups with data.group_by."
        )
    return split


def _unless_unknown(chosen: seen.Screened, lineage: Lineage, known: Table) -> seen.Screened:
    if not lineage.unlisted(known):
        return chosen
    caveat(seen.UNKNOWN)
    return chosen._replace(seen=None)


def _other(model: Predictor, path: str, how: Mapping[str, Any], score_seen: bool) -> seen.Screened:
    dataset, split, is_held_out, total = _read(model, whole := loading.absolute(path), how)
    log.info("%s", text.one_line(" ".join([f"Read as: {dataset.format}.", *dataset.notes])))
    if len(dataset.image_shape) != len(model.image_shape):
        raise errors.UserError(
            f"{path} holds {dataset.noun}, and the model takes {model.info.noun}."
        )
    names = named.class_names(dataset, model.class_names)
    split = dataclasses.replace(split, labels=model.task.matched(path, names, split.labels))
    lineage = Lineage.of(model.config, model.info)
    known = lineage.rows_for(whole, total)
    split = _grouped(model, split, known, how.get("group_by"))
    chosen = seen.screened(
        split, known, model.config, score_seen, is_held_out, dataset.is_benchmark
    )
    return _unless_unknown(chosen, lineage, known)


def screened_for(
    model: Predictor, path: str | None, overrides: Mapping[str, Any] | None = None
) -> seen.Screened:
    """The run's test split, or the data at `path` with its classes matched by name, less what the
    model has seen.

    `overrides` are config keys that say how to read `path`, and `data.score_seen`.
    """
    how = dict(overrides or {})
    score_seen = how.pop("data.score_seen", False) is True
    if (how := reading_keys(how)) and not path:
        raise errors.UserError(f"data.{min(how)} says how to read --data, which is not given.")
    return _own(model, score_seen) if path is None else _other(model, path, how, score_seen)


def examples_for(
    model: Predictor, path: str | None, overrides: Mapping[str, Any] | None = None
) -> Split:
    return screened_for(model, path, overrides).examples


def scores_of(
    model: Predictor, answers: Answers, chosen: seen.Screened, warnings: list[str]
) -> Scores:
    """What `eval --json` prints."""
    return (
        model.task.score(answers, model.config.train.positive_class)
        | chosen.counts
        | {"warnings": warnings}
    )


def scores_of_arrays(model: Predictor, images: Any, labels: Any, groups: Any) -> Scores:
    scaled, labels = model.task.scaled(images, model.intake), model.task.given(labels)
    if not len(scaled) == len(labels) == len(labels if groups is None else groups) > 0:
        raise errors.UserError(f"{len(scaled):,} examples need as many labels, and groups if any.")
    groups = None if groups is None else np.asarray(groups).astype(str).astype(object)
    each = (np.asarray(getattr(x, "scaled", x)) for x in scaled[:])
    kept = (np.rint(x) if model.info.scale.dtype == np.uint8 else x for x in each)
    content = hashes.of_bytes(np.ascontiguousarray(x, model.info.scale.dtype) for x in kept)
    split = Split(scaled, labels, groups=groups, hashes=np.stack([content, content], 1))
    with caveats() as warnings:
        lineage = Lineage.of(model.config, model.info)
        chosen = seen.screened(split, lineage.listed, model.config, model.config.data.score_seen)
        chosen = _unless_unknown(chosen, lineage, lineage.listed)
        return scores_of(model, model.answers(chosen.examples), chosen, warnings)
