"""The files under a path, as the readers see them."""

import fnmatch
import os
import re
from collections.abc import Sequence
from pathlib import Path

from widecaps_jax import errors
from widecaps_jax.data import archives, image_files, naming
from widecaps_jax.data.binary import open_file

_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "__pycache__", "dicomdir")
_OF_A_RUN = (("config.json", False), (".lock", False))  # A run may lie inside its data's folder.
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
_ARCHIVE_SUFFIXES = re.compile(r"(\.(zip|tar|tgz|gz|bz2|xz))+$", re.I)


def matcher(globs: Sequence[str]) -> re.Pattern[str]:
    """Matches `/name/`. A glob names a file or a folder: at the top if it starts with a slash."""
    patterns = []
    for glob in globs:
        glob = re.sub(r"^\./", "/", glob.replace("\\", "/")).replace("**/", "*").rstrip("/")
        patterns.append(fnmatch.translate(f"{glob}/*" if glob[:1] in "/*" else f"*/{glob}/*"))
    return re.compile("|".join(patterns) or "(?!)")


class Source:
    """Every file has a name, which is its path from `root`, or from the archive that holds it.

    `images` are the image files, `heads` the others' first bytes, and `left_out` those of either
    kind that the user's globs set aside.
    """

    def __init__(self, path: Path, deep: bool = True) -> None:
        self.path, self._deep = path, deep
        self.root = path if path.is_dir() else path.parent
        self.images: list[str] = []
        self.folders: list[str] = []
        self.system_files: list[str] = []
        self.left_out: list[str] = []
        self.heads: dict[Path, bytes] = {}
        self.names: dict[Path, str] = {}
        self.archives: dict[str, Path] = {}
        self._elsewhere: dict[str, str] = {}
        self._top = os.path.join(self.root, "")
        if path.is_dir():
            self._walk(self._top, "", frozenset())
            self._take_arrays_as_images()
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
                return
        self.images.append(prefix + name)
        if folder != self._top + prefix:
            self._elsewhere[prefix + name] = folder + name

    def _take_arrays_as_images(self) -> None:
        """Many `.npy` files, in folders or beside a table, with none of labels, are images."""
        paths = [path for path, head in self.heads.items() if head.startswith(image_files.NPY)]
        words = {word for path in paths for word in naming.words(path.stem)}
        are_flat = any(not re.search(rb"'shape': \(\d+, \d", self.heads[path]) for path in paths)
        folders = {path.parent for path in paths}
        is_labelled = len(folders) > 1 or any(path.suffix == ".csv" for path in self.heads)
        if (
            len(paths) >= 3 * max(len(folders), len(self.images), 2)
            and is_labelled
            and not (are_flat or words & _LABEL_WORDS)
        ):
            for path in paths:
                del self.heads[path]
                self.images.append(self.names[path])
                self._elsewhere[self.names[path]] = str(path)

    def unpack(self, names: Sequence[str]) -> dict[str, str]:
        """Puts a folder in each archive's place, and names it. A lone archive's is the top."""
        folders = {}
        alone = len(self.archives) == 1 and not self.images and not self.heads
        for name in names:
            folder = "" if alone else _ARCHIVE_SUFFIXES.sub("", name) + "/"
            content = archives.unpacked(self.archives.pop(name))
            if folder[:-1] in self.folders:
                folder = name + "/"
            self._walk(os.path.join(content, ""), folder, frozenset())
            folders[name] = folder
        self._take_arrays_as_images()
        return folders

    def leave_out(self, names: set[str]) -> None:
        self.left_out += sorted(names)
        self.images = [name for name in self.images if name not in names]
        self.heads = {p: head for p, head in self.heads.items() if self.names[p] not in names}
        self.archives = {name: p for name, p in self.archives.items() if name not in names}

    @property
    def files(self) -> list[str]:
        return [*self.images, *(self.names[path] for path in self.heads), *self.archives]

    def locate(self, image: str) -> str:
        return self._elsewhere.get(image) or self._top + image

    def outside(self, path: str) -> str | None:
        """Takes in an image that a table names by its path, if there is one."""
        path = os.path.abspath(os.path.join(self._top, path))
        return self._elsewhere.setdefault(path, path) if os.path.isfile(path) else None

    def split_of(self, path: Path) -> str | None:
        """The split that the file's name mentions, or else its nearest folder's."""
        return naming.split_on(self.names[path])
