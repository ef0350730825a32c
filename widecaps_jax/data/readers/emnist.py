"""EMNIST stores each image by columns, and its classes' characters in a file beside them."""

import re
from pathlib import Path

from widecaps_jax.data import tables
from widecaps_jax.data.listing import Listing
from widecaps_jax.data.readers import containers
from widecaps_jax.data.source import Source

_NAME = re.compile(r"emnist[-_][a-z]+", re.I)
_REPACKED = (containers.NPZ, containers.NPY, containers.HDF5)  # By others, who may have mended it.


def _characters(path: Path) -> dict[str, str]:
    rows = [cells[:2] for _, cells in tables.read_rows(path) if len(cells) > 1]
    return {label: chr(int(code)) for label, code in rows if re.fullmatch(r"\d{2,3}", code)}


def describe(source: Source, listing: Listing) -> None:
    """Nothing in the files says so: only their names do."""
    found = [_NAME.match(Path(part.origin).name) for part in listing.parts]
    if not found or not found[0] or not all(found) or listing.format in _REPACKED:
        return
    listing.defined |= {"is_transposed": True, "rank": 2}
    listing.notes.append("These are EMNIST's files, so each image is transposed to stand up.")
    for folder in (source.root, Path(listing.parts[0].origin).parent):
        if (mapping := folder / f"{found[0][0]}-mapping.txt").is_file():
            listing.defined["spellings"] = _characters(mapping)
            listing.used.add(source.names.get(mapping, ""))
