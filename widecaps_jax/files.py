"""Where the cache is, and how files are replaced: never half written, and only if we wrote them."""

import contextlib
import contextvars
import errno
import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import platformdirs

from widecaps_jax import errors

PathLike = str | os.PathLike[str]
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_inputs = contextvars.ContextVar["_Inputs | None"]("inputs", default=None)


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


def write_bytes(path: Path, content: bytes) -> None:
    """Replaces a file of our own atomically, or says why it cannot."""
    try:
        with atomic_path(path.expanduser()) as scratch:
            scratch.write_bytes(content)
    except (OSError, ValueError) as error:
        raise errors.UserError(
            f"Cannot write {path}: {getattr(error, 'strerror', error)}."
        ) from error


def write_text(path: Path, text: str) -> None:
    """Replaces `path` atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def state_folder(name: str) -> Path:
    """For what must outlast the cache, and is the user's alone."""
    return platformdirs.user_state_path("widecaps_jax") / name


class _Inputs:
    """Files by their identity, so that no link, `..` or other spelling hides one."""

    def __init__(self) -> None:
        self.pending: list[PathLike] = []
        self._known: dict[tuple[int, int], PathLike] = {}

    def same_as(self, path: str) -> PathLike | None:
        while self.pending:
            with contextlib.suppress(OSError, ValueError):
                status = os.stat(noted := self.pending.pop())
                self._known[status.st_dev, status.st_ino] = noted
        return self._known.get((os.stat(path).st_dev, os.stat(path).st_ino))


@contextlib.contextmanager
def inputs_protected() -> Iterator[None]:
    """Within this, `write_output` refuses every file that `note_inputs` was told of."""
    token = _inputs.set(_Inputs())
    try:
        yield
    finally:
        _inputs.reset(token)


def note_inputs(paths: Iterable[PathLike]) -> None:
    if (noted := _inputs.get()) is not None:
        noted.pending += paths


def _receipt(path: str, content: bytes) -> Path:
    """An empty file, whose name says that we wrote this content there."""
    name = hashlib.sha256(os.fsencode(path) + b"\0" + content).hexdigest()[:32]
    return state_folder("written") / name[:2] / name[2:]


def check_replaceable(path: Path, content: bytes | None = None) -> Path | None:
    """Refuses a file that this command reads, or that we did not write. Gives its receipt."""
    if not os.path.isfile(target := os.path.realpath(path.expanduser())):
        return None
    if (inputs := _inputs.get()) and (noted := inputs.same_as(target)):
        raise errors.UserError(
            f"Writing {path} would replace {noted}, which this command reads. Choose another "
            "place for its output."
        )
    receipt = _receipt(target, held := Path(target).read_bytes())
    if held and held != content and not receipt.exists():
        raise errors.UserError(
            f"{path} exists, and is not as widecaps wrote it, so it is not replaced. Delete it, "
            "or choose another place for the output."
        )
    return receipt


def write_output(path: Path, content: bytes) -> None:
    """Writes a file that the user asked for. It replaces only what was written in this way."""
    old = check_replaceable(path, content)
    new = _receipt(os.path.realpath(path.expanduser()), content)
    if old == new:  # It holds this already.
        with contextlib.suppress(OSError):
            path.expanduser().touch()
    else:
        write_bytes(path, content)
    with contextlib.suppress(OSError):  # The file is then only refused the next time.
        if old and old != new:
            old.unlink(missing_ok=True)
        new.parent.mkdir(parents=True, exist_ok=True)
        new.touch()


def cache_error(folder: Path, error: OSError) -> errors.UserError:
    return errors.UserError(
        f"Cannot write to the cache in {folder}: {error.strerror or error}. "
        "Make room there, or name another folder in $WIDECAPS_CACHE."
    )
