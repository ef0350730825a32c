"""TensorFlow Datasets, prepared as TFRecord, ArrayRecord or Parquet. Needs no TensorFlow."""

import functools
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from widecaps_jax import errors, files
from widecaps_jax.data import decode
from widecaps_jax.data.readers import base
from widecaps_jax.data.source import Source, signature, split_in

NAME = "TFDS"
NEEDS_SIBLINGS = True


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


def _feature(builder: Any, kind: type, preferred: list[str]) -> str:
    features = builder.info.features
    names = [name for name in getattr(features, "keys", list)() if isinstance(features[name], kind)]
    if chosen := [name for name in preferred if name in names] or names:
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
    """Cached, since they lie between the images. -1 is unlabelled."""
    path = files.cache_folder("labels") / f"{version}.npy"
    if not path.exists():
        labels = [[*example[key].int64_list.value, -1][0] for example in _examples(builder, split)]
        try:
            with files.atomic_path(path) as scratch:
                np.save(scratch, np.array(labels, np.int64))
        except OSError as error:
            raise files.cache_error(path.parent, error) from error
    return np.load(path)


def _items(builder: Any, split: str, key: str, labels: np.ndarray) -> Iterator[decode.Item]:
    for row, example in enumerate(_examples(builder, split)):
        if labels[row] >= 0:
            content = b"".join(example[key].bytes_list.value)
            yield decode.Stored(f"{builder.name} {split} example {row}", content)


def _read_builder(builder: Any) -> base.Found:
    kinds, supervised = _tfds().features, list(builder.info.supervised_keys or ())
    image = _feature(builder, kinds.Image, [*supervised, "image"])
    label = _feature(builder, kinds.ClassLabel, [*supervised, "label", "label_category"])
    found = base.Found([], builder.info.features[label].names)
    for split, info in builder.info.splits.items():
        if not split_in(split) and len(builder.info.splits) > 1:
            found.notes.append(f"Ignored the split {split!r}.")
            continue
        version = signature(map(str, info.filepaths))
        labels = _labels(builder, split, label, version)
        known = labels[labels >= 0]
        if len(known) < len(labels):
            found.notes.append(
                f"Ignored {len(labels) - len(known):,} unlabelled images of {split!r}."
            )
        if len(known):
            encoded = base.Encoded(
                len(known), functools.partial(_items, builder, split, image, labels), version
            )
            found.parts.append(
                base.Part(split_in(split), encoded, known, f"{builder.data_dir} ({split})")
            )
    return found


def read(source: Source, paths: list[Path], options: base.ReadOptions) -> base.Found:
    if len(paths) > 1:
        raise errors.UserError(
            f"{paths[0].parent} and {paths[1].parent} are two data sets. Give one."
        )
    try:
        builder = _tfds().builder_from_directory(paths[0].parent)
    except Exception as error:
        raise errors.UserError(
            f"{paths[0].parent} is not a whole TFDS data set: {error}"
        ) from error
    found = _read_builder(builder)
    found.used = list(source.heads)
    return found


def _prepared(name: str, data_dir: str | None) -> Any:
    """Downloads and prepares the data set, which for most needs TensorFlow."""
    tfds = _tfds()
    try:
        builder = tfds.builder(name, data_dir=data_dir, file_format="array_record")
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
        builder.download_and_prepare()
    return builder


def read_named(name: str) -> base.Found:
    tfds, data_dir = _tfds(), os.environ.get("TFDS_DATA_DIR")  # TFDS reads it only on import.
    try:
        try:
            builder = tfds.core.read_only_builder.builder_from_files(name, data_dir=data_dir)
        except tfds.core.DatasetNotFoundError:
            builder = _prepared(name, data_dir)
    except errors.UserError:
        raise
    except Exception as error:
        raise errors.UserError(f"TFDS could not open {name}: {str(error)[:500]}") from error
    return _read_builder(builder)
