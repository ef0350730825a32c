"""Cache folders for compiled code, which is run as it is found, so no one else may write there."""

import atexit
import functools
import os
import shutil
import stat
import tempfile
from pathlib import Path

import platformdirs

from widecaps_jax import files
from widecaps_jax.log import log


def _is_own_group(group: int) -> bool:
    """Many systems give each user a group of their own, and let it write to all their files."""
    import grp
    import pwd

    try:
        user, found = pwd.getpwuid(os.getuid()), grp.getgrgid(group)
    except KeyError:
        return False
    return found.gr_name == user.pw_name and set(found.gr_mem) <= {user.pw_name}


def _others_own(status: os.stat_result) -> bool:
    return status.st_uid not in (os.getuid(), 0)


def _others_write(status: os.stat_result) -> bool:
    by_group = status.st_mode & stat.S_IWGRP and not _is_own_group(status.st_gid)
    return bool(by_group or status.st_mode & stat.S_IWOTH)


def _is_private(folder: Path) -> bool:
    """Whether no other user can change the folder's files, or put another folder in its place."""
    for above in map(os.stat, folder.parents):
        if _others_own(above) or (_others_write(above) and not above.st_mode & stat.S_ISVTX):
            return False
    if _others_own(own := folder.stat()) or _others_write(own):
        return False
    is_open = own.st_mode & (stat.S_IXGRP | stat.S_IXOTH)
    for entry in os.scandir(folder):
        try:
            status = entry.stat()
        except FileNotFoundError:  # Another run's scratch file.
            continue
        if _others_own(status) or (is_open and _others_write(status)):
            return False
    return True


def _usable(folder: Path) -> bool:
    try:
        for above in reversed(folder.parents):
            if not above.exists():
                above.mkdir(0o755, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        return os.name != "posix" or _is_private(folder)
    except OSError:
        return False


@functools.cache
def _temporary(name: str) -> Path:
    log.warning(
        "Other users can write to the cache, or you cannot, so compiled code (%s) is not kept. "
        "Name a folder of your own in $WIDECAPS_CACHE.",
        name,
    )
    made = tempfile.mkdtemp(prefix=f"widecaps-{name}-")
    atexit.register(shutil.rmtree, made, ignore_errors=True)
    return Path(made)


def folder(name: str, asked: str | None = None) -> Path:
    """The first that is private: `asked`, the cache's, the user's own, or a temporary folder."""
    own = Path(platformdirs.user_cache_dir("widecaps_jax"), name)
    candidates = (Path(os.path.realpath(p)) for p in (asked, files.cache_folder(name), own) if p)
    return next(filter(_usable, candidates), None) or _temporary(name)
