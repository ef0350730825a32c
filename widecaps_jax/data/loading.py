"""From a path or a name to a data set."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from widecaps_jax import errors, files
from widecaps_jax.data import assemble, cache, decode, grouping, named, readers, scale, splitting
from widecaps_jax.data.dataset import Dataset, Split
from widecaps_jax.data.options import ReadOptions, Several
from widecaps_jax.data.readers import tfds
from widecaps_jax.data.readers.base import Reading

_TFDS = "tfds:"


def absolute(path: files.PathLike) -> str:
    """A data path that still holds in another working folder."""
    return str(path) if str(path).startswith(_TFDS) else str(Path(path).expanduser().absolute())


def read(path: str, options: ReadOptions) -> Reading:
    if path.startswith(_TFDS):
        return tfds.read_named(path.removeprefix(_TFDS), options)
    if not Path(path).exists():
        raise errors.UserError(f"The data path {path} does not exist. Check data.path.")
    return readers.read(Path(path), options)


def _check_classes(path: str, names: list[str], train: Split, others: dict[str, Split]) -> None:
    """With several labels an image, training may lack a rare class; that draws a warning."""
    known = np.flatnonzero(splitting.counts(train.labels, len(names)))
    if not len(known):
        raise errors.UserError(f"No training image of {path} has a class.")
    if len(known) < 2:
        raise errors.UserError(
            f"{path} has only one class to train on, {names[known[0]]!r}. At least two are needed."
        )
    for split_name, split in others.items():
        if split.labels.ndim == 1 and len(unknown := np.setdiff1d(split.labels, known)):
            raise errors.UserError(
                f"The {split_name} split of {path} has classes that training lacks: "
                f"{errors.listed(repr(names[i]) for i in unknown)}."
            )


def dataset_of(
    path: str, reading: Reading, wanted: cache.Wanted, skip_bad_files: bool, options: ReadOptions
) -> Dataset:
    """Decodes a reading, and gives it a test split."""
    if any(part.split == "train" for part in reading.parts):
        loose = [
            name for p in reading.parts if p.split is None for name in p.files or [str(p.origin)]
        ]
        reading.ignore("as part of no split", loose)
        reading.parts = [part for part in reading.parts if part.split]
    elif [part.origin for part in reading.parts] == [Path(path)]:
        reading.parts[0].split = None  # The one file that was named, whatever its name says.
    names, splits, decided, stock = assemble.assemble(
        path, reading, wanted, skip_bad_files, options
    )
    train = splits.pop("train", None) or splits.pop(None, None)
    try:
        if train is None:
            raise errors.UserError(
                f"{path} has no training images, only {' and '.join(map(str, splits))}."
            )
        _check_classes(path, names, train, {str(name): split for name, split in splits.items()})
    except errors.UserError as error:  # What was ignored is often the cause.
        raise errors.UserError(
            " ".join([str(error), f"Read as: {reading.format}.", *reading.notes])
        ) from None
    origins = {}
    if "test" not in splits and "validation" in splits:
        splits["test"] = splits.pop("validation")
        origins["test"] = "the data's validation split, as it has no test split"
    if "test" not in splits:
        train, splits["test"] = assemble.with_test_split(train)
        share = "each class" if train.groups is None else "the images, by class and group"
        origins = {"test": f"{assemble.TEST_FRACTION:.0%} of {share}", "train": "the rest"}
        if not len(splits["test"]) and train.groups is not None:
            raise grouping.too_few(train, "a test split", ", or leave data.group_by unset")
        if not len(splits["test"]):
            raise errors.UserError(f"{path} has one image a class, which leaves none to test on.")
    return Dataset(
        *(names, train, splits.get("validation"), splits["test"]),
        *(reading.format, tuple(reading.notes), decided, stock),
        origins=origins,
        group_by=options.group_by,
    )


def dataset_at(
    path: files.PathLike,
    image_size: decode.Size,
    window: Sequence[float] | str | None,
    skip_bad_files: bool,
    options: ReadOptions,
) -> Dataset:
    """As `load_dataset`, but the data's own splits may share groups."""
    wanted = cache.Wanted(decode.checked_size(image_size), window=scale.checked_window(window))
    path = absolute(path)
    return dataset_of(path, read(path, options), wanted, skip_bad_files, options)


def load_dataset(
    path: files.PathLike,
    image_size: decode.Size = None,
    *,
    skip_bad_files: bool = False,
    svhn_extra: bool = False,
    norb_viewpoints: str | None = None,
    label_column: Several = None,
    file_column: str | None = None,
    split_column: str | None = None,
    label_pattern: str | None = None,
    include: Several = None,
    exclude: Several = None,
    window: Sequence[float] | str | None = None,
    group_by: str | None = None,
    label_separator: str | None = None,
    minus_one_means: str | None = None,
) -> Dataset:
    """Reads a file, archive or folder in any supported format, or `tfds:NAME`.

    Args:
        path: Where the data is, or its label table. The format is found from the content.
        image_size: A side, or a height and a width. None keeps the typical size, within a limit.
        skip_bad_files: Leave out images that cannot be decoded, instead of refusing the data.
        svhn_extra: Add SVHN's `extra` images to the training split.
        norb_viewpoints: "azimuth" or "elevation": train on some of smallNORB's, test on the rest.
        label_column: The column or array of labels, by name or number from 1; or columns of 0
            and 1, one for each class.
        file_column: The column or array that holds the images, or their file names.
        split_column: The column or array that gives each image's split. "" is none.
        label_pattern: A regular expression for file names or paths. Its first group is the class.
        include: Globs for the files or folders to read.
        exclude: Globs for those to leave out.
        window: The stored values that become black and white. None: from the training images.
        group_by: A column, or a regular expression for paths, that names each image's group, such
            as its patient. A group stays in one split.
        label_separator: What parts several classes in one cell, such as ";" or "space". None is
            "|". With "", a cell is one class.
        minus_one_means: "absent" or "present": what -1 says of a class in columns of 0 and 1.

    Raises:
        UserError: The data is bad, or can be read in several ways. The message gives the settings
            that choose each.
    """
    options = ReadOptions.of(
        svhn_extra=svhn_extra,
        norb_viewpoints=norb_viewpoints,
        label_column=label_column,
        file_column=file_column,
        split_column=split_column,
        label_pattern=label_pattern,
        include=include,
        exclude=exclude,
        group_by=group_by,
        label_separator=label_separator,
        minus_one_means=minus_one_means,
    )
    dataset = dataset_at(path, image_size, window, skip_bad_files, options)
    grouping.refuse_shared(dataset)
    return dataset


def examples_of(
    path: str,
    reading: Reading,
    shapes: Sequence[tuple[int, ...]],
    to: scale.Scale,
    name: str | None,
    options: ReadOptions,
) -> tuple[list[str], Split]:
    """Class names and images to evaluate on: the test split if there is one, else everything.

    Arrays that have one of `shapes` keep it; other images get the first.
    """
    held_out = ([p for p in reading.parts if p.split == split] for split in ("test", "validation"))
    parts = next(filter(None, held_out), reading.parts)
    reading.parts = [dataclasses.replace(part, split=parts[0].split) for part in parts]
    held = {getattr(part.images, "shape", ())[1:] for part in parts}
    shape = next((shape for shape in shapes if held == {shape}), shapes[0])
    wanted = cache.Wanted(shape[:2], shape[2], known=to)
    found = assemble.assemble(path, reading, wanted, False, options)
    return named.class_names(name, reading.format, found.class_names), found.splits[parts[0].split]
