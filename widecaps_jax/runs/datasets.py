"""The data that a config asks for, and the record of it that a run keeps."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from widecaps_jax import errors, tasks
from widecaps_jax.config import adapt, values
from widecaps_jax.data import (
    Dataset,
    decode,
    division,
    inputs,
    loading,
    named,
    options,
    subsets,
    variants,
)
from widecaps_jax.data.inputs import Statistics
from widecaps_jax.data.roles import groups
from widecaps_jax.data.table import Table
from widecaps_jax.runs import migrate
from widecaps_jax.runs.data_info import SPLIT_RULES, DataInfo

# Given the data as it was read: the rows of the runs that a run is fine-tuned from.
Inherited = Callable[[Dataset], Table]
Answers = Mapping[str, Any]  # To questions about the data, as keys of `data`.


def plan_of(data: ConfigDict) -> subsets.Plan:
    return subsets.Plan(
        **{field.name: data[field.name] for field in dataclasses.fields(subsets.Plan)}
    )


def _for_task(dataset: Dataset, config: ConfigDict) -> tuple[Dataset, tuple[int, ...], Statistics]:
    """On its canvas and in its pairs; with the shape to decode to, and what training looks like."""
    image_shape, shift = dataset.image_shape, config.augment.shift
    shift = int(adapt.FOR_IMAGES["augment.shift"]) if shift is None else shift
    is_ragged = dataset.train.images.dtype == object
    if config.data.canvas_size and (dataset.noun != "images" or is_ragged):
        raise errors.UserError("data.canvas_size is for two-dimensional images of one size.")
    if side := config.data.canvas_size:
        if side < max(image_shape[:2]):
            raise errors.UserError(f"data.canvas_size={side} cannot hold images of {image_shape}.")
        dataset = dataset.mapped(
            lambda _, split: dataclasses.replace(split, images=decode.on_canvas(split.images, side))
        )
    if config.data.task != "overlap":
        return dataset, image_shape, inputs.statistics(dataset.train.images)
    pairs = variants.overlaid(dataset.train.limited(2000, 0), len(dataset.class_names), shift)
    statistics = inputs.statistics(pairs.images)
    return variants.overlapping(dataset, shift), dataset.image_shape, statistics


def prepared(
    dataset: Dataset,
    config: ConfigDict,
    stored: DataInfo | None = None,
    inherited: Inherited | None = None,
    like: DataInfo | None = None,
) -> tuple[Dataset, DataInfo]:
    """With the config's groups, fold, subsets, canvas and task.

    `stored` is the record of a run that has begun. If this is its data, it gets its own splits.
    A new fold is divided `like` an earlier one.
    """
    data, plan, like = config.data, plan_of(config.data), stored or like
    rules = like.split_rules if like else SPLIT_RULES
    wanted = named.FASHION_CLASSES if data.name in ("fashion_mnist", named.SAMPLE) else ()
    names = migrate.class_names(named.class_names(dataset, wanted), like)
    as_read = subsets.hashed(dataclasses.replace(dataset, class_names=names))
    dataset = migrate.grouped(groups.regrouped(subsets.named(as_read), data.group_by), like)
    listing, own_table = Table.listing(dataset), stored.table if stored else None
    if own_table:
        earlier = own_table.inherited
    else:
        earlier = inherited(as_read) if inherited else Table.empty()
    if data.task:
        variants.check(dataset, data.task)
    dataset = variants.rotated(dataset) if data.task == "rotated" else dataset
    if listed := own_table and own_table.renamed_as(listing):
        dataset = division.as_listed(dataset, listed, data.shots)
    elif rules == SPLIT_RULES:
        dataset = division.drawn(dataset, plan, config.seed, earlier)
    else:
        dataset = migrate.drawn(dataset, plan, config.seed, rules, earlier)
    table = listing.divided_as(dataset) + earlier
    dataset, image_shape, statistics = _for_task(dataset, config)
    mean, std = dataset.normalization()
    settings = tasks.Settings(data.patch_size, config.train.batch_size, config.train.epochs)
    task = stored.task if stored and listed else tasks.fitted(dataset, settings)
    input_shape = task.input_shape(dataset)
    return dataset, DataInfo(
        class_names=names,
        image_shape=image_shape if data.canvas_size else input_shape,
        input_shape=input_shape,
        mean=mean,
        std=std,
        examples={name: len(split) for name, split in dataset.splits.items()},
        total=len(listing),
        fingerprint=dataset.fingerprint(),
        digest=stored.digest if stored and listed else as_read.digest(),
        content_digest=listing.content_digest(),
        group_digest=listing.group_digest(),
        **dataset.scale._asdict(),
        group_by=dataset.group_by,
        rate=dataset.rate,
        resizes=dataset.noun != "signals" or bool(data.image_size),
        statistics=statistics,
        target_name=task.NAME,
        target_details=dict(task.details),
        split_rules=rules,
        by_name=bool(data.name and not data.path),
        read_table=lambda: table,
    )


def path_of(data: ConfigDict) -> str:
    return loading.absolute(data.path or named.fetch(data.name, data.svhn_extra))


def read(
    config: ConfigDict, like: DataInfo | None = None, answers: Answers | None = None
) -> Dataset:
    """All the data that the config names, for `prepared`; read as it was for `like`."""
    data, pools = config.data, bool(plan_of(config.data).folds)
    tasks.find(data.target)
    answers = answers or {}
    how = options.ReadOptions.of(**{key: answers.get(key, data[key]) for key in options.KEYS})
    wanted = loading.wanted_by(data.image_size, answers.get("window", data.window), how)
    wanted = wanted._replace(longest=config.model.backbone_size)
    return loading.read(path_of(data), migrate.wanted(wanted, like, answers), how, pools)


def load_for(
    config: ConfigDict,
    download: bool = True,
    stored: DataInfo | None = None,
    inherited: Inherited | None = None,
    like: DataInfo | None = None,
) -> tuple[Dataset, DataInfo]:
    """`prepared`, for the data that the config names.

    Without `download`, blank images stand in for a data set that is given only by name.
    """
    data, like = config.data, stored or like
    if not download and not data.path and data.name in named.REMOTES:
        return prepared(named.stand_in(data.name, data.image_size), config)

    def attempt(answers: Answers) -> tuple[Dataset, DataInfo]:
        chosen = values.updated(config, {"data.group_by": answers.get("group_by", data.group_by)})
        dataset, info = prepared(read(config, like, answers), chosen, stored, inherited, like)
        return dataset, migrate.info(info, stored) if stored else info

    return migrate.as_it_was_read(attempt, config, like, is_same_run=stored is not None)
