"""Images or volumes with masks, each at its own size."""

import dataclasses
import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from widecaps_jax import errors, files
from widecaps_jax.data import assemble, cache, grouping, hashes, scale
from widecaps_jax.data.dataset import Dataset, Scan, Split, Stock, ragged
from widecaps_jax.data.masks import coding, pairs, scans
from widecaps_jax.data.masks.coding import Coding
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import containers, gathering
from widecaps_jax.data.source import Source

FORMAT = "images with masks"
_SAMPLE_FILES = 200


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


class _Files:
    """The pairs under a path. A lone pair is divided into blocks, which are its examples."""

    def __init__(self, path: Path, options: ReadOptions, known: Coding | None) -> None:
        source = Source(path)
        if source.archives and not source.images:
            files.note_inputs(source.archives.values())
            options = gathering.unpack(source, list(source.archives), options)
        options.refuse_others(("include", "exclude", "unlabelled"), FORMAT)
        source.leave_out(gathering.left_out(source, options))
        arrays = {source.names[p]: str(p) for p, h in source.heads.items() if containers.kind_of(h)}
        self._paths = {name: source.locate(name) for name in source.images} | arrays
        files.note_inputs(self._paths.values())
        self.notes: list[str] = []
        self.pairs = pairs.find(path, list(self._paths), options, self.notes)
        described = (p.parent for p in source.heads if p.name == "dataset.json")
        self.top = next(described, source.root)
        self._by_colour = bool(known and not isinstance(known.palette, list))
        self.coding = known or self._coding(options.unlabelled)
        self.masks = _on_disk(self.coding.indices(self._mask(p).values, p.mask) for p in self.pairs)

    def _mask(self, pair: pairs.Pair) -> scans.Stored:
        return scans.read_mask(self._paths[pair.mask], self._by_colour)

    def _coding(self, unlabelled: int | None) -> Coding:
        if not (survey := coding.surveyed(map(self._mask, self.pairs))).has_one_palette:
            self._by_colour = True
            survey = coding.surveyed(map(self._mask, self.pairs))
        is_cube = len(self.pairs) == 1 and self.image(0)[0].shape[-1] > 4
        return coding.decided(survey, unlabelled, is_cube, [p.mask for p in self.pairs], self.notes)

    def image(self, index: int) -> tuple[np.ndarray, tuple[float, ...]]:
        """Its stored values and its spacing."""
        pair = self.pairs[index]
        image = scans.read(self._paths[pair.image])
        values = scans.beside(image, self._mask(pair), pair[:2])
        return values, image.spacing or (1.0,) * (values.ndim - 1)

    def regions(self, index: int) -> dict[str, tuple[slice, ...]]:
        """The examples of one pair, by name."""
        name, mask = self.pairs[index].image, self.masks[index]
        if len(self.pairs) > 1:
            return {name: ()}
        return {
            f"{name}[{', '.join(f'{s.start}:{s.stop}' for s in block)}]": block
            for block in scans.blocks(mask.shape)
            if mask[block].max() >= 0
        }


def _scale_of(
    found: _Files, owners: np.ndarray, wanted: cache.Wanted
) -> tuple[scale.Scale, tuple[float, float], tuple[int, ...]]:
    """From these pairs: the scale, the range of values, and a shape with the most channels."""
    shapes = []

    def images() -> Iterator[np.ndarray]:
        for index in owners[:: math.ceil(len(owners) / _SAMPLE_FILES)]:
            shapes.append((values := found.image(index)[0]).shape)
            yield values

    decided, seen = scale.decide(images(), wanted.window)
    shape = max(shapes, key=lambda shape: shape[-1])
    return wanted.known or decided, seen, (*shape[:-1], wanted.channels or shape[-1])


def _scans(found: _Files, to: scale.Scale, shape: tuple[int, ...]) -> tuple[list[Scan], np.ndarray]:
    """Every example, and its hashes."""
    spacings, stored = [], []

    def levels() -> Iterator[np.ndarray]:
        for index, pair in enumerate(found.pairs):
            values, spacing = found.image(index)
            try:
                whole = scans.for_model(to.stored(values), shape, is_bare=False)
            except ValueError as error:
                raise errors.UserError(f"{pair.image} is unlike the others: {error}.") from error
            for region in found.regions(index).values():
                spacings.append(spacing)
                stored.append(hashes.of_bytes([np.ascontiguousarray(values[region])])[0])
                yield whole[region].astype(to.dtype, copy=False)

    kept = _on_disk(levels())
    return list(map(Scan, kept, spacings)), np.stack([stored, hashes.of_bytes(kept)], 1)


def read(
    path: Path, wanted: cache.Wanted, options: ReadOptions, known: Coding | None = None
) -> Dataset:
    """With the data's own splits, if it has any. `known` is a trained model's coding."""
    if wanted.size:
        raise errors.UserError("Images with masks keep their size. Use data.patch_size.")
    found = _Files(path, options, known)
    rows = [(i, *item) for i in range(len(found.pairs)) for item in found.regions(i).items()]
    owners, names = np.array([row[0] for row in rows]), np.array([row[1] for row in rows], object)
    whole = Split(None, ragged([found.masks[i][region] for i, _, region in rows]), names)
    whole, found_groups = grouping.grouped(whole, options.group_by if owners.any() else "")
    given = np.array([found.pairs[i].split or "train" for i in owners])
    given[:] = given if "train" in given or known else "train"
    is_divided = len(set(given)) > 1 or known
    trained = given == given[0] if known else given == "train"
    trained = trained if is_divided else ~assemble.for_testing(whole, options.test_files)
    to, seen, shape = _scale_of(found, np.unique(owners[trained]), wanted)
    examples, content = _scans(found, to, shape)
    whole = dataclasses.replace(whole, images=ragged(examples), hashes=content)
    splits = {name: whole.take(np.flatnonzero(given == name)) for name in set(given.tolist())}
    if not owners.any():
        found.notes.append(f"The one image is divided into {len(whole):,} blocks with labels.")
    return Dataset(
        found.coding.names(found.top),
        splits.get("train"),  # type: ignore[arg-type]
        splits.get("validation"),
        splits.get("test"),  # type: ignore[arg-type]
        format=FORMAT,
        notes=tuple(found.notes),
        scale=to,
        stock=Stock.of([scan.levels.shape for scan in examples], seen),
        group_by=options.group_by or None,
        target="mask",
        found_groups=found_groups,
        coding=found.coding._asdict(),
    )
