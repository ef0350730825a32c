"""Finds the image that a table's cell names, in a time that does not grow with the images."""

import bisect
import collections
import functools
import os
import posixpath
import unicodedata
from collections.abc import Collection, Sequence

from widecaps_jax.data import image_files, naming
from widecaps_jax.data.source import Source


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").lower()


def has_suffix(cell: str) -> bool:
    return cell.lower().endswith(image_files.SUFFIXES)


class Lookup:
    """By any ending of an image's path, with or without the extension.

    Images that were set aside are found too, but lose to the `examples`.
    """

    def __init__(self, source: Source, examples: Collection[str]) -> None:
        self._source, self._examples = source, examples
        self._images = [*source.images, *filter(has_suffix, source.left_out)]
        self._left_out = set(source.left_out)
        self._ending_in = functools.cache(self._endings)
        self._narrowed = functools.cache(self._narrow)

    def _endings(self, depth: int) -> dict[str, list[str]]:
        """The images by the last `depth` names of their paths."""
        found = collections.defaultdict(list)
        for image in self._images:
            if len(names := _key(image).split("/")) >= depth:
                ending = "/".join(names[-depth:])
                for key in {ending, image_files.stem(ending)}:
                    found[key].append(image)
        # A spreadsheet saves the id 007 as 7.
        for key in [key for key in found if key.startswith("0") and key.isdecimal()]:
            if (number := key.lstrip("0") or "0") not in found:
                found[number] = found[key]
        return found

    def _matches(self, ending: str) -> list[str]:
        return self._ending_in(ending.count("/") + 1).get(ending, [])

    def knows(self, cell: str) -> bool:
        return bool(self._matches(_key(cell).rpartition("/")[2]))

    @functools.cached_property
    def _folders(self) -> dict[str, list[str]]:
        """The folders by every ending of their paths."""
        found = collections.defaultdict(list)
        for folder in self._source.folders:
            names = _key(folder).split("/")
            for start in range(len(names)):
                found["/".join(names[start:])].append(folder)
        return found

    @functools.cached_property
    def _sorted(self) -> list[str]:
        return sorted(self._examples)

    def in_folder(self, cell: str) -> list[str]:
        """The examples under the one folder that a cell names."""
        names = _key(cell).strip("/").split("/")
        endings = ("/".join(names[start:]) for start in range(len(names)))
        found = next(filter(None, map(self._folders.get, endings)), [])
        if len(found) != 1:
            return []
        start, end = (
            bisect.bisect_left(self._sorted, found[0] + after) for after in "/0"
        )  # 0 follows /.
        return self._sorted[start:end]

    def are_examples(self, images: Sequence[str]) -> bool:
        return bool(images) and images[0] in self._examples

    def _narrow(self, ending: str, folder: str, split: str | None) -> list[str]:
        matches = self._matches(ending)
        for is_likelier in (
            lambda image: image in self._examples or image in self._left_out,
            lambda image: image.startswith(folder),
            lambda image: not split or naming.split_on(posixpath.dirname(image)) == split,
            lambda image: image in self._examples,
        ):
            matches = list(filter(is_likelier, matches)) or matches
        return matches

    def find(self, cell: str, folder: str, split: str | None, row: Sequence[str]) -> list[str]:
        """The best matches for a cell of a table in `folder`, which ends in a slash or is empty."""
        names = [name for name in _key(cell).split("/") if name not in ("", ".", "..")]
        endings = ("/".join(names[start:]) for start in range(len(names)))
        ending = next(filter(self._matches, endings), None)
        if ending is None:
            outside = has_suffix(cell) and self._source.outside(os.path.join(folder, cell))
            return [outside] if outside else []
        if len(matches := self._matches(ending)) == 1:
            return matches
        beside = _key(folder) + ending
        exact = (
            [m for m in self._matches(beside) if m.count("/") == beside.count("/")]
            if folder
            else []
        )
        # Another cell may name the folder, as the class often does.
        within = (f"{_key(other)}/{ending}" for other in row if other and "/" not in other)
        ending = next(filter(self._matches, within), ending)
        matches = exact if self.are_examples(exact) else self._narrowed(ending, folder, split)
        if 1 < len(matches) <= 8:
            return (
                [m for m in matches if m == cell]
                or [m for m in matches if m.endswith(cell)]
                or matches
            )
        return matches
