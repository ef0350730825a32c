"""What earlier releases stored, brought up to date as it is read.

| Stored | Format | What it lacks |
|---|---|---|
| Run folder | 1 | the window, a digest of all the data, its code, and two keys of the model |
| Run folder | 2 | the table of examples, a target, unrounded levels and found groups |
| Weights file | 1 | as a run folder of format 2, and how far it was trained |
| A sweep's row | 1 | some digests; that of its config is of what differed from the defaults |

A run without a table gets one by drawing its splits again, under the rules of its own release.
"""

import dataclasses
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from widecaps_jax import devices, errors, parts
from widecaps_jax.config import adapt, build, values
from widecaps_jax.data import Dataset, cache, classes, grouping, splitting, subsets
from widecaps_jax.runs.data_info import DataInfo

RUN_FORMATS = (1, 2, 3)
ROW_FORMATS = ("1", "2")
WEIGHTS_FORMATS = {1: 2, 2: 3}  # Each with the format of the run's record that it holds.
_LIMITS = ("train_limit", "test_limit", "validation_limit", "shots")
_UNRECORDED = {
    **dict.fromkeys(("pixel_type", "statistics", "digest", "code_hashes", "ancestors")),
    **dict.fromkeys(("content_digest", "group_digest", "start_digest")),
    **dict.fromkeys(("multilabel", "label_lists", "by_name"), False),
    "window": [0, 255],
}
BY_ROUTER = "vote_scale_follows_the_routers_loss"  # In a record, until `with_vote_scale`.
# Where a config leaves these open, a run that has begun keeps its own.
KEPT = ("data.group_by", "data.label_separator", "data.target")


def record(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    """A run's `config.json`, or the same in a weights file, as today's format has it."""
    if version == RUN_FORMATS[-1]:
        return dict(stored)
    config = values.flatten(stored["config"])
    by_router = config.get("model.vote_scale") == "by_loss"
    if version == 1:  # Its networks took two settings from the loss.
        reads_logit = config["loss.name"] == "cross_entropy"
        config["model.attention_gates"] = "logit" if reads_logit else "activation"
        by_router = parts.is_own(config["model.routing"])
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
        "class_names": classes.told_apart(stored["class_names"]),
        "split_rules": 2 if stored.get("stratified") else 1,
        "total": None if is_cut else sum(stored["examples"].values()),
    }


def _cut_at_random(dataset: Dataset, data: ConfigDict, seed: int) -> Dataset:
    dataset = subsets.with_shots(dataset, data.shots, seed)
    for name, split in dataset.splits.items():
        if (fewer := split.limited(data[f"{name}_limit"], seed)) is not split:
            origin = f"{dataset.origin(name)}, cut at random from {len(split):,}"
            dataset = subsets.replaced(dataset, name, fewer, origin)
    return dataset


def drawn(dataset: Dataset, data: ConfigDict, seed: int, rules: int) -> Dataset:
    """The splits under earlier rules. Neither looked at what a model had seen, and their grouped
    folds hardly depended on the seed. The first cut its limits without regard to class.
    """
    fraction = data.validation_fraction
    if data.folds:
        whole, fraction = dataset.pooled(), fraction or subsets.validation_share(dataset)
        if (whole.group_count or len(whole)) < data.folds:
            raise errors.UserError(f"The data is too little for {data.folds} folds.")
        is_held = splitting.folds(whole.labels, data.folds, seed, whole.groups) == data.fold
        origin = f"fold {data.fold} of {data.folds} (from 0) of all the data"
        dataset = dataclasses.replace(dataset, validation=None)
        dataset = subsets.holding_out(dataset, "test", whole, is_held, origin)
    grouping.refuse_shared(dataset)
    dataset = subsets.with_validation(dataset, fraction, seed)
    return (_cut_at_random if rules == 1 else subsets.cut)(dataset, data, seed)


def with_vote_scale(config: ConfigDict, code: build.CodeByKey | None = None) -> ConfigDict:
    """For a record marked `BY_ROUTER`. It needs the router, so the code must be trusted by now."""
    router = build.router_of(config, code)
    scale = "root" if router and router.loss == "margin" else "one"
    return values.updated(config, {"model.vote_scale": scale})


def dtype_of(config: ConfigDict) -> str:
    """Earlier runs stored `auto`, which on any CPU was float32."""
    return "float32" if config.train.dtype == "auto" and devices.are_cpus() else config.train.dtype


def wanted(asked: cache.Wanted, stored: DataInfo) -> cache.Wanted:
    """An older run's images keep the size and the one, rounded scale that they had."""
    if stored.split_rules > 2:
        return asked
    return asked._replace(known=stored.scale, longest=None, rank=2)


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


def is_first_format(row: Mapping[str, str]) -> bool:
    return row["format_version"] == "1"


def differences(config: ConfigDict, ignored: Collection[str]) -> list[tuple[str, Any]]:
    """What a row of format 1 has a digest of: where the config departs from that day's defaults."""
    then = json.loads(Path(__file__).with_name("defaults_of_sweep_1.json").read_bytes())
    then, flat = (
        values.flatten(values.default_config()) | values.flatten(then),
        values.flatten(config),
    )
    flat |= {key: value for key, value in adapt.FOR_IMAGES.items() if flat[key] is None}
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
