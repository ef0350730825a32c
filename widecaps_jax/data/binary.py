"""Files as bytes: opening them, and knowing when they change."""

import contextlib
import gzip
import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, cast

from widecaps_jax import errors, files

_VERIFIED = ("archives", "datasets")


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
    """Changes when any of the files does, even for another of the same size and timestamp.

    Files in the cache were verified as they got there, and stay valid when it is made read-only.
    """
    digest, ours = hashlib.sha256(), tuple(f"{files.cache_folder(n)}{os.sep}" for n in _VERIFIED)
    for path in paths:
        try:
            stat = os.stat(path)
            identity = () if str(path).startswith(ours) else (stat.st_ino, stat.st_ctime_ns)
            digest.update(os.fsencode(f"{path}\0{stat.st_size, stat.st_mtime_ns, *identity}\0"))
        except (OSError, ValueError):
            digest.update(os.fsencode(path))  # A broken link: decoding will name it.
    return digest.hexdigest()[:24]
