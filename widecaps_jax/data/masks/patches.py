"""Patches of scans: at random for training, and as overlapping windows for prediction."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from widecaps_jax.data.batches import Batch, TrainingBatches
from widecaps_jax.data.dataset import Scan, Split, ragged

_ON_FOREGROUND, _WARPED, _OVERLAP = 0.5, 0.5, 0.25
_PLACES = 2000  # Pixels that are remembered of each class in each mask.


class Patch(NamedTuple):
    """What the network sees at once: so many pixels, of this spacing.

    The spacing is in one of `units`, given in millimetres. With none, scans are taken as they are.
    """

    size: tuple[int, ...]
    spacing: tuple[float, ...]
    units: Sequence[float] = (1,)

    def steps_in(self, scan: Scan) -> np.ndarray:
        """How many of the scan's pixels one of the patch's is. Within 5%, they count as equal."""
        with np.errstate(all="ignore"):
            each = [
                unit * np.divide(self.spacing, scan.spacing) for unit in self.units if scan.spacing
            ]
            steps = min(
                each, key=lambda x: np.abs(np.log(x)).sum(), default=np.ones(len(self.size))
            )
            is_near = np.abs(np.log2(steps)).max() <= 5 and abs(np.log2(steps.prod())) <= 9
        if not is_near:
            own, usual = (
                "×".join(f"{x:.3g}" for x in y) for y in (scan.spacing or (), self.spacing)
            )
            raise ValueError(
                f"its spacing of {own} mm is far from the usual {usual}. Check its header"
            )
        return np.where(np.abs(steps - 1) < 0.05, 1, steps)


class Moves(NamedTuple):
    """The config's keys under `augment` that move an image and its mask together."""

    shift: int = 0
    flip: bool = False
    rotation: float = 0
    min_crop_area: float = 1


def _cut(
    array: np.ndarray, start: Sequence[int], size: Sequence[int], **padding: Any
) -> np.ndarray:
    """A box that may hang over the edges."""
    box = [slice(max(a, 0), max(a + n, 0)) for a, n in zip(start, size, strict=True)]
    inside = array[tuple(box)]
    margins = [
        (max(-a, 0), n - max(-a, 0) - m) for a, n, m in zip(start, size, inside.shape, strict=False)
    ]
    return np.pad(inside, margins + [(0, 0)] * (array.ndim - len(size)), **padding)


def _resized(values: np.ndarray, size: Sequence[int]) -> np.ndarray:
    if values.shape[:-1] == tuple(size):
        return values
    factors = [*np.divide(size, values.shape[:-1]), 1]
    return scipy.ndimage.zoom(values, factors, np.float32, order=1, mode="nearest", grid_mode=True)


def _turn(rank: int, degrees: float, rng: np.random.Generator) -> np.ndarray:
    """By up to this angle, in the plane of two random axes."""
    matrix, angle = np.eye(rank), np.radians(rng.uniform(-degrees, degrees))
    if rank > 1:
        plane = rng.permutation(rank)[:2]
        cosine, sine = np.cos(angle), np.sin(angle)
        matrix[np.ix_(plane, plane)] = [[cosine, -sine], [sine, cosine]]
    return matrix


