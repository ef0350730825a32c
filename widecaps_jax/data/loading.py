"""From a path or a name to a data set."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from widecaps_jax import errors, files
from widecaps_jax.data import assemble, cache, named, readers
from widecaps_jax.data.dataset import Dataset, Split
from widecaps_jax.data.readers import tfds
from widecaps_jax.data.readers.base import Found, ReadOptions

_TEST_FRACTION = 0.2  # Of data that comes with no test split. Its seed is fixed.
_TFDS = "tfds:"


def absolute(path: files.PathLike) -> str:
    """A data path that still holds in another working folder."""
    return str(path) if str(path).startswith(_TFDS) else str(Path(path).expanduser().absolute())


def _read(path: str, options: ReadOptions) -> tuple[str, Found]:
    if path.startswith(_TFDS):
        return tfds.NAME, tfds.read_named(path.removeprefix(_TFDS))
    if not Path(path).exists():
        raise errors.UserError(f"The data path {path} does not exist. Check data.path.")
    return readers.read(Path(path), options)


def _check_classes(path: str, names: list[str], train: Split, others: dict[str, Split]) -> None:
    known = np.unique(train.labels)
    if len(known) < 2:
        raise errors.UserError(
            f"{path} has only one class to train on, {names[known[0]]!r}. At least two are needed."
        )
    for split_name, split in others.items():
        if len(unknown := np.setdiff1d(split.labels, known)):
            raise errors.UserError(
                f"The {split_name} split of {path} has classes that training lacks: "
                f"{errors.listed(repr(names[i]) for i in unknown)}."
            )


def load_dataset(
    path: files.PathLike,
    image_size: int | None = None,
    *,
    skip_bad_files: bool = False,
    svhn_extra: bool = False,
    norb_viewpoints: str | None = None,
) -> Dataset:
    """Reads a file, archive or folder in any supported format, or `tfds:NAME`.

    Args:
        path: Where the data is. The format is found from the content.
        image_size: The side to resize to. None keeps the images' typical size, within a limit.
        skip_bad_files: Leave out images that cannot be decoded, instead of refusing the data.
        svhn_extra: Add SVHN's `extra` images to the training split.
        norb_viewpoints: "azimuth" or "elevation": train on some of smallNORB's, test on the rest.
    """
    path = absolute(path)
    format_name, found = _read(path, ReadOptions(svhn_extra, norb_viewpoints))
    wanted = cache.Wanted((image_size, image_size) if image_size else None)
    if any(part.split == "train" for part in found.parts):
        found.ignore("as part of no split", [p.origin for p in found.parts if p.split is None])
        found.parts = [part for part in found.parts if part.split]
    elif [part.origin for part in found.parts] == [Path(path)]:
        found.parts[0].split = None  # The one file that was named, whatever its name says.
    names, splits = assemble.assemble(path, found, wanted, skip_bad_files)
    train = splits.pop("train", None) or splits.pop(None, None)
    if train is None:
        raise errors.UserError(
            f"{path} has no training images, only {' and '.join(map(str, splits))}."
        )
    try:
        _check_classes(path, names, train, {str(name): split for name, split in splits.items()})
    except errors.UserError as error:  # What was ignored is often the cause.
        raise errors.UserError(
            " ".join([str(error), f"Read as: {format_name}.", *found.notes])
        ) from None
    if "test" not in splits and "validation" in splits:
        splits["test"] = splits.pop("validation")
        found.notes.append("There is no test split, so the validation split is kept for testing.")
    if "test" not in splits:
        train, splits["test"] = train.divided(_TEST_FRACTION, seed=0)
        found.notes.append(
            f"There is no test split: {_TEST_FRACTION:.0%} of each class is held out."
        )
        if not len(splits["test"]):
            raise errors.UserError(f"{path} has one image a class, which leaves none to test on.")
    return Dataset(
        names, train, splits.get("validation"), splits["test"], format_name, tuple(found.notes)
    )


def load_examples(
    path: files.PathLike, shapes: Sequence[tuple[int, ...]], name: str | None = None
) -> tuple[list[str], Split]:
    """Class names and images to evaluate on: the test split if there is one, else everything.

    Arrays that have one of `shapes` are left as they are; other images get the first.
    """
    path = absolute(path)
    format_name, found = _read(path, ReadOptions())
    held_out = ([p for p in found.parts if p.split == split] for split in ("test", "validation"))
    found.parts = next(filter(None, held_out), found.parts)
    for part in found.parts:
        part.split = "test"
    held = {getattr(part.images, "shape", ())[1:] for part in found.parts}
    shape = next((shape for shape in shapes if held == {shape}), shapes[0])
    names, splits = assemble.assemble(path, found, cache.Wanted(shape[:2], shape[2]), False)
    return named.class_names(name, format_name, names), splits["test"]
