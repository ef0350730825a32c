"""The data that a config asks for, and the record of it that a run keeps."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from widecaps_jax import errors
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
from widecaps_jax.data.format1 import loading as format1
from widecaps_jax.data.scale import Scale
from widecaps_jax.log import log


@dataclasses.dataclass(frozen=True)
class DataInfo:
    """`image_shape` is what images are decoded to; a canvas makes `input_shape` larger.

    `window` and `pixel_type` make the `scale`. `digest` is of all the data, before any subset is
    taken. Older records lack these, and `statistics`. Their limits were not `stratified`, and did
    not shorten the validation split; and a cell was one class, not one of `label_lists`.
    `by_name` says that the data was the download of `data.name`, and not some copy.
    """

    class_names: list[str]
    image_shape: tuple[int, ...]
    input_shape: tuple[int, ...]
    mean: list[float]
    std: list[float]
    examples: dict[str, int]
    fingerprint: str
    window: Sequence[float] = (0, 255)
    pixel_type: str | None = None
    statistics: inputs.Statistics | None = None
    digest: str | None = None
    multilabel: bool = False
    stratified: bool = False
    label_lists: bool = False
    by_name: bool = False

    @property
    def names_digest(self) -> str:
        return hashlib.sha256(json.dumps(self.class_names).encode()).hexdigest()

    def changes_from(self, stored: "DataInfo", source: str | None) -> list[str]:
        """How this data, which was read from `source`, differs from what a run recorded."""
        source = source or "the dataset"
        if self.fingerprint != stored.fingerprint or stored.digest not in (None, self.digest):
            return [f"{source} holds other images or labels"]
        pairs = zip(stored.class_names, self.class_names, strict=False)
        renamed = [f"{old!r} is now {new!r}" for old, new in pairs if old != new]
        if self.class_names != stored.class_names:
            return [f"{source} has other class names ({errors.listed(renamed) or 'more or fewer'})"]
        return []

    @property
    def scale(self) -> Scale:
        return Scale((self.window[0], self.window[1]), self.pixel_type)

    def unlike_training(self, images: Any) -> str | None:
        """A warning, if images of `input_shape` are far from those that were trained on."""
        rough = {"brightness": [float(np.mean(self.mean)), float(np.mean(self.std)) / 3]}
        return inputs.unlike_training(images, self.statistics or rough)

    def normalized(self, pixels: Array) -> Array:
        """Pixels in 0..1 as the network takes them."""
        dtype = jnp.promote_types(jnp.result_type(pixels), jnp.float32)
        return (pixels - jnp.array(self.mean, dtype)) / jnp.array(self.std, dtype)

    def probabilities(self, logits: Any) -> Array:
        """With several labels an image each class has its own; else they sum to 1."""
        return jax.nn.sigmoid(logits) if self.multilabel else jax.nn.softmax(logits)

    def framed(self, images: Any) -> Any:
        """Images of `image_shape` as images of `input_shape`."""
        same = images.shape[1:] == self.input_shape
        return images if same else decode.on_canvas(images, self.input_shape[0])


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


def _divided(dataset: Dataset, data: ConfigDict, seed: int, stratified: bool) -> Dataset:
    _check_folds(data)
    dataset = grouping.regrouped(subsets.named(dataset), data.group_by)
    if data.task:
        tasks.check(dataset, data.task)
    dataset = tasks.rotated(dataset) if data.task == "rotated" else dataset
    fraction = data.validation_fraction
    if data.folds:
        own = len(dataset.validation or ())  # It is pooled, and as large a share is held out again.
        fraction = fraction or own / (own + len(dataset.train))
        dataset = subsets.fold_of(dataset, data.folds, data.fold, seed)
    grouping.refuse_shared(dataset)
    dataset = subsets.with_validation(dataset, fraction, seed)
    dataset = subsets.with_shots(dataset, data.shots, seed)
    dataset = subsets.limited(dataset, "train", data.train_limit, seed, stratified)
    limit = data.validation_limit
    if stratified and not limit and (data.shots or data.train_limit):
        limit = subsets.validation_limit(dataset)
    dataset = subsets.limited(dataset, "validation", limit, seed, stratified)
    return subsets.limited(dataset, "test", data.test_limit, seed, stratified)


def prepared(
    dataset: Dataset, config: ConfigDict, stored: DataInfo | None = None
) -> tuple[Dataset, DataInfo]:
    """With the config's groups, fold, subsets, canvas and task; drawn as `stored` was, if given."""
    data, stratified = config.data, stored is None or stored.stratified
    digest = dataset.digest()
    names = named.class_names(data.name, dataset.format, dataset.class_names)
    dataset = _divided(dataset, data, config.seed, stratified)
    splits = dataset.splits
    image_shape = dataset.image_shape
    if side := data.canvas_size:
        if side < max(image_shape[:2]):
            raise errors.UserError(f"data.canvas_size={side} cannot hold images of {image_shape}.")
        splits = {
            k: dataclasses.replace(s, images=decode.on_canvas(s.images, side))
            for k, s in splits.items()
        }
    dataset = dataclasses.replace(dataset, class_names=names, **splits)  # type: ignore[arg-type]
    seen = dataset.train
    if data.task == "overlap":
        image_shape, shift = dataset.image_shape, config.augment.shift
        seen = tasks.overlaid(seen.limited(2000, 0), len(names), shift)
        dataset = tasks.overlapping(dataset, shift)
    examples = {name: len(split) for name, split in dataset.splits.items()}
    shapes = (image_shape, dataset.image_shape)
    info = DataInfo(
        *(dataset.class_names, *shapes, *dataset.normalization(), examples, dataset.fingerprint()),
        *(
            list(dataset.scale.window),
            dataset.scale.pixel_type,
            inputs.statistics(seen.images),
        ),
        digest=digest,
        multilabel=dataset.multilabel,
        stratified=stratified,
        label_lists=stored is None or stored.label_lists,
        by_name=bool(data.name and not data.path),
    )
    return dataset, info


