"""The data that a config asks for, and the record of it that a run keeps."""

import dataclasses
from collections.abc import Callable

from ml_collections import ConfigDict

from widecaps_jax import errors, targets
from widecaps_jax.config import adapt
from widecaps_jax.data import (
    Dataset,
    decode,
    grouping,
    inputs,
    loading,
    named,
    options,
    subsets,
    tasks,
)
from widecaps_jax.data.inputs import Statistics
from widecaps_jax.runs import division, migrate
from widecaps_jax.runs.data_info import SPLIT_RULES, DataInfo
from widecaps_jax.runs.example_table import Table

# Given the data as it was read: the rows of the runs that a run is fine-tuned from.
Inherited = Callable[[Dataset], Table]


def _check_folds(data: ConfigDict) -> None:
    if data.fold >= (data.folds or 1):
        raise errors.UserError(
            f"data.fold={data.fold} counts from 0, and needs data.folds above it, not {data.folds}."
        )
    if data.folds and data.test_limit:
        raise errors.UserError(
            "With folds every image is tested on once, so data.test_limit does not apply. "
            "Add --config.data.test_limit=None."
        )


def _for_task(dataset: Dataset, config: ConfigDict) -> tuple[Dataset, tuple[int, ...], Statistics]:
    """On its canvas and in its pairs; with the shape to decode to, and what training looks like."""
    image_shape, shift = dataset.image_shape, config.augment.shift
    shift = int(adapt.FOR_IMAGES["augment.shift"]) if shift is None else shift
    if config.data.canvas_size and (
        dataset.noun != "images" or dataset.train.images.dtype == object
    ):
        raise errors.UserError("data.canvas_size is for two-dimensional images of one size.")
    if dataset.train.images.dtype == object:
        return dataset, image_shape, {}
    if side := config.data.canvas_size:
        if side < max(image_shape[:2]):
            raise errors.UserError(f"data.canvas_size={side} cannot hold images of {image_shape}.")
        splits = {
            k: dataclasses.replace(s, images=decode.on_canvas(s.images, side))
            for k, s in dataset.splits.items()
        }
        dataset = dataclasses.replace(dataset, **splits)  # type: ignore[arg-type]
    if config.data.task != "overlap":
        return dataset, image_shape, inputs.statistics(dataset.train.images)
    pairs = tasks.overlaid(dataset.train.limited(2000, 0), len(dataset.class_names), shift)
    return tasks.overlapping(dataset, shift), dataset.image_shape, inputs.statistics(pairs.images)


def prepared(
    dataset: Dataset,
    config: ConfigDict,
    stored: DataInfo | None = None,
    inherited: Inherited | None = None,
    split_rules: int = SPLIT_RULES,
) -> tuple[Dataset, DataInfo]:
    """With the config's groups, fold, subsets, canvas and task.

    `stored` is the record of a run that has begun. If this is its data, it gets its own splits.
    """
    data, rules = config.data, stored.split_rules if stored else split_rules
    _check_folds(data)
    names = named.class_names(data.name, dataset.format, dataset.class_names)
    as_read = subsets.hashed(dataclasses.replace(dataset, class_names=names))
    dataset = grouping.regrouped(subsets.named(as_read), data.group_by)
    kind = targets.find(dataset.target)
    listing, own_table = Table.listing(dataset, kind(names)), stored.table if stored else None
    if own_table:
        earlier = own_table.inherited
    else:
        earlier = inherited(as_read) if inherited else Table.empty()
    if data.task:
        tasks.check(dataset, data.task)
    dataset = tasks.rotated(dataset) if data.task == "rotated" else dataset
    if listed := own_table and own_table.renamed_as(listing):
        dataset = division.as_listed(dataset, listed, data.shots)
    elif rules == SPLIT_RULES:
        dataset = division.drawn(dataset, data, config.seed, earlier)
    else:
        dataset = migrate.drawn(dataset, data, config.seed, rules)
    table = listing.divided_as(dataset) + earlier
    dataset, image_shape, statistics = _for_task(dataset, config)
    mean, std = dataset.normalization()
    target = kind.fitted(dataset, config)
    input_shape = target.input_shape(dataset)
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
        window=dataset.scale.window,
        pixel_type=dataset.scale.pixel_type,
        rounded=dataset.scale.rounded,
        statistics=statistics,
        target_name=target.NAME,
        target_details=dict(target.details),
        split_rules=rules,
        by_name=bool(data.name and not data.path),
        read_table=lambda: table,
    )


def path_of(data: ConfigDict) -> str:
    return loading.absolute(data.path or named.fetch(data.name, data.svhn_extra))


def read(config: ConfigDict, stored: DataInfo | None = None) -> Dataset:
    """All the data that the config names, for `prepared`; read as it was for `stored`."""
    data = config.data
    _check_folds(data)
    kind, given = targets.find(data.target), {key: data[key] for key in options.KEYS}
    how = options.ReadOptions.of(**given, rank=stored and len(stored.image_shape) - 1)
    wanted = loading.wanted_by(data.image_size, data.window, how)
    # With no rank, a run that resumes finds its images in the cache.
    wanted = wanted._replace(longest=config.model.backbone_size, rank=None)
    wanted = migrate.wanted(wanted, stored) if stored else wanted
    return kind.read(path_of(data), wanted, how, data.skip_bad_files)


def load_for(
    config: ConfigDict,
    download: bool = True,
    stored: DataInfo | None = None,
    inherited: Inherited | None = None,
    split_rules: int = SPLIT_RULES,
) -> tuple[Dataset, DataInfo]:
    """`prepared`, for the data that the config names.

    Without `download`, blank images stand in for a data set that is given only by name.
    """
    data = config.data
    if not download and not data.path and data.name in named.REMOTES:
        return prepared(named.stand_in(data.name, data.image_size), config)
    dataset, info = prepared(read(config, stored), config, stored, inherited, split_rules)
    return dataset, migrate.info(info, stored) if stored else info
