"""Where the cache is, and how files are replaced: never half written, and never an input."""

import contextlib
import contextvars
import errno
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import platformdirs

from widecaps_jax import errors

PathLike = str | os.PathLike[str]
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_inputs = contextvars.ContextVar[set[PathLike] | None]("inputs", default=None)


def lacks_room(error: BaseException | None) -> bool:
    """Whether a full disk or quota is behind this error."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return True
    return error is not None and lacks_room(error.__cause__)


def is_failed_write(error: OSError, folder: Path) -> bool:
    """Whether the error is about this folder. A write to a file that is open names no path."""
    if not isinstance(error.filename, str | Path):
        return error.errno in (*NO_ROOM, errno.EIO)
    path, folder = Path(error.filename).absolute(), folder.absolute()
    return path.is_relative_to(folder) or folder.is_relative_to(path)


def cache_folder(name: str) -> Path:
    """A subfolder of `$WIDECAPS_CACHE`, or else of the platform's cache folder."""
    root = os.environ.get("WIDECAPS_CACHE") or platformdirs.user_cache_dir("widecaps_jax")
    return Path(root).expanduser().absolute() / name


def sync(*paths: Path) -> None:
    """Waits until the files are on the disk."""
    for path in paths:
        with path.open("rb+") as file:
            os.fsync(file.fileno())


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield scratch
        sync(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replaces `path` atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


@contextlib.contextmanager
def inputs_protected() -> Iterator[None]:
    """Within this, `write_output` refuses every file that `note_inputs` was told of."""
    token = _inputs.set(set())
    try:
        yield
    finally:
        _inputs.reset(token)


def note_inputs(paths: Iterable[PathLike]) -> None:
    if (noted := _inputs.get()) is not None:
        noted.update(paths)


def _refuse_input(path: Path) -> None:
    """By the file itself, so that no link, `..` or other spelling hides it."""
    if not os.path.exists(target := os.path.realpath(path.expanduser())):
        return
    status = os.stat(target)
    for noted in _inputs.get() or ():
        if os.path.exists(noted) and os.path.samestat(status, os.stat(noted)):
            raise errors.UserError(
                f"Writing {path} would replace {noted}, which this command reads. Choose another "
                "place for its output."
            )


def write_output(path: Path, content: bytes) -> None:
    """Replaces a file that the user asked for, atomically, or says why it cannot."""
    _refuse_input(path)
    try:
        with atomic_path(path.expanduser()) as scratch:
            scratch.write_bytes(content)
    except (OSError, ValueError) as error:
        raise errors.UserError(
            f"Cannot write {path}: {getattr(error, 'strerror', error)}."
        ) from error


def cache_error(folder: Path, error: OSError) -> errors.UserError:
    return errors.UserError(
        f"Cannot write to the cache in {folder}: {error.strerror or error}. "
        "Make room there, or name another folder in $WIDECAPS_CACHE."
    )
