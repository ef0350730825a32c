"""TensorFlow Datasets, prepared as TFRecord, ArrayRecord or Parquet. Needs no TensorFlow."""

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from widecaps_jax import errors, files, text
from widecaps_jax.data import decode, label_sets
from widecaps_jax.data.binary import signature
from widecaps_jax.data.naming import split_in
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import base, norb
from widecaps_jax.data.source import Source

NAME = "TFDS"
NEEDS_SIBLINGS = True
OPTIONS = ("svhn_extra", "norb_viewpoints", "label_column", "file_column")


def matches(path: Path, head: bytes) -> bool:
    return path.name == "features.json" and path.with_name("dataset_info.json").exists()


@functools.cache
def _tfds() -> Any:
    """TFDS, kept from looking anything up online."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    return tfds


def _without_imports() -> contextlib.AbstractContextManager[Any]:
    """TFDS would import whatever module a data set's files name as the home of a feature."""
    connector = _tfds().features.FeatureConnector

    def registered(name: str) -> type:
        if name not in connector._registered_features:
            raise ValueError(f"its feature {name} is not one of TFDS's, and data never runs code.")
        return connector._registered_features[name]

    return mock.patch.object(connector, "cls_from_name", staticmethod(registered))


def _is_list(feature: Any) -> bool:
    return isinstance(feature, _tfds().features.Sequence)


def _feature(builder: Any, kind: type, preferred: list[str], given: str | None) -> str:
    """A list of labels counts if it is asked for, or if there is no single label."""
    features = dict(getattr(builder.info.features, "items", list)())
    names = [name for name, feature in features.items() if isinstance(feature, kind)]
    if kind is _tfds().features.ClassLabel and (given or not names):
        names += [n for n, f in features.items() if _is_list(f) and isinstance(f.feature, kind)]
    if given and given not in names:
        raise errors.unknown_name(f"{kind.__name__} feature of {builder.name}", given, names)
    if chosen := [name for name in [given or "", *preferred] if name in names] or names:
        return chosen[0]
    raise errors.UserError(f"The TFDS data set {builder.name} has no {kind.__name__} feature.")


def _examples(builder: Any, split: str) -> Iterator[Any]:
    from tensorflow_datasets.proto import tf_example_pb2

    from widecaps_jax.data import tfrecord

    if getattr(builder.info.file_format, "value", "tfrecord") == "tfrecord":
        paths = builder.info.splits[split].filepaths
        records: Any = (record for path in paths for record in tfrecord.read_records(Path(path)))
    else:
        records = builder.as_data_source(
            split, deserialize_method=_tfds().decode.DeserializeMethod.RAW_BYTES
        )
    try:
        for record in records:
            yield tf_example_pb2.Example.FromString(record).features.feature
    except errors.UserError:
        raise
    except Exception as error:  # From protobuf, Arrow or ArrayRecord.
        raise errors.UserError(
            f"The {split} split in {builder.data_dir} is damaged: {error}"
        ) from error


def _labels(builder: Any, split: str, key: str, version: str) -> np.ndarray:
    """Cached, since they lie between the images. -1 is unlabelled. Lists become rows of marks."""
    path = files.cache_folder("labels") / f"{version}-{text.slug(key)}.npz"
    with contextlib.suppress(Exception), np.load(path) as stored:  # A zip file checks itself.
        return stored["labels"]
    found = [list(example[key].int64_list.value) for example in _examples(builder, split)]
    if _is_list(feature := builder.info.features[key]):
        labels = label_sets.as_marks(found, feature.num_classes, builder.data_dir)
    else:
        labels = np.array([[*own, -1][0] for own in found], np.int64)
    try:
        with files.atomic_path(path) as scratch:
            np.savez(scratch, labels=labels)
    except OSError as error:
        raise files.cache_error(path.parent, error) from error
    return labels


def _items(builder: Any, split: str, key: str, wanted: np.ndarray) -> Iterator[decode.Item]:
    for row, example in enumerate(_examples(builder, split)):
        if wanted[row]:
            content = b"".join(example[key].bytes_list.value)
            yield decode.Stored(f"{builder.name} {split} example {row}", content)


