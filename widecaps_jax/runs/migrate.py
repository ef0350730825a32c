"""What earlier releases stored, brought up to date as it is read.

| Stored | Format | What it lacks |
|---|---|---|
| Run folder | 1 | the window, a digest of all the data, its code, and two keys of the model |
| Run folder | 2 | the table of examples, a target, unrounded pixels and found groups |
| Run folder | 3 | the rule of its groups, answers to what it guessed, and edits to the library |
| Weights file | 2 | as a run folder of format 3 |
| Weights file | 1 | as a run folder of format 2, and how far it was trained |
| A sweep's row | 2 | the answers to questions; and some defaults were others |
| A sweep's row | 1 | some digests; that of its config is of what differed from the defaults |

A run without a table gets one by drawing its splits again, under the rules of its own release.
"""

import dataclasses
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from widecaps_jax import devices, errors, plugins
from widecaps_jax.config import adapt, build, schema, values
from widecaps_jax.data import Dataset, Split, cache, division, hashes, named, splitting, subsets
from widecaps_jax.data.masks import coding
from widecaps_jax.data.roles import groups
from widecaps_jax.data.roles.labels import told_apart
from widecaps_jax.data.table import Table
from widecaps_jax.log import caveat
from widecaps_jax.runs import library_edits
from widecaps_jax.runs.data_info import SPLIT_RULES, DataInfo
from widecaps_jax.runs.own_code import Hashes

RUN_FORMATS = (1, 2, 3, 4)
ROW_FORMATS = ("1", "2", "3")
WEIGHTS_FORMATS = {1: 2, 2: 3, 3: 4}  # Each with the format of the run's record that it holds.
_LIMITS = ("train_limit", "test_limit", "validation_limit", "shots")
_UNRECORDED = {
    **dict.fromkeys(("pixel_type", "statistics", "digest", "code_hashes", "ancestors")),
    **dict.fromkeys(("content_digest", "group_digest", "start_digest")),
    **dict.fromkeys(("multilabel", "label_lists", "by_name"), False),
    "window": [0, 255],
}
BY_ROUTER = "vote_scale_follows_the_routers_loss"  # In a record, until `with_vote_scale`.
KEEPS_BYTES = "keeps_bytes"  # Earlier releases did not scale 8-bit examples among deeper ones.
_ROUNDS = "model.routing_options.iterations"
_MOST_READINGS = 60
Read = tuple[Dataset, DataInfo]


