"""Images or volumes with masks, each at its own size."""

import dataclasses
import math
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from widecaps_jax import errors, files
from widecaps_jax.data import assemble, cache, hashes, scale
from widecaps_jax.data.dataset import Dataset, Scan, Stock, ragged
from widecaps_jax.data.listing import items_of
from widecaps_jax.data.masks import coding, scans
from widecaps_jax.data.masks.coding import Coding
from widecaps_jax.data.options import MASK, ReadOptions
from widecaps_jax.data.roles import Examples

_SAMPLE_FILES = 200
_WITH_UNITS = ("ct", "nonorm")  # nnU-Net scales every other kind of channel scan by scan.


def _on_disk(arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
    """The arrays, mapped from a nameless file in the cache: they need not fit in memory."""
    folder, places = files.cache_folder("images"), []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            for array in arrays:
                places.append((array.shape, array.dtype, file.tell()))
                file.write(np.ascontiguousarray(array).data)
            file.flush()
            content = np.memmap(file, np.uint8, "r")
    except OSError as error:
        raise files.cache_error(folder, error) from error
    return [np.ndarray(shape, dtype, content, offset) for shape, dtype, offset in places]


class _Pairs:
    """Each image with its mask. A lone pair is divided into blocks, which are its examples."""

    def __init__(self, examples: Examples, options: ReadOptions, known: Coding | None) -> None:
        self._images, self._masks = [*items_of(examples.inputs)], [*items_of(examples.masks)]
        self.names, listing = examples.rows.names, examples.listing
        self.described = listing.defined.get("description", {})
        self._by_colour = bool(known and not isinstance(known.palette, list))
        channels = listing.defined.get("channels", ())
        self.coding = known or self._coding(options, listing.notes)._replace(
            channels=channels if len(channels) > 1 else ()
        )
        self.masks = _on_disk(
            self.coding.indices(self._mask(i).values, self._name(i)) for i in self
        )

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.names)))

    def _name(self, index: int) -> str:
        item = self._masks[index]
        return f"of {self.names[index]}" if isinstance(item, np.ndarray) else scans.name_of(item)

    def _mask(self, index: int) -> scans.Stored:
        mask, image = scans.read_mask(self._masks[index], self._by_colour), self._images[index]
        is_flat = isinstance(image, np.ndarray) and mask.values.shape == (image[..., 0].size,)
        return mask._replace(values=mask.values.reshape(image.shape[:-1])) if is_flat else mask  # type: ignore[union-attr]

    def _coding(self, options: ReadOptions, notes: list[str]) -> Coding:
        if not (survey := coding.surveyed(map(self._mask, self))).has_one_palette:
            self._by_colour = True
            survey = coding.surveyed(map(self._mask, self))
        is_cube = len(self.names) == 1 and self.image(0)[0].shape[-1] > 4
        return coding.decided(survey, self.described, is_cube, options, notes)

    def image(self, index: int) -> tuple[np.ndarray, tuple[float, ...] | None]:
        """Its stored values and its spacing."""
        image, names = scans.read(self._images[index]), (self.names[index], self._name(index))
        return scans.beside(image, self._mask(index), names), image.spacing

    def regions(self, index: int) -> dict[str, tuple[slice, ...]]:
        """The examples of one pair, by name."""
        name, mask = self.names[index], self.masks[index]
        if len(self.names) > 1:
            return {name: ()}
        return {
            f"{name}[{', '.join(f'{s.start}:{s.stop}' for s in block)}]": block
            for block in scans.blocks(mask.shape)
            if mask[block].max() >= 0
        }


def _scale_of(
    found: _Pairs, owners: np.ndarray, wanted: cache.Wanted
) -> tuple[scale.Scale, tuple[float, float], tuple[int, ...]]:
    """From these pairs: the scale, the range of values, and a shape with the most channels."""
    shapes = []

    def images() -> Iterator[np.ndarray]:
        for index in owners[:: math.ceil(len(owners) / _SAMPLE_FILES)]:
            shapes.append((values := found.image(index)[0]).shape)
            yield values

    kinds = dict(found.described.get("channel_names") or found.described.get("modality") or {})
    if kinds and not wanted.window and found.masks[0].ndim == 3:
        is_own = all(str(kind).lower() not in _WITH_UNITS for kind in kinds.values())
        wanted = wanted._replace(window=scale.EACH if is_own else None)
    decided, seen = wanted.decided(images())
    shape = max(shapes, key=lambda shape: shape[-1])
    return decided, seen, (*shape[:-1], wanted.channels or shape[-1])


def _scans(found: _Pairs, to: scale.Scale, shape: tuple[int, ...]) -> tuple[list[Scan], np.ndarray]:
    """Every example, and its hashes. One whose file gives no spacing has None for it."""
    spacings, stored = [], []

    def scaled() -> Iterator[np.ndarray]:
        for index in found:
            values, spacing = found.image(index)
            try:
                whole = scans.for_model(to.stored(values), shape, is_bare=False)
            except ValueError as error:
                raise errors.UserError(
                    f"{found.names[index]} is unlike the others: {error}."
                ) from error
            for region in found.regions(index).values():
                spacings.append(spacing)
                stored.append(hashes.of_bytes([np.ascontiguousarray(values[region])])[0])
                yield whole[region].astype(to.dtype, copy=False)

    kept, are_blocks = _on_disk(scaled()), len(found.names) == 1
    scanned = [Scan(x, spacing, are_blocks) for x, spacing in zip(kept, spacings, strict=True)]
    return scanned, np.stack([stored, hashes.of_bytes(kept)], 1)


def assembled(examples: Examples, wanted: cache.Wanted, options: ReadOptions) -> Dataset:
    if wanted.size:
        raise errors.UserError("Images with masks keep their size. Use data.patch_size.")
    found = _Pairs(examples, options, wanted.coding)
    rows = [(i, *item) for i in found for item in found.regions(i).items()]
    owners, names = np.array([row[0] for row in rows]), np.array([row[1] for row in rows], object)
    labels = ragged([found.masks[i][region] for i, _, region in rows])
    whole = dataclasses.replace(examples.rows.of_rows(owners, None), labels=labels)
    given = examples.given[owners]
    if len(found.names) == 1:
        whole = dataclasses.replace(whole, files=None, columns={}, groups=None, ids=names)
        examples = dataclasses.replace(examples, unused=(), group_by="")
        examples.listing.notes.append(
            f"The one image is divided into {len(whole):,} blocks with labels."
        )
    trained = owners[assemble.training_rows(whole, given, wanted, options)]
    to, seen, shape = _scale_of(found, np.unique(trained), wanted)
    scanned, content = _scans(found, to, shape)
    examples.listing.format += " with masks"
    return assemble.in_splits(
        examples,
        dataclasses.replace(whole, images=ragged(scanned), hashes=content),
        given,
        class_names=found.coding.names(found.described),
        scale=to,
        stock=Stock.of([scan.scaled.shape for scan in scanned], seen),
        target=MASK,
        coding=found.coding._asdict(),
    )