def _read_builder(builder: Any, options: ReadOptions) -> base.Reading:
    kinds, supervised = _tfds().features, list(builder.info.supervised_keys or ())
    image = _feature(builder, kinds.Image, [*supervised, "image"], options.file_column)
    preferred = [*supervised, "label", "label_category"]
    label = _feature(builder, kinds.ClassLabel, preferred, ",".join(options.label_column))
    viewpoints = options.norb_viewpoints
    possible = {
        "svhn_extra": "extra" in builder.info.splits,
        "norb_viewpoints": f"label_{viewpoints}" in builder.info.features,
    }
    options.refuse_others(
        [key for key in (*OPTIONS, "include", "exclude") if possible.get(key, True)],
        f"the TFDS data set {builder.name}",
    )
    reading = base.Reading(NAME, [], builder.info.features[label].names)
    reading.notes.append(f"Images: the feature {image!r}. Classes: the feature {label!r}.")
    for name, info in builder.info.splits.items():
        split = "train" if name == "extra" and options.svhn_extra else split_in(name)
        if not split and len(builder.info.splits) > 1:
            reading.notes.append(f"Ignored the split {name!r}.")
            continue
        version = signature(map(str, info.filepaths))
        labels = _labels(builder, name, label, version)
        # A split in which every list is empty keeps its labels secret.
        wanted = labels >= 0 if labels.ndim == 1 else np.full(len(labels), labels.any())
        if unlabelled := np.count_nonzero(~wanted):
            reading.notes.append(f"Ignored {unlabelled:,} unlabelled images of {name!r}.")
        if viewpoints:
            angles = _labels(builder, name, f"label_{viewpoints}", version)
            angles = angles * (2 if viewpoints == "azimuth" else 1)  # TFDS halves the azimuths.
            wanted &= norb.in_protocol(viewpoints, angles, split)
        if len(known := labels[wanted]):
            items = functools.partial(_items, builder, name, image, wanted)
            encoded = base.Encoded(len(known), items, f"{version} {image} {label} {viewpoints}")
            reading.parts.append(base.Part(split, encoded, known, f"{builder.data_dir} ({name})"))
    return reading


def read(source: Source, paths: list[Path], options: ReadOptions) -> base.Reading:
    if len(paths) > 1:
        raise errors.UserError(
            f"{paths[0].parent} and {paths[1].parent} are two data sets. Give one."
        )
    try:
        with _without_imports():
            builder = _tfds().builder_from_directory(paths[0].parent)
    except Exception as error:
        raise errors.UserError(
            f"{paths[0].parent} is not a whole TFDS data set: {error}"
        ) from error
    reading = _read_builder(builder, options)
    reading.explained.update(source.names[p] for p in source.heads if p.parent == paths[0].parent)
    return reading


def _prepared(name: str, data_dir: str | None) -> Any:
    """Downloads and prepares the data set, which for most needs TensorFlow.

    As TFRecord, since TFDS has ArrayRecord on Linux only.
    """
    tfds = _tfds()
    try:
        builder = tfds.builder(name, data_dir=data_dir, file_format="tfrecord")
    except tfds.core.DatasetNotFoundError:
        raise errors.unknown_name(
            "TFDS data set", name, tfds.list_builders(with_community_datasets=False)
        ) from None
    if not builder.is_prepared():
        if importlib.util.find_spec("tensorflow") is None:
            raise errors.UserError(
                f"The TFDS data set {name} is not prepared in {builder.data_dir}. Install this "
                "package's extra [tfds] to prepare it, or set $TFDS_DATA_DIR to where it is."
            )
        importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare()
    return builder


def read_named(name: str, options: ReadOptions) -> base.Reading:
    options.refuse_others(OPTIONS, f"tfds:{name}")
    tfds, data_dir = _tfds(), os.environ.get("TFDS_DATA_DIR")  # TFDS reads it only on import.
    try:
        with _without_imports():
            try:
                builder = tfds.core.read_only_builder.builder_from_files(name, data_dir=data_dir)
            except tfds.core.DatasetNotFoundError:
                builder = _prepared(name, data_dir)
    except errors.UserError:
        raise
    except Exception as error:
        raise errors.UserError(f"TFDS could not open {name}: {str(error)[:500]}") from error
    return _read_builder(builder, options)
