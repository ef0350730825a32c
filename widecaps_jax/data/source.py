"""The files under a path, as the readers see them."""

import contextlib
import gzip
import hashlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, cast

from widecaps_jax import errors

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
_IMAGE_MAGIC = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8|II\*\0|MM\0\*|RIFF....WEBP|BM....\0{4}", re.S
)
_DIGITS = re.compile(r"(\d{1,30})")
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "__pycache__")
_SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "t10k"),
}


def split_in(name: str, exactly: bool = False) -> str | None:
    """The split that a name mentions, as in `seg_Train` or `t10k-images`."""
    words = [name.lower()] if exactly else re.findall("t10k|[a-z]+", name.lower())
    return next((s for s, known in _SPLIT_WORDS.items() if any(w in known for w in words)), None)


def natural_key(name: str) -> list[str | int]:
    """Sorts `batch_2` before `batch_10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(_DIGITS.split(name))]


@contextlib.contextmanager
def open_file(path: Path, gunzip: bool = True) -> Iterator[IO[bytes]]:
    """Opens a file, gzipped or not. Failures while it is read name the file."""
    try:
        with path.open("rb") as file:
            zipped = gunzip and file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file
    except (OSError, EOFError, zlib.error) as error:
        raise errors.UserError(f"{path} cannot be read: {error}") from error


def read_promised(file: IO[bytes], size: int, path: Path) -> bytearray:
    """The rest of a file, whose header says that it holds `size` bytes."""
    data = bytearray()
    while len(data) <= size and (chunk := file.read(2**24)):
        data += chunk
    if len(data) != size:
        problem = f"holds only {len(data):,}" if len(data) < size else "holds more"
        raise errors.UserError(
            f"{path} is damaged: its header promises {size:,} bytes, and it {problem}."
        )
    return data


def signature(paths: Iterable[str | Path]) -> str:
    """Changes when any of the files does."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            stat = os.stat(path)
            digest.update(os.fsencode(f"{path}\0{stat.st_size}\0{stat.st_mtime_ns}\0"))
        except OSError:
            digest.update(os.fsencode(path))  # A broken link: decoding will name it.
    return digest.hexdigest()[:24]


class Source:
    """`images` are the image files, relative to `root`; `heads` the others' first bytes."""

    def __init__(self, path: Path, deep: bool = True) -> None:
        self.path, self._deep = path, deep
        self.root = path if path.is_dir() else path.parent
        self.images: list[str] = []
        self.folders: list[str] = []
        self.system_files: list[str] = []
        self.heads: dict[Path, bytes] = {}
        if path.is_dir():
            self._walk("", frozenset())
        else:
            self._add(path.name)

    def _walk(self, folder: str, above: frozenset[str]) -> None:
        real = os.path.realpath(self.root / folder)
        if real in above:
            return  # A link back to a folder that we are in.
        try:
            with os.scandir(real) as scan:
                entries = sorted((entry.name, entry.is_dir()) for entry in scan)
        except OSError as error:
            raise errors.UserError(f"{self.root / folder} cannot be read: {error}") from error
        for name, is_folder in entries:
            if name.startswith(".") or name.lower() in _SYSTEM_FILES:
                self.system_files.append(folder + name)
            elif is_folder and self._deep:
                self.folders.append(folder + name)
                self._walk(f"{folder}{name}/", above | {real})
            elif not is_folder:
                self._add(folder + name)

    def _add(self, name: str) -> None:
        if name.lower().endswith(IMAGE_SUFFIXES):
            self.images.append(name)
        elif (path := self.root / name).is_file():
            with open_file(path) as file:
                head = file.read(512)
            if _IMAGE_MAGIC.match(head):
                self.images.append(name)
            else:
                self.heads[path] = head

    def split_of(self, path: Path) -> str | None:
        """The split that the file's name mentions, or else its nearest folder's."""
        return next(filter(None, map(split_in, path.relative_to(self.root).parts[::-1])), None)