def record(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    """A run's `config.json`, or the same in a weights file, as today's format has it."""
    upgraded = dict(stored) if version > 2 else _as_third(stored, version)
    return upgraded if version > 3 else _as_fourth(upgraded)


def _as_fourth(stored: dict[str, Any]) -> dict[str, Any]:
    """Such a model has its examples' least and greatest values as they are, with no strays."""
    config, details = values.flatten(stored["config"]), dict(stored["target_details"])
    *sides, _ = stored["image_shape"]
    if "coding" in details:
        details["coding"] = own = dict(details["coding"])
        own["others"] = coding.NEAREST if own.pop("are_lossy") else coding.EXACT
        own["has_background"] = own["values"][0] == 0
        details["units"] = [1, 1000, 0.001] if len(sides) == 3 else []  # Files' units went unread.
    is_bright = np.mean(stored["mean"]) + 2 * np.mean(stored["std"]) > 0.125
    is_customary = list(stored["window"]) in ([0, 1], [0, 255], [0, 65535])
    return stored | {
        "target_details": details,
        "photographs": bool(len(sides) == 2 and is_bright and is_customary),
        "clips_strays": False,
        "group_by": config.get("data.group_by"),
        "rate": None,
        "resizes": len(sides) > 1 or bool(config.get("data.image_size")) or sides == [8192],
        "ancestors": stored.get("ancestors") and list(map(_as_fourth, stored["ancestors"])),
    }


def kept_keys(stored: DataInfo) -> tuple[str, ...]:
    """Where a config leaves these open, a run of the first two formats keeps its own."""
    return (
        ("data.group_by", "data.label_separator", "data.target") if stored.split_rules < 3 else ()
    )


def _as_third(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    config = values.flatten(stored["config"])
    by_router = config.get("model.vote_scale") == "by_loss"
    if version == 1:  # Its networks took two settings from the loss.
        reads_logit = config["loss.name"] == "cross_entropy"
        config["model.attention_gates"] = "logit" if reads_logit else "activation"
        by_router = plugins.is_own(config["model.routing"])
    if by_router:
        config["model.vote_scale"] = None
    config |= {"data.group_by": config.get("data.group_by") or "", "data.target": "class"}
    if not stored.get("label_lists"):  # A cell was one class, whatever it held.
        config["data.label_separator"] = ""
    is_cut = any(config.get(f"data.{key}") for key in _LIMITS)
    return {
        **_UNRECORDED,
        **stored,
        "config": config,
        BY_ROUTER: by_router,
        # With no window, each image was taken to be in 0..1, 0..255 or 0..65535, as it fitted.
        "pixel_type": stored.get("pixel_type") or "uint8",
        "rounded": True,
        "target_name": "label_set" if stored.get("multilabel") else "class",
        "target_details": {},
        "class_names": told_apart(stored["class_names"]),
        "split_rules": 2 if stored.get("stratified") else 1,
        "total": None if is_cut else sum(stored["examples"].values()),
    }


def _cut_at_random(dataset: Dataset, data: subsets.Plan, seed: int) -> Dataset:
    dataset = subsets.with_shots(dataset, data.shots, seed)
    for name, split in dataset.splits.items():
        if (fewer := split.limited(getattr(data, f"{name}_limit"), seed)) is not split:
            origin = f"{dataset.origin(name)}, cut at random from {len(split):,}"
            dataset = subsets.replaced(dataset, name, fewer, origin)
    return dataset


def _third_originals(examples: Split) -> np.ndarray:
    """That release knew no copies across groups, nor turned ones among scans."""
    if examples.groups is not None:
        content = examples.groups
    elif examples.images.dtype == object:
        content = examples.content_hashes()[:, hashes.DECODED]
    else:
        return division.originals(examples)
    _, first, which = np.unique(content, return_index=True, return_inverse=True)
    return first[which]


def drawn(dataset: Dataset, data: subsets.Plan, seed: int, rules: int, inherited: Table) -> Dataset:
    """The splits under earlier rules. The third kept any given split whole, as a benchmark's.

    The first two did not look at what a model had seen, and their grouped folds hardly depended on
    the seed. The first cut its limits without regard to class.
    """
    if rules == 3:
        lenient = dataclasses.replace(dataset, is_benchmark=True, group_by="")
        found = division.drawn(lenient, data, seed, inherited, _third_originals)
        return dataclasses.replace(
            found, is_benchmark=dataset.is_benchmark, group_by=dataset.group_by
        )
    fraction = data.validation_fraction
    if data.folds:
        whole, fraction = dataset.pooled(), fraction or subsets.validation_share(dataset)
        if (whole.group_count or len(whole)) < data.folds:
            raise errors.UserError(f"The data is too little for {data.folds} folds.")
        is_held = splitting.folds(whole.labels, data.folds, seed, whole.groups) == data.fold
        origin = f"fold {data.fold} of {data.folds} (from 0) of all the data"
        dataset = dataclasses.replace(dataset, validation=None)
        dataset = subsets.holding_out(dataset, "test", whole, is_held, origin)
    dataset = subsets.with_validation(dataset, fraction, seed)
    return (_cut_at_random if rules == 1 else subsets.cut)(dataset, data, seed)


def with_vote_scale(config: ConfigDict, code: build.CodeByKey | None = None) -> ConfigDict:
    """For a record marked `BY_ROUTER`. It needs the router, so the code must be trusted by now."""
    router = build.router_of(config, code)
    scale = "root" if router and router.loss == "margin" else "one"
    return values.updated(config, {"model.vote_scale": scale})


def with_rounds(config: ConfigDict, stored: ConfigDict, info: DataInfo) -> ConfigDict:
    """An older run of `em` has three rounds without saying so, where its config now says it."""
    flat = values.flatten(config)
    is_unsaid = _is_older(info) and "iterations" not in stored.model.routing_options
    if is_unsaid and config.model.routing == "em" and flat.pop(_ROUNDS, None) == 3:
        return values.updated(flat, {})
    return config


def dtype_of(config: ConfigDict) -> str:
    """Earlier runs stored `auto`, which on any CPU was float32."""
    return "float32" if config.train.dtype == "auto" and devices.are_cpus() else config.train.dtype


def _is_older(stored: DataInfo | None) -> bool:
    return stored is not None and stored.split_rules < SPLIT_RULES


def code_hashes(stored: Hashes | None, now: Hashes, info: DataInfo) -> Hashes:
    """What an older run did not record is taken to be as it is now."""
    if stored is None:  # It can have had only what its config names.
        stored = {key: hashes for key, hashes in now.items() if key in schema.PLUGINS}
    edits = now.get(library_edits.KEY)
    if not edits or library_edits.KEY in stored or not _is_older(info):
        return stored
    caveat(f"This run does not say whether it began with your edits to {errors.listed(edits)}.")
    return stored | {library_edits.KEY: edits}


def wanted(
    asked: cache.Wanted, stored: DataInfo | None, answers: Mapping[str, Any]
) -> cache.Wanted:
    """An older run's examples keep the size, the scale and the coding that they had."""
    if stored is None or not _is_older(stored):
        return asked
    scale = stored.scale._replace(photographs=True) if KEEPS_BYTES in answers else stored.scale
    asked = asked._replace(known=scale, rank=len(stored.image_shape) - 1)
    if "coding" in stored.target_details:
        return asked._replace(coding=coding.Coding(**stored.target_details["coding"]))
    asked = asked._replace(size=stored.image_shape[:1]) if asked.rank == 1 else asked
    return asked if stored.split_rules > 2 else asked._replace(longest=None)


def class_names(found: list[str], stored: DataInfo | None) -> list[str]:
    """Earlier releases gave Fashion-MNIST's names to any IDX files under that data set's config."""
    if stored and _is_older(stored) and set(stored.class_names) <= set(named.FASHION_CLASSES):
        return [named.FASHION_CLASSES[int(x)] if x in [*"0123456789"] else x for x in found]
    return found


def grouped(dataset: Dataset, stored: DataInfo | None) -> Dataset:
    """With the groups that an earlier release found by rules of its own."""
    was_guessed = stored and _is_older(stored) and stored.group_digest and not stored.group_by
    if not (stored and was_guessed and stored.table):
        return dataset
    table, whole = stored.table.own, dataset.pooled()
    then, now = (x[:, hashes.DECODED].tolist() for x in (table.hashes, whole.content_hashes()))
    known: dict[Any, str] = dict(zip(then, table.group, strict=True))
    known |= dict(zip(zip(then, table.name, strict=True), table.group, strict=True))
    found = [
        known.get((x, name), known.get(x, name)) for x, name in zip(now, whole.names, strict=True)
    ]
    return groups.with_all(dataset, np.array(found, object), "")


def regrouped(examples: Split, known: Table) -> Split:
    """Other data for such a model, by whichever rule gives most of the groups that it knows."""
    names = set(known.group) - {""}
    rules = groups.rules_for(examples, [*examples.columns], every=True)
    best = max((own for _, own in rules), key=lambda own: len(names & set(own)), default=())
    return groups.with_groups(examples, best) if names & set(best) else examples


def _readings(attempt: Callable[[dict], Read], answers: dict, errors_: list) -> Iterator[Read]:
    """Those that come of every answer to every question."""
    try:
        yield attempt(answers)
    except errors.UserError as error:
        errors_.append(error)
        for option in error.options:
            if len(errors_) < _MOST_READINGS and answers | option != answers:
                yield from _readings(attempt, answers | option, errors_)


def reading_that_fits(
    attempt: Callable[[dict], Read], fits: Callable[[DataInfo], bool], first: dict
) -> Read:
    """Earlier releases guessed where this one asks. Finds the answers that they gave.

    If none fits, it gives the plainest reading, or the first question.
    """
    failures: list[errors.UserError] = []
    plainest = None
    for guess in ({}, {KEEPS_BYTES: True}, {"input_columns": "*"}, {"label_column": "folder1"}):
        for found in _readings(attempt, first | guess, failures):
            if fits(found[1]):
                return found
            plainest = plainest or (found if not failures else None)
    if plainest is None:
        raise failures[0]
    return plainest


def as_it_was_read(
    attempt: Callable[[dict], Read], config: ConfigDict, stored: DataInfo | None, is_same_run: bool
) -> Read:
    if stored is None or not _is_older(stored):
        return attempt({})

    def fits(found: DataInfo) -> bool:
        if not stored.class_names:  # An ancestor's record.
            return found.has_examples_of(stored)
        if is_same_run:
            return not found.changes_from(stored, None)
        has_content = stored.content_digest in (None, found.content_digest)
        return has_content and found.class_names == stored.class_names

    must_find = stored.group_digest and not stored.table
    first = {} if config.data.group_by is not None or must_find else {"group_by": ""}
    return reading_that_fits(attempt, fits, first)


def info(found: DataInfo, stored: DataInfo) -> DataInfo:
    """The first runs measured their images in another way."""
    if stored.statistics is not None:
        return found
    return dataclasses.replace(found, statistics=None, mean=stored.mean, std=stored.std)


def outcomes(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays of `outcomes.npz`, which at first had no names and only mistakes to show."""
    renamed = {name.replace("mistake_", "shown_"): x for name, x in arrays.items()}
    return (
        renamed if "names" in renamed else renamed | {"names": np.full(len(arrays["labels"]), "")}
    )


def is_older_row(row: Mapping[str, str]) -> bool:
    return row["format_version"] != ROW_FORMATS[-1]


def changed_defaults(config: ConfigDict, noun: str) -> list[str]:
    """The keys that this config leaves open, and that were filled in otherwise for older rows."""
    keys = ("augment.shift", "augment.min_crop_area", "model.share_votes")
    changed = [key for key in keys if noun == "signals" and config[key] is None]
    model = config.model
    if model.routing == "em" and "iterations" not in model.routing_options:
        changed.append(_ROUNDS)
    if model.routing == "self" and model.class_votes is None:
        changed.append("model.class_votes")
    return changed + (["model.hidden_padding"] if model.hidden_padding == "SAME" else [])


def spellings(config: ConfigDict, row: Mapping[str, str]) -> list[ConfigDict]:
    """The config; and for an older row of `em`, without the three rounds that went unsaid."""
    flat = values.flatten(config)
    if not is_older_row(row) or config.model.routing != "em" or flat.pop(_ROUNDS, None) != 3:
        return [config]
    return [config, values.updated(flat, {})]


def is_first_format(row: Mapping[str, str]) -> bool:
    return row["format_version"] == "1"


def differences(config: ConfigDict, ignored: Collection[str]) -> list[tuple[str, Any]]:
    """What a row of format 1 has a digest of: where the config departs from that day's defaults."""
    then = json.loads(Path(__file__).with_name("defaults_of_sweep_1.json").read_bytes())
    then = values.flatten(values.default_config()) | values.flatten(then)
    flat = values.flatten(config)
    flat |= {key: value for key, value in adapt.FOR_IMAGES.items() if flat[key] is None}
    flat["model.class_votes"] = flat["model.class_votes"] is not False
    then["model.class_votes"] = True
    return [(k, v) for k, v in sorted(flat.items()) if k not in ignored and then.get(k) != v]


def row_config(row: Mapping[str, str], keys: list[str], like: ConfigDict) -> ConfigDict | None:
    """What a sweep's row must be, if it differs from `like` in the swept keys alone.

    For rows that have no digest of what a sweep's runs share. None where the keys cannot tell.
    """
    if row.get("rate"):  # A search chose it.
        return None
    try:
        return values.updated(like, {key: values.parse_value(key, row[key]) for key in keys})
    except errors.UserError:
        return None