def read(config: ConfigDict, stored: DataInfo | None = None) -> Dataset:
    """All the data that the config names, for `prepared`; read as it was for `stored`."""
    data = config.data
    _check_folds(data)
    how = options.ReadOptions.of(**{key: data[key] for key in options.KEYS})
    if stored and not stored.label_lists:
        how = dataclasses.replace(how, label_separator="")
    dataset = loading.dataset_at(
        _path(data), data.image_size, data.window, data.skip_bad_files, how
    )
    names = named.class_names(data.name, dataset.format, dataset.class_names)
    return dataclasses.replace(dataset, class_names=names)


def _path(data: ConfigDict) -> str:
    return loading.absolute(data.path or named.fetch(data.name, data.svhn_extra))


def _as_first_released(config: ConfigDict, stored: DataInfo) -> tuple[Dataset, DataInfo]:
    """For a run that recorded no window: its own data, by today's rules or else by the first."""
    data, refusal = config.data, None
    try:
        dataset, info = prepared(read(config, stored), config, stored)
        if not info.changes_from(stored, None):
            return dataset, dataclasses.replace(stored, digest=info.digest)
    except errors.UserError as error:
        refusal = error
    given = options.ReadOptions(data.svhn_extra, data.norb_viewpoints)
    if first := format1.load_dataset(_path(data), data.image_size, data.skip_bad_files, given):
        first, first_info = prepared(first, config, stored)
        if not first_info.changes_from(stored, None):
            log.warning(
                "This run began when its data was read differently, and keeps to that reading, "
                "which may be wrong. `widecaps inspect` shows what a new run would get."
            )
            return first, dataclasses.replace(stored, digest=first_info.digest)
    if refusal:
        raise refusal
    return dataset, info


def load_for(
    config: ConfigDict, download: bool = True, stored: DataInfo | None = None
) -> tuple[Dataset, DataInfo]:
    """`stored` is the record of the run that the data is for, if that has begun.

    Without `download`, blank images stand in for a data set that is given only by name.
    """
    data = config.data
    if not download and not data.path and data.name in named.REMOTES:
        return prepared(named.stand_in(data.name, data.image_size), config)
    if stored and not stored.pixel_type:
        return _as_first_released(config, stored)
    return prepared(read(config, stored), config, stored)
