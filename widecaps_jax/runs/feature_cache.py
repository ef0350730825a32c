"""Feature maps on disk, a file for each image. Any of them may be deleted at any time."""

import contextlib
import math
import os
import shutil
import zlib
from collections.abc import Collection

import numpy as np

from widecaps_jax import errors, files

_LIMIT, _GIGABYTES = "WIDECAPS_FEATURES_GB", 10


def _limit() -> float:
    text = os.environ.get(_LIMIT) or _GIGABYTES
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise errors.UserError(f"${_LIMIT} must be a number of gigabytes, not {text!r}.")


class FeatureCache:
    """Float32 arrays of one shape, by key. Each file ends with its checksum."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.folder, self._shape = files.cache_folder("features"), shape
        self._size, self._room = 4 * math.prod(shape) + 4, 0.0

    def get(self, key: str) -> np.ndarray | None:
        with contextlib.suppress(OSError):
            content = (self.folder / key).read_bytes()
            values, checksum = memoryview(content)[:-4], int.from_bytes(content[-4:])
            if len(content) == self._size and zlib.crc32(values) == checksum:
                return np.frombuffer(values, "<f4").reshape(self._shape)
        return None

    def reserve(self, keys: Collection[str]) -> bool:
        """Deletes what was used longest ago, to make room for these. Returns whether all fit."""
        limit, others, held = _limit(), [], 0
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            for entry in os.scandir(self.folder):
                with contextlib.suppress(OSError):  # Another run may be at work here.
                    if entry.name in keys:
                        held += 1
                        os.utime(entry)
                    else:
                        others.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
            taken = sum(size for _, size, _ in others)
            for _, size, path in sorted(others):
                if taken + len(keys) * self._size <= limit:
                    break
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
                taken -= size
            free = shutil.disk_usage(self.folder).free / 2  # The checkpoints need room too.
            self._room = min(limit - taken - held * self._size, free)
        except OSError:
            self._room = 0
        return (len(keys) - held) * self._size <= max(self._room, 0)

    def put(self, key: str, features: np.ndarray) -> None:
        """Only within the room that was reserved. A torn file fails its checksum."""
        if self._room >= self._size or (self.folder / key).exists():
            self._room -= self._size
            values = features.astype("<f4").tobytes()
            with contextlib.suppress(OSError):
                (self.folder / key).write_bytes(values + zlib.crc32(values).to_bytes(4))
