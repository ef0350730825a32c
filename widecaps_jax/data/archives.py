"""Unpacks zip and tar archives into the cache, once."""

import hashlib
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

import chardet
import filelock
from tqdm import tqdm

from widecaps_jax import errors, files
from widecaps_jax.data import limits
from widecaps_jax.data.binary import signature

_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, RuntimeError, UnicodeError),
)
_UTF8_FLAG = 0x800
_OTHER_ZIPS = (".xlsx", ".docx", ".pptx", ".ods", ".odt", ".pt", ".pth", ".keras", ".whl")


def matches(name: str, head: bytes) -> bool:
    """`head` is already gunzipped. Arrays, documents and weights are zip files too."""
    first_member = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    if name.lower().endswith(_OTHER_ZIPS) or first_member.endswith(b".npy"):
        return False
    return head.startswith((b"PK\3\4", b"BZh", b"\xfd7zXZ")) or head[257:262] == b"ustar"


def _check_size(path: Path, size: int, members: int) -> None:
    if size > limits.ARCHIVE_BYTES or members > limits.ARCHIVE_MEMBERS:
        raise errors.UserError(
            f"{path} unpacks to more than the limit of {limits.ARCHIVE_BYTES // 2**30} GiB or "
            f"{limits.ARCHIVE_MEMBERS:,} files. Unpack it yourself, and give the folder."
        )


def _inside(path: Path, name: str) -> str:
    member = PureWindowsPath(name)  # Splits at both kinds of slash.
    if member.anchor or ".." in member.parts:
        raise errors.UserError(f"{path} has a member that points outside the archive: {name}")
    return "/".join(member.parts)


def _zip_encoding(path: Path) -> str | None:
    """Of the names that do not state theirs. Many programs write UTF-8 without saying so."""
    with zipfile.ZipFile(path) as archive:
        names = [entry.filename for entry in archive.infolist() if not entry.flag_bits & _UTF8_FLAG]
    return chardet.detect(
        "\n".join(names).encode("cp437"),
        include_encodings=("utf-8", "cp437"),
        no_match_encoding="cp437",
    )["encoding"]


def _members(path: Path) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Each file's name and content; None for a folder."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(path, metadata_encoding=_zip_encoding(path)) as archive:
            entries = {_inside(path, entry.filename): entry for entry in archive.infolist()}
            _check_size(path, sum(entry.file_size for entry in entries.values()), len(entries))
            for name, entry in entries.items():
                yield name, None if entry.filename.endswith(("/", "\\")) else archive.open(entry)
        return
    with tarfile.open(path) as tar:
        size = 0
        for count, member in enumerate(tar, start=1):
            _check_size(path, size := size + member.size, count)
            name = _inside(path, member.name)
            try:  # A link is read as the member that it points to.
                content = tar.extractfile(member)
            except KeyError:
                raise errors.UserError(
                    f"{path} has a link that points outside the archive: {name}"
                ) from None
            yield name, content


def _unpack(path: Path, target: Path) -> None:
    target.mkdir()
    for name, content in tqdm(
        _members(path), "Unpacking", unit=" files", disable=None, leave=False, delay=0.5
    ):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            (target / name).mkdir(exist_ok=True)
        else:
            with content, (target / name).open("wb") as file:
                shutil.copyfileobj(content, file)


def _listing(folder: Path) -> bytes:
    sizes = sorted(
        (p.relative_to(folder).as_posix(), p.stat().st_size)
        for p in folder.rglob("*")
        if p.is_file()
    )
    return hashlib.sha256(ascii(sizes).encode()).hexdigest().encode()


def _is_whole(folder: Path) -> bool:
    """Clusters purge old files from scratch space, one by one."""
    record = folder.with_name(".listing")
    return folder.is_dir() and record.exists() and record.read_bytes() == _listing(folder)


def unpacked(path: Path) -> Path:
    """A folder with the archive's files. It is made anew when either of them changes."""
    slot = files.cache_folder("archives") / hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    folder, scratch = slot / signature([path])[:12] / path.name, slot / "unfinished"
    try:
        if _is_whole(folder):  # Without the lock, which a read-only cache cannot give.
            return folder
        slot.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(slot / "lock"):
            if not _is_whole(folder):
                for stale in filter(Path.is_dir, list(slot.iterdir())):
                    shutil.rmtree(stale)
                try:
                    _unpack(path, scratch)
                    folder.parent.mkdir()
                    folder.with_name(".listing").write_bytes(_listing(scratch))
                    scratch.rename(folder)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno in files.NO_ROOM:
            raise files.cache_error(slot, error) from error
        raise errors.UserError(f"{path} cannot be unpacked: {error}") from error
    return folder
