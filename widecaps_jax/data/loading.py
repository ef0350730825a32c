"""From a path to a data set: list it, give the columns their roles, decode it, and divide it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors, files
from widecaps_jax.data import (
    assemble,
    cache,
    decode,
    division,
    masks,
    named,
    readers,
    roles,
    scale,
    splitting,
)
from widecaps_jax.data.dataset import GIVEN, Dataset, Split
from widecaps_jax.data.options import CLASS, MASK, NONE, ReadOptions, Several
from widecaps_jax.data.roles import groups
from widecaps_jax.data.subsets import Plan


def absolute(path: files.PathLike) -> str:
    """A data path that still holds in another working folder."""
    is_name = str(path).startswith(readers.TFDS)
    return str(path) if is_name else str(Path(path).expanduser().absolute())


def _check_classes(path: str, dataset: Dataset) -> None:
    """With several labels an example, training may lack a rare class; that draws a warning."""
    names = dataset.class_names
    known = np.flatnonzero(splitting.counts(dataset.train.labels, len(names)))
    read_as = " ".join([f"Read as: {dataset.format}.", *dataset.notes])  # Often the cause.
    if len(known) < 2:
        raise errors.UserError(
            f"{path} has only one class to train on, {names[known[0]]!r}. At least two are needed. "
            f"{read_as}"
        )
    for name, split in dataset.splits.items():
        if split.labels.ndim == 1 and len(unknown := np.setdiff1d(split.labels, known)):
            raise errors.UserError(
                f"The {name} split of {path} has classes that training lacks: "
                f"{errors.listed(repr(names[i]) for i in unknown)}. {read_as}"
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
        raise groups.too_few(train, "a test split", ", or add --config.data.group_by=''")
    if not len(test):
        raise errors.UserError(f"{path} has one example a class, which leaves none to test on.")
    share = "each class" if dataset.target == CLASS else f"the {dataset.noun}"
    share = share if train.groups is None else f"the {dataset.noun}, by class and group"
    origin = f"{GIVEN} files {', '.join(test_files)}"
    origin = origin if test_files else f"{assemble.TEST_FRACTION:.0%} of {share}"
    return dataclasses.replace(
        dataset, train=train, test=test, origins={"test": origin, "train": "the rest"}
    )


def _decoded(examples: roles.Examples, wanted: cache.Wanted, options: ReadOptions) -> Dataset:
    assembled = masks.assembled if options.target == MASK else assemble.assembled
    return assembled(examples, wanted, options)


def read(path: str, wanted: cache.Wanted, options: ReadOptions, pools: bool = False) -> Dataset:
    """With a test split. `pools` says that the splits will be pooled, and divided into folds."""
    dataset = _decoded(roles.assign(readers.read(path, options), options), wanted, options)
    if dataset.train is None:
        raise errors.UserError(
            f"{path} has nothing to train on, only {' and '.join(dataset.splits)}."
        )
    if dataset.target == CLASS:
        _check_classes(path, dataset)
    dataset = with_test_split(named.recognised(dataset), path, options.test_files, in_place=True)
    groups.refuse_leaks(dataset, pools or not dataset.is_given("test"), pools)
    return dataset


def wanted_by(
    image_size: decode.Size, window: Sequence[float] | str | None, options: ReadOptions
) -> cache.Wanted:
    size, window = decode.checked_size(image_size), scale.checked_window(window)  # type: ignore[assignment]
    return cache.Wanted(size, None, window, None, options.axes, options.rank)  # type: ignore[arg-type]


def load_dataset(
    path: files.PathLike,
    image_size: decode.Size = None,
    *,
    target: str | None = None,
    include: Several = None,
    exclude: Several = None,
    file_column: str | None = None,
    input_columns: Several = None,
    axes: str | None = None,
    window: Sequence[float] | str | None = None,
    patch_size: decode.Size = None,
    label_column: Several = None,
    label_pattern: str | None = None,
    label_separator: str | None = None,
    minus_one_means: str | None = None,
    mask_values: Several = None,
    unlabelled: int | None = None,
    split_column: str | None = None,
    pool_splits: bool = False,
    test_files: Several = None,
    group_by: str | None = None,
    skip_bad_files: bool = False,
    svhn_extra: bool = False,
    norb_viewpoints: str | None = None,
    norb_stereo: bool = False,
    **subsets: Any,
) -> Dataset:
    """Reads a file, archive or folder in any supported format, or `tfds:NAME`.

    Args:
        path: Where the data is, or a table that lists its files.
        image_size: A side, or one for each axis. None keeps the typical size, within a limit.
        target: "class", "number", "mask" or "none". None is "class", unless labels are measures.
        include: Globs for the files or folders to read.
        exclude: Globs for those to leave out.
        file_column: The column or array that holds the examples, or their file names.
        input_columns: The columns that hold a signal: a range such as "t0:t59", or a glob. Several
            are several channels.
        axes: Those of stored arrays or of a table's rows, such as "NL", "NCL" or "NDHW".
        window: The stored values that become black and white, or "each" for every example's own.
            None: from the training examples.
        patch_size: How much of a signal, or of an image with a mask, a network sees at once.
        label_column: The column or array of labels, by name or by number from 1; or a column for
            each class or number. "folder1" and so on are the levels of folders.
        label_pattern: A regular expression for file names or paths. Its first group is the label.
        label_separator: What parts several classes in one cell, such as ";" or "space". None is
            "|". With "", a cell is one class.
        minus_one_means: "absent" or "present": what -1 says of a class in columns of 0 and 1.
        mask_values: The values or colours in masks that are classes, the background first; or
            "nonzero". Other values go to the nearest.
        unlabelled: The value in masks that stands for no label.
        split_column: The column or array that gives each example's split. "" is none.
        pool_splits: Pool the data's own splits, and draw them again.
        test_files: Globs for the files to test on, in data that has no test split.
        group_by: A column, or a regular expression for paths, that names each example's group,
            such as its patient. A group stays in one split. "" is none.
        skip_bad_files: Leave out examples that cannot be decoded, or that lack their mask.
        svhn_extra: Add SVHN's `extra` images to the training split.
        norb_viewpoints: "azimuth" or "elevation": train on some of smallNORB's, test on the rest.
        norb_stereo: Reads both of its cameras, as two channels.
        **subsets: `validation_fraction`, `folds`, `fold`, `shots` and the three limits, as a run
            with seed 0 applies them.

    Raises:
        UserError: The data is bad, or can be read in several ways. Its `options` then has the
            keywords that choose each.
    """
    keys = {key: value for key, value in locals().items() if key in ReadOptions.__annotations__}
    options, plan = ReadOptions.of(**keys), Plan(**subsets)
    dataset = read(
        absolute(path), wanted_by(image_size, window, options), options, bool(plan.folds)
    )
    dataset = dataclasses.replace(dataset, patch_size=decode.checked_size(patch_size))
    return division.drawn(dataset, plan, 0) if subsets else division.with_copies_together(dataset)


class Held(NamedTuple):
    """`is_held_out` says that `split` is one of the data's own, which has `total` examples."""

    dataset: Dataset
    split: Split
    is_held_out: bool
    total: int


def held_out(path: str, wanted: cache.Wanted, options: ReadOptions) -> Held:
    """For a trained model: the test split if there is one, and else everything.

    With `data.target=none` it is everything, since that is what a prediction is asked for.
    """
    examples = roles.assign(readers.read(path, options), options)
    total, last = len(examples.given), examples.given[-1]
    is_held_out = roles.ORDER[last] in ("validation", "test") and options.target != NONE
    examples = examples.of_split(last) if is_held_out else examples
    examples.given = np.zeros_like(examples.given)
    dataset = _decoded(examples, wanted.fitting(examples.inputs), options)
    counts = {"test": len(dataset.train)} if is_held_out else {}
    return Held(named.recognised(dataset, counts), dataset.train, is_held_out, total)
