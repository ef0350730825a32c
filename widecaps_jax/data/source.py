"""The files under a path, as the readers see them."""

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from widecaps_jax import errors, files
from widecaps_jax.data import archives, image_files
from widecaps_jax.data.binary import open_file

_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "__pycache__", "dicomdir")
_OF_A_RUN = (("config.json", False), (".lock", False))  # A run may lie inside its data's folder.
_TABLES = (".csv", ".tsv", ".txt", ".jsonl", ".lst", ".mat", ".parquet", ".csv.gz")
_ARCHIVE_SUFFIXES = re.compile(r"(\.(zip|tar|tgz|gz|bz2|xz))+$", re.I)


def matcher(globs: Sequence[str]) -> re.Pattern[str]:
    """Matches `/name/`. A glob names a file or a folder: at the top if it starts with a slash."""
    patterns = []
    for glob in globs:
        glob = re.sub(r"^\./", "/", glob.replace("\\", "/")).replace("**/", "*").rstrip("/")
        patterns.append(fnmatch.translate(f"{glob}/*" if glob[:1] in "/*" else f"*/{glob}/*"))
    return re.compile("|".join(patterns) or "(?!)")


def matching(globs: Sequence[str], names: Iterable[str]) -> set[str]:
    pattern = matcher(globs)
    return {name for name in names if pattern.match(f"/{name}/")} if globs else set()


def is_table(name: str) -> bool:
    return name.lower().endswith(_TABLES)


class Source:
    """Every file has a name, which is its path from `root`, or from the archive that holds it.

    `images` are the files that can hold only one example, sounds and volumes among them. `heads`
    has the others' first bytes. The user's globs name `included`, and set `left_out` aside.
    """

    def __init__(self, path: Path, deep: bool = True) -> None:
        self.path, self._deep = path, deep
        self.root = path if path.is_dir() else path.parent
        self.images: list[str] = []
        self.folders: list[str] = []
        self.system_files: list[str] = []
        self.left_out: list[str] = []
        self.included: set[str] = set()
        self.heads: dict[Path, bytes] = {}
        self.names: dict[Path, str] = {}
        self.archives: dict[str, Path] = {}
        self._elsewhere: dict[str, str] = {}
        self._top = os.path.join(self.root, "")
        if path.is_dir():
            self._walk(self._top, "", frozenset())
        else:
            self._add(self._top, "", path.name)

    def _walk(self, folder: str, prefix: str, above: frozenset[str]) -> None:
        real = os.path.realpath(folder)
        if real in above:
            return  # A link back to a folder that we are in.
        try:
            with os.scandir(real) as scan:
                entries = sorted((entry.name, entry.is_dir()) for entry in scan)
        except OSError as error:
            raise errors.UserError(f"{folder} cannot be read: {error}") from error
        if prefix and all(mark in entries for mark in _OF_A_RUN):
            self.system_files.append(prefix)
            self.folders = [name for name in self.folders if f"{name}/" != prefix]
            return
        for name, is_folder in entries:
            if name.startswith(".") or name.lower() in _SYSTEM_FILES:
                self.system_files.append(prefix + name)
            elif is_folder and self._deep:
                self.folders.append(prefix + name)
                self._walk(f"{folder}{name}/", f"{prefix}{name}/", above | {real})
            elif not is_folder:
                self._add(folder, prefix, name)

    def _add(self, folder: str, prefix: str, name: str) -> None:
        if not name.lower().endswith(image_files.SUFFIXES):
            if not (path := Path(folder, name)).is_file():
                return
            with open_file(path) as file:
                head = file.read(512)
            if archives.matches(name, head):
                self.archives[prefix + name] = path
                return
            if not image_files.MAGIC.match(head):
                if name.lower().endswith((".h5", ".hdf5", ".hdf")):  # A user block may come first.
                    head = head if head.startswith(b"MATLAB") else b"\x89HDF\0\0"
                self.heads[path], self.names[path] = head, prefix + name
                self._elsewhere[prefix + name] = str(path)
                return
        self.images.append(prefix + name)
        if folder != self._top + prefix:
            self._elsewhere[prefix + name] = folder + name

    def unpack(self, names: Sequence[str]) -> None:
        """Puts a folder in each archive's place. A lone archive's is the top."""
        alone = len(self.archives) == 1 and not self.images and not self.heads
        for name in names:
            folder = "" if alone else _ARCHIVE_SUFFIXES.sub("", name) + "/"
            files.note_inputs([self.archives[name]])
            content, before = archives.unpacked(self.archives.pop(name)), set(self.files)
            if folder[:-1] in self.folders:
                folder = name + "/"
            self._walk(os.path.join(content, ""), folder, frozenset())
            if name in self.included:
                self.included |= set(self.files) - before

    def select(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        """Including only images keeps the tables that may list them, and the other way round."""
        names = self.files
        unwanted = matching(exclude, names)
        if include:
            self.included |= matching(include, names)
            kept, tables = set(self.included), {name for name in names if is_table(name)}
            if kept and kept <= tables:
                kept |= set(self.images)
            elif kept.isdisjoint(tables) and not kept.isdisjoint(self.images):
                kept |= tables
            if self.included.isdisjoint(self.archives):
                kept |= set(self.archives)  # The globs may be about what is inside.
            unwanted |= set(names) - kept
        self.left_out += sorted(unwanted)
        self.leave_out(unwanted)

    def leave_out(self, names: set[str]) -> None:
        self.images = [name for name in self.images if name not in names]
        self.heads = {p: head for p, head in self.heads.items() if self.names[p] not in names}
        self.archives = {name: p for name, p in self.archives.items() if name not in names}

    @property
    def files(self) -> list[str]:
        return [*self.images, *(self.names[path] for path in self.heads), *self.archives]

    def locate(self, image: str) -> str:
        return self._elsewhere.get(image) or self._top + image

    def outside(self, path: str) -> bool:
        """Takes in an image that a table names by its whole path, if there is one."""
        if found := os.path.isabs(path) and os.path.isfile(path):
            self._elsewhere[path] = path
        return found
