"""Data sets by name: downloaded once into the cache, and verified."""

import dataclasses
import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from widecaps_jax import errors, files
from widecaps_jax.data import decode, shapes
from widecaps_jax.data.dataset import Dataset, Split
from widecaps_jax.data.remotes import REMOTES

SAMPLE, SHAPES = "fashion_mnist_sample", "shapes_sample"
_TIMEOUT_SECONDS = 8
FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_FASHION_LABELS = ("657fbd221bfc9f41", "3d0e6c6ea990b53b")  # SHA-256 of the two splits' labels.
_SVHN_EXTRA = "extra_32x32.mat"


def _download(url: str, path: Path, checksum: str) -> None:
    import pooch  # Only a first run needs it.

    downloader = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(), chunk_size=2**18, timeout=_TIMEOUT_SECONDS
    )
    pooch.retrieve(url, f"sha256:{checksum}", path.name, path.parent, downloader=downloader)
    path.chmod(path.parent.stat().st_mode & 0o666)  # Pooch leaves it private; caches are shared.


def _reason(error: BaseException) -> str:
    """The first cause, without the layers that the HTTP libraries wrap around it."""
    if isinstance(error, ValueError) and not isinstance(error, OSError):
        return "a file arrived with the wrong SHA-256 checksum"
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error)


def _is_whole(path: Path, checksum: str) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as stored:
        return hashlib.file_digest(stored, "sha256").hexdigest() == checksum


def fetch(name: str, svhn_extra: bool = False) -> Path:
    """The folder that holds a named data set. Downloads the files that are missing or damaged."""
    if name == SAMPLE:
        return Path(__file__).parent / "sample" / f"{SAMPLE}.npz"
    if name == SHAPES:
        return shapes.written(files.cache_folder("datasets") / name)
    if name not in REMOTES:
        raise errors.unknown_name("data.name", name, [*REMOTES, SAMPLE, SHAPES])
    remote, folder = REMOTES[name], files.cache_folder("datasets") / name
    wanted = {
        file: sha for file, sha in remote.checksums.items() if svhn_extra or file != _SVHN_EXTRA
    }
    for file, checksum in wanted.items():
        if _is_whole(path := folder / file, checksum):
            continue
        try:
            _download(remote.address + file, path, checksum)
        except (OSError, ValueError) as error:
            missing = [remote.address + f for f in wanted if not _is_whole(folder / f, wanted[f])]
            damaged = f"{path} has the wrong SHA-256 checksum. " if path.exists() else ""
            raise errors.UserError(
                f"{damaged}Could not download {name} ({_reason(error)}). Fetch "
                f"{' and '.join(missing)} into {folder}, or set data.path to a copy that you have."
            ) from error
    return folder


def stand_in(name: str, image_size: decode.Size) -> Dataset:
    """Black images in a named data set's shape and number, to size a model with no download."""
    remote = REMOTES[name]
    size = decode.checked_size(image_size) or remote.image_shape[:2]
    shape = (*decode.sides_for(size, 2), remote.image_shape[2])
    train, test = (
        Split(
            np.broadcast_to(np.uint8(0), (count, *shape)),
            np.arange(count) % remote.classes,
            hashes=np.random.default_rng(count + first).integers(
                2**64, size=(count, 2), dtype="u8"
            ),
        )
        for first, count in ((0, remote.train), (remote.train, remote.test))
    )
    names = list(map(str, range(remote.classes)))
    return Dataset(names, train, None, test, f"{name}, not read", is_benchmark=True)


def recognised(dataset: Dataset, counts: dict[str, int] | None = None) -> Dataset:
    """Marks a copy of a named data set as a benchmark, in whatever format it is.

    `counts` are the sizes of its own splits, if it has only some of them here.
    """
    counts = {k: len(split) for k, split in dataset.splits.items()} if counts is None else counts
    is_known = "test" in counts and any(
        len(dataset.class_names) == remote.classes
        and dataset.image_shape == remote.image_shape
        and counts.items() <= {"train": remote.train, "test": remote.test}.items()
        for remote in REMOTES.values()
    )
    return dataclasses.replace(dataset, is_benchmark=dataset.is_benchmark or is_known)


def class_names(dataset: Dataset, wanted: Sequence[str]) -> list[str]:
    """IDX files hold no class names. Fashion-MNIST's take the place of its numbers if they are
    `wanted`, and if the labels are that data set's.
    """
    digests = (
        hashlib.sha256(x.labels.astype("u1").data).hexdigest() for x in dataset.splits.values()
    )
    if tuple(wanted) == FASHION_CLASSES and any(x.startswith(_FASHION_LABELS) for x in digests):
        return list(FASHION_CLASSES)
    return dataset.class_names