class PatchBatches(TrainingBatches):
    """Half of the patches are centred on a class other than the first, each equally often.

    An image is interpolated where it is turned or resampled. Its mask takes the nearest pixel.
    """

    are_rows = False

    def __init__(
        self,
        split: Split,
        size: int,
        seed: int,
        share: slice,
        patch: Patch,
        moves: Moves,
        repeats: int,
    ) -> None:
        super().__init__(split, size, seed, share=share, repeats=repeats)
        self._patch, self._moves, self._places = patch, moves, functools.cache(self._foreground)

    def _foreground(self, row: int) -> list[np.ndarray]:
        mask = self._split.labels[row]
        found = (np.flatnonzero(mask == label) for label in np.unique(mask[mask > 0]))
        return [places[:: len(places) // _PLACES + 1].copy() for places in found]

    def _centre(self, row: int, extent: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A patch stays within a larger scan, and holds all of a smaller one, but for the shift."""
        grid = np.array(self._split.labels[row].shape)
        low, high = np.sort([extent / 2, grid - extent / 2], 0) - 0.5
        centre = rng.uniform(low, high)
        if (places := self._places(row)) and rng.random() < _ON_FOREGROUND:
            place = np.unravel_index(rng.choice(places[rng.integers(len(places))]), tuple(grid))
            centre = np.clip(place + rng.uniform(-0.25, 0.25, len(grid)) * extent, low, high)
        shift = np.minimum(self._moves.shift, np.minimum(grid, extent) / 4)
        return centre + rng.uniform(-shift, shift)

    def _drawn(self, row: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        scan, mask, moves = self._split.images[row], self._split.labels[row], self._moves
        size, steps = np.array(self._patch.size), self._patch.steps_in(scan)
        centre, matrix = self._centre(row, size * steps, rng), np.diag(steps)
        if rng.random() < _WARPED:
            zoom = moves.min_crop_area ** (rng.uniform(-1, 1) / len(size))
            turned = zoom * _turn(len(size), moves.rotation, rng)  # In the scan's own units.
            matrix = (steps / self._patch.spacing)[:, None] * turned * self._patch.spacing
        offset = centre - matrix @ (size - 1) / 2
        if np.allclose(matrix, np.eye(len(size))):
            start = offset.round().astype(int).tolist()
            image = _cut(scan.scaled, start, self._patch.size, mode="edge")
            mask = _cut(mask, start, self._patch.size, constant_values=-1)
        else:
            warp = functools.partial(
                scipy.ndimage.affine_transform,
                matrix=matrix,
                offset=offset,
                output_shape=tuple(size),
            )
            bands = np.moveaxis(scan.scaled, -1, 0)
            image = np.stack([warp(band, order=1, mode="nearest") for band in bands], -1)
            mask = warp(mask, order=0, mode="grid-constant", cval=-1)
        if moves.flip and rng.random() < 0.5:
            across = 0 if len(size) == 3 else len(size) - 1  # From left to right.
            image, mask = np.flip(image, across), np.flip(mask, across)
        return image, mask

    def at(self, step: int) -> Batch:
        batch = self.numbered_at(step)
        rngs = map(np.random.default_rng, batch.seeds)
        images, masks = zip(*map(self._drawn, batch.images.tolist(), rngs), strict=True)
        return batch._replace(images=np.stack(images), labels=np.stack(masks))


def _along(side: int, extent: int) -> list[tuple[int, slice]]:
    """Each window's start, and the pixels for which it is the most central."""
    if side <= extent:
        return [((side - extent) // 2, slice(0, side))]
    count = math.ceil((side - extent) / ((1 - _OVERLAP) * extent)) + 1
    starts = np.linspace(0, side - extent, count).round().astype(int).tolist()
    cuts = [0, *((a + b + extent) // 2 for a, b in itertools.pairwise(starts)), side]
    return list(zip(starts, map(slice, cuts, cuts[1:]), strict=True))


class Windows:
    """Stands for an array of a scan's windows, and cuts each when it is asked for.

    Every pixel is taken from the one window in which it lies most centrally. So nothing is
    summed, and no more is held than the scan, its mask and a batch.
    """

    def __init__(self, scan: Scan, patch: Patch) -> None:
        self._scan, self._size = scan, patch.size
        self._extent = (
            np.maximum(np.rint(patch.steps_in(scan) * patch.size), 1).astype(int).tolist()
        )
        self._places = list(itertools.product(*map(_along, scan.scaled.shape[:-1], self._extent)))

    @property
    def whole(self) -> np.ndarray:
        """The examples that the windows are cut from, which are this one scan."""
        return ragged([self._scan])

    def __len__(self) -> int:
        return len(self._places)

    def _window(self, index: int) -> np.ndarray:
        start = [a for a, _ in self._places[index]]
        window = _cut(self._scan.scaled, start, self._extent, mode="edge")
        return _resized(window.astype(np.float32), self._size)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return np.stack(list(map(self._window, indices)))

    def _kept(
        self, batches: Iterable[np.ndarray]
    ) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
        each: Iterator[np.ndarray] = itertools.chain.from_iterable(batches)
        for place, values in zip(self._places, each, strict=True):
            own = tuple(slice(kept.start - a, kept.stop - a) for a, kept in place)
            yield tuple(kept for _, kept in place), _resized(values, self._extent)[own]

    def mask(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        """Each pixel's class, from the windows' logits."""
        mask = np.empty(self._scan.scaled.shape[:-1], np.uint8)
        for kept, logits in self._kept(batches):
            mask[kept] = logits.argmax(-1)
        return mask

    def filled(self, batches: Iterable[np.ndarray], classes: int) -> np.ndarray:
        """The same for each class's own value, such as its probability."""
        found = np.empty((*self._scan.scaled.shape[:-1], classes), np.float16)
        for kept, values in self._kept(batches):
            found[kept] = values
        return found
