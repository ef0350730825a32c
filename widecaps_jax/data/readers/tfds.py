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

from widecaps_jax import errors, files
from widecaps_jax.data import decode
from widecaps_jax.data.binary import signature
from widecaps_jax.data.listing import Encoded, Listing, Part, taken
from widecaps_jax.data.naming import split_in
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import families, norb
from widecaps_jax.data.source import Source

NAME = "TFDS"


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


def _features(builder: Any, kind: type) -> dict[str, Any]:
    """Those of this kind, alone or in lists."""
    features: Any = getattr(builder.info.features, "items", list)()
    inner = {name: x.feature if _is_list(x) else x for name, x in features}
    return {name: feature for name, feature in inner.items() if isinstance(feature, kind)}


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


def _labels(builder: Any, split: str, keys: list[str], version: str) -> dict[str, np.ndarray]:
    """As text. They are cached, since they lie between the images."""
    path = files.cache_folder("labels") / f"{version}.npz"
    with contextlib.suppress(Exception), np.load(path) as stored:  # A zip file checks itself.
        return {key: stored[f"_{key}"] for key in keys}
    rows = [[[*x[key].int64_list.value] for key in keys] for x in _examples(builder, split)]
    columns = {
        key: np.array([str(row[i] if is_list else [*row[i], -1][0]) for row in rows])
        for i, key in enumerate(keys)
        for is_list in [_is_list(builder.info.features[key])]
    }
    try:
        with files.atomic_path(path) as scratch:
            np.savez(scratch, allow_pickle=False, **{f"_{key}": x for key, x in columns.items()})
    except OSError as error:
        raise files.cache_error(path.parent, error) from error
    return columns


def _items(builder: Any, split: str, key: str) -> Iterator[decode.Item]:
    for row, example in enumerate(_examples(builder, split)):
        content = b"".join(example[key].bytes_list.value)
        yield decode.Stored(f"{builder.name} {split} example {row}", content)


def _read_builder(builder: Any, options: ReadOptions) -> Listing:
    kinds, viewpoints = _tfds().features, options.norb_viewpoints
    images, labels = _features(builder, kinds.Image), _features(builder, kinds.ClassLabel)
    defined: dict[str, Any] = dict(
        zip(("input", "target"), builder.info.supervised_keys or (), strict=False)
    )
    defined.setdefault("target", "label_category")  # smallNORB's.
    possible = {
        "svhn_extra": "extra" in builder.info.splits,
        "norb_viewpoints": f"label_{viewpoints}" in labels,
    }
    defined["options"] = [key for key, applies in possible.items() if applies]
    names = {key: feature.names for key, feature in labels.items()}
    listing = Listing(NAME, [], defined, names, is_benchmark=True)
    for name, info in builder.info.splits.items():
        split = "train" if name == "extra" and options.svhn_extra else split_in(name)
        if not split and len(builder.info.splits) > 1:
            listing.notes.append(f"Ignored the split {name!r}.")
            continue
        version = signature(map(str, info.filepaths))
        columns: dict[str, Any] = _labels(builder, name, list(labels), version)
        for key in images:
            items = functools.partial(_items, builder, name, key)
            columns[key] = Encoded(info.num_examples, items, f"{version} {key}")
        if possible["norb_viewpoints"] and viewpoints:
            angles = columns[f"label_{viewpoints}"].astype(int)
            angles = angles * (2 if viewpoints == "azimuth" else 1)  # TFDS halves the azimuths.
            rows = np.flatnonzero(norb.in_protocol(viewpoints, angles, split))
            columns = {key: taken(column, rows) for key, column in columns.items()}
        if not columns:
            raise errors.UserError(f"The TFDS data set {builder.name} has no Image feature.")
        listing.parts.append(Part(f"{builder.data_dir} ({name})", split or "", columns))
    return listing


def read(source: Source, paths: list[Path], options: ReadOptions) -> Listing:
    families.refuse_several(source, paths, options, can_join=False, is_folder=True)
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
    listing = _read_builder(builder, options)
    listing.used.update(source.names[p] for p in source.heads if p.parent == paths[0].parent)
    return listing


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


def read_named(name: str, options: ReadOptions) -> Listing:
    options.refuse(("include", "exclude"), f"tfds:{name}")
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
