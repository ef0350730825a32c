"""From a path or a name to a data set."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from widecaps_jax import errors, files
from widecaps_jax.data import (
    assemble,
    cache,
    classes,
    decode,
    grouping,
    masks,
    numbers,
    readers,
    scale,
    splitting,
)
from widecaps_jax.data.dataset import GIVEN, Dataset, Split
from widecaps_jax.data.options import MASK, NUMBER, ReadOptions, Several
from widecaps_jax.data.readers import tfds
from widecaps_jax.data.readers.base import Reading

_TFDS = "tfds:"
LABELLERS: dict[str, assemble.Labeller] = {"class": classes.indexed, NUMBER: numbers.read}


def absolute(path: files.PathLike) -> str:
    """A data path that still holds in another working folder."""
    return str(path) if str(path).startswith(_TFDS) else str(Path(path).expanduser().absolute())


def existing(path: str) -> Path:
    if not Path(path).exists():
        raise errors.UserError(f"The data path {path} does not exist. Check data.path.")
    return Path(path)


def read(path: str, options: ReadOptions) -> Reading:
    if path.startswith(_TFDS):
        return tfds.read_named(path.removeprefix(_TFDS), options)
    return readers.read(existing(path), options)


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


def with_test_split(
    dataset: Dataset, path: str, test_files: tuple[str, ...] = (), in_place: bool = False
) -> Dataset:
    """The data's own; or else its validation split; or else one that is held out here."""
    if dataset.test is not None and test_files:
        raise errors.UserError(f"{path} has a test split of its own. Leave data.test_files unset.")
    if dataset.test is not None:
        return dataset
    if dataset.validation is not None and not test_files:
        origins = {"test": f"{GIVEN} validation split, as it has no test split"}
        return dataclasses.replace(
            dataset, test=dataset.validation, validation=None, origins=origins
        )
    train, test = assemble.with_test_split(dataset.train, test_files, in_place)
    if not len(test) and train.groups is not None:
        raise grouping.too_few(train, "a test split", ", or add --config.data.group_by=''")
    if not len(test):
        raise errors.UserError(f"{path} has one image a class, which leaves none to test on.")
    share = "each class" if dataset.target == "class" else f"the {dataset.noun}"
    share = share if train.groups is None else f"the {dataset.noun}, by class and group"
    origin = f"{GIVEN} files {', '.join(test_files)}"
    origin = origin if test_files else f"{assemble.TEST_FRACTION:.0%} of {share}"
    return dataclasses.replace(
        dataset, train=train, test=test, origins={"test": origin, "train": "the rest"}
    )


def dataset_of(
    path: str,
    reading: Reading,
    wanted: cache.Wanted,
    skip_bad_files: bool,
    options: ReadOptions,
    labeller: assemble.Labeller = classes.indexed,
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
    names, splits, decided, stock, found_groups = assemble.assemble(
        path, reading, wanted, skip_bad_files, options, labeller
    )
    train = splits.pop("train", None) or splits.pop(None, None)
    try:
        if train is None:
            raise errors.UserError(
                f"{path} has no training images, only {' and '.join(map(str, splits))}."
            )
        if labeller is classes.indexed:
            _check_classes(path, names, train, {str(name): s for name, s in splits.items()})
    except errors.UserError as error:  # What was ignored is often the cause.
        raise errors.UserError(
            " ".join([str(error), f"Read as: {reading.format}.", *reading.notes])
        ) from None
    dataset = Dataset(
        *(names, train, splits.get("validation"), splits.get("test")),  # type: ignore[arg-type]
        *(reading.format, tuple(reading.notes), decided, stock),
        group_by=options.group_by or None,
        target=options.target or "class",
        found_groups=found_groups,
    )
    return with_test_split(dataset, path, options.test_files, in_place=True)


def wanted_by(
    image_size: decode.Size, window: Sequence[float] | str | None, options: ReadOptions
) -> cache.Wanted:
    size, window = decode.checked_size(image_size), scale.checked_window(window)  # type: ignore[assignment]
    return cache.Wanted(size, None, window, None, options.axes, options.rank)  # type: ignore[arg-type]


def with_masks(path: str, wanted: cache.Wanted, options: ReadOptions) -> Dataset:
    return with_test_split(masks.read(existing(path), wanted, options), path, options.test_files)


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
    target: str | None = None,
    axes: str | None = None,
    test_files: Several = None,
    unlabelled: int | None = None,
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
        window: The stored values that become black and white, or "each" for every example's own.
            None: from the training images.
        group_by: A column, or a regular expression for paths, that names each image's group, such
            as its patient. A group stays in one split. None: those that the data shows. "" is none.
        label_separator: What parts several classes in one cell, such as ";" or "space". None is
            "|". With "", a cell is one class.
        minus_one_means: "absent" or "present": what -1 says of a class in columns of 0 and 1.
        target: "class", "number" or "mask". None is "class", for labels that can be classes.
        axes: Those of stored arrays or of a table's rows, such as "NL", "NCL" or "NDHW".
        test_files: Globs for the files to test on, in data that has no test split.
        unlabelled: The value in masks that stands for no label.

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
        target=target,
        axes=axes,
        test_files=test_files,
        unlabelled=unlabelled,
    )
    path, wanted = absolute(path), wanted_by(image_size, window, options)
    if target == MASK:
        dataset = with_masks(path, wanted, options)
    elif labeller := LABELLERS.get(target or "class"):
        dataset = dataset_of(path, read(path, options), wanted, skip_bad_files, options, labeller)
    else:
        raise errors.unknown_name("target", str(target), [*LABELLERS, MASK])
    grouping.refuse_shared(dataset)
    return dataset


class Examples(NamedTuple):
    """`is_held_out` says that they are a split of the data's own, which has `total` examples."""

    class_names: list[str]
    split: Split
    is_held_out: bool
    total: int
    format: str
    notes: Sequence[str]


def examples_of(
    path: str,
    reading: Reading,
    shapes: Sequence[tuple[int, ...]],
    to: scale.Scale,
    options: ReadOptions,
    labeller: assemble.Labeller,
) -> Examples:
    """Images to evaluate on, with no groups: the test split if there is one, else everything.

    Arrays that have one of `shapes` keep it; other images get the first.
    """
    total = sum(len(part.labels) for part in reading.parts)
    held_out = ([p for p in reading.parts if p.split == split] for split in ("test", "validation"))
    parts = next(filter(None, held_out), reading.parts)
    reading.parts = [dataclasses.replace(part, split=parts[0].split) for part in parts]
    held = {getattr(part.images, "shape", ())[1:] for part in parts}
    shape = next((shape for shape in shapes if held == {shape}), shapes[0])
    wanted = cache.Wanted(shape[:-1], shape[-1], None, to, options.axes, len(shape) - 1)
    ungrouped, split = dataclasses.replace(options, group_by=""), parts[0].split
    found = assemble.assemble(path, reading, wanted, False, ungrouped, labeller)
    is_held_out = split in ("test", "validation")
    return Examples(
        found.class_names, found.splits[split], is_held_out, total, reading.format, reading.notes
    )
