"""A class for each pixel of an image, or each voxel of a volume."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widecaps_jax import errors
from widecaps_jax.data import Dataset, Split, decode
from widecaps_jax.data.batches import Augmentation
from widecaps_jax.data.dataset import Scan, ragged
from widecaps_jax.data.masks import patches, scans
from widecaps_jax.data.masks.coding import Coding
from widecaps_jax.data.scale import Scaled
from widecaps_jax.routing import Routed
from widecaps_jax.routing.spec import RouterSpec
from widecaps_jax.tasks import base, jackknife, overlap
from widecaps_jax.tasks.answers import Answers, Metric, Scores
from widecaps_jax.tasks.classes import balanced, checked_weights

_MULTIPLE = 8  # Of a patch's sides: the networks halve them three times.
_MOST_PIXELS = {1: 4096, 2: 96**2, 3: 48**3}  # Of a patch, by rank.
_MOST_REPEATS, _FEWEST_STEPS, _BATCH_PIXELS = 64, 20, 8 * 96**2
OVERLAPS = {
    "dice": Metric("Dice"),
    "iou": Metric("IoU"),
    "hausdorff_95": Metric("95% Hausdorff distance", ".2f", -1),
}


_OF_A_SCENE = {
    "overall_accuracy": Metric("Overall accuracy", ".1%"),
    "average_accuracy": Metric("Average accuracy", ".1%"),
    "kappa": Metric("Cohen's kappa"),
}


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except errors.UserError:
        raise
    except ValueError as error:
        raise errors.UserError(f"Cannot use {name}: {error}.") from error


def _batch_for(size: Sequence[int]) -> int:
    return int(np.clip(_BATCH_PIXELS // math.prod(size), 2, 16))


def _patch_size(grid: np.ndarray) -> tuple[int, ...]:
    """The typical example, shortened along its longest sides until it is small enough."""
    sides = np.maximum(grid // _MULTIPLE, 1).astype(int) * _MULTIPLE
    while sides.prod() > _MOST_PIXELS[len(sides)]:
        sides[sides.argmax()] -= _MULTIPLE
    return tuple(sides.tolist())


def _means(answers: Answers, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Each class's mean over the examples, and last the mean of those."""
    each = {name: np.nanmean(answers[name][rows], 0) for name in OVERLAPS}
    found = {name: np.append(x, np.nanmean(x)) for name, x in each.items()}
    accuracy = answers["right_pixels"][rows].sum() / answers["pixels"][rows].sum()
    return found | {"pixel_accuracy": np.append(each["dice"] * np.nan, accuracy)}


def _of_scene(answers: Answers, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The same, over all pixels of these blocks together."""
    both, true, given = answers["areas"][rows].sum(0).T.astype(float)
    pixels, right = (answers[name][rows].sum() for name in ("pixels", "right_pixels"))
    each = {"dice": 2 * both / (true + given), "iou": both / (true + given - both)}
    each |= {"hausdorff_95": both * np.nan, "average_accuracy": both / true}
    # Any background makes one class more.
    chance = (true @ given + (pixels - true.sum()) * (pixels - given.sum())) / pixels**2
    whole = {"overall_accuracy": right / pixels, "kappa": (right / pixels - chance) / (1 - chance)}
    found = {name: np.append(x, np.nanmean(x)) for name, x in each.items()}
    if background := pixels - true.sum():
        recalls = np.append(each["average_accuracy"], (right - both.sum()) / background)
        found["average_accuracy"][-1] = np.nanmean(recalls)
    return found | {name: np.append(both * np.nan, x) for name, x in whole.items()}


class Masks(base.Task):
    """The network sees patches of one size and spacing, and gives logits for each pixel."""

    NAME = "mask"
    METRICS = OVERLAPS | {"pixel_accuracy": Metric("Pixel accuracy", ".1%")} | _OF_A_SCENE
    LOSSES = ("dice_cross_entropy", "cross_entropy")
    UNUSED_KEYS = (
        *base.Task.UNUSED_KEYS,
        "augment.mixup",
        "augment.cutmix",
        "augment.trivial",
        "model.crop",
    )

    @property
    def coding(self) -> Coding:
        return Coding(**self.details["coding"])

    @property
    def patch(self) -> patches.Patch:
        size, spacing = (tuple(self.details[key]) for key in ("patch", "spacing"))
        return patches.Patch(size, spacing, self.details["units"])

    @property
    def first(self) -> int:
        """The first class that is drawn. The background is not."""
        return int(self.coding.has_background)

    @property
    def scored(self) -> Mapping[str, Sequence[int]]:
        """The classes that count in each score, by its name."""
        each = list(enumerate(self.names))[self.first :]
        return self.coding.regions or {name: [i] for i, name in each}

    @classmethod
    def fitted(cls, dataset: Dataset, settings: base.Settings) -> base.Task:
        """Patches have the median spacing. An epoch has about as many as cover the examples."""
        examples, rank = dataset.train.images[:], len(dataset.image_shape) - 1
        stated = [scan.spacing for scan in examples if scan.spacing]
        spacing = np.median(stated or [(1.0,) * rank], 0)
        usual = patches.Patch((1,) * rank, tuple(spacing.tolist()))
        for split in dataset.splits.values():
            for name, scan in zip(split.names, split.images[:], strict=True):
                with blaming(name):
                    usual.steps_in(scan)
        extents = [np.multiply(x.scaled.shape[:-1], x.spacing or spacing) for x in examples]
        grids = np.array(extents) / spacing
        size = decode.checked_size(settings.patch_size) or dataset.patch_size
        size = decode.sides_for(size, rank) if size else _patch_size(np.median(grids, 0).round())
        repeats = min(grids.prod(1).mean() // math.prod(size), _MOST_REPEATS)
        batch = settings.batch_size or _batch_for(size)
        fewest = batch * _FEWEST_STEPS if settings.epochs is None else max(batch, 16)
        details = {"coding": dict(dataset.coding), "patch": list(size), "spacing": spacing.tolist()}
        details |= {"units": [1] if stated else []}
        details["repeats"] = int(max(repeats, math.ceil(fewest / len(examples))))
        return cls(dataset.class_names, details)

    def matched(self, origin: str, names: list[str], labels: np.ndarray) -> np.ndarray:
        return labels

    def given(self, labels: Any) -> np.ndarray:
        """Masks with the values that the training masks had; or a data set's own."""
        if np.dtype(object) == getattr(labels, "dtype", None) and labels[0].dtype == np.int16:
            return labels
        return ragged([self.coding.indices(np.asarray(x), f"y[{i}]") for i, x in enumerate(labels)])

    def pixel_counts(self, split: Split) -> np.ndarray:
        """`[examples, classes]`."""
        counts = (np.bincount(x.ravel() + 1, minlength=len(self.names) + 1) for x in split.labels)
        return np.stack(list(counts))[:, 1:]

    def input_shape(self, dataset: Dataset) -> tuple[int, ...]:
        return (*self.patch.size, dataset.image_shape[-1])

    @property
    def most_batch(self) -> int:
        return _batch_for(self.patch.size)

    def batches(
        self, split: Split, size: int, seed: int, share: slice, augment: Augmentation
    ) -> base.TrainingBatches:
        moves = patches.Moves(*(getattr(augment, key) for key in patches.Moves._fields))
        return patches.PatchBatches(split, size, seed, share, self.patch, moves, self.repeats)

    def on_device(self, augmentation: Augmentation) -> Augmentation:
        return dataclasses.replace(augmentation, **patches.Moves()._asdict(), has_masks=True)

    def last_layers(self, router: RouterSpec | None, own_loss: str | None) -> dict[str, Any]:
        if not own_loss:
            raise errors.UserError(
                "data.target=mask needs a network that gives masks. Use --config=segment, or set "
                "model.network."
            )
        return {"per_pixel": True}

    def class_weights(self, given: Any, dataset: Dataset) -> np.ndarray | None:
        if given == "balanced":
            return balanced(self.pixel_counts(dataset.train).sum(0))
        return None if given is None else checked_weights(given, self.names)

    def encoded(self, labels: Array) -> Array:
        """An unlabelled pixel's targets are all 0."""
        return jax.nn.one_hot(labels, len(self.names))

    def chosen(self, targets: Array) -> Array:
        return jnp.where(targets.any(-1), targets.argmax(-1), -1)

    def losses(
        self, loss: Callable[..., Array], routed: Routed, targets: Array, weights: Array | None
    ) -> Array:
        """A loss for each pixel is averaged over the labelled ones."""
        each, space = loss(routed, targets), tuple(range(1, targets.ndim - 1))
        if jnp.shape(each) != targets.shape[:-1]:
            if weights is not None:
                raise errors.UserError(
                    "With masks, loss.class_weights needs loss.name=cross_entropy."
                )
            return each
        weighted = each * (targets if weights is None else targets * weights).sum(-1)
        return weighted.sum(space) / jnp.maximum(targets.sum(-1).sum(space), 1)

    def reconstruction_error(self, rebuilt: Array, pixels: Array, targets: Array) -> Array:
        """The mean squared error from the image, with all but its foreground black."""
        foreground = pixels * targets[..., 1:].sum(-1, keepdims=True)
        return jnp.square(rebuilt - foreground).reshape(len(pixels), -1).mean(1)

    def batch_metrics(self, logits: Array, targets: Array) -> dict[str, Array]:
        predicted = self.encoded(logits.argmax(-1)) * targets.sum(-1, keepdims=True)
        both, total = (
            x[..., self.first :].sum() for x in (predicted * targets, predicted + targets)
        )
        return {"dice": (2 * both + 1) / (total + 1)}

    def inference_batch(self, suited: int, trained_on: int) -> int:
        """A mask is made from one example's windows, which may be few."""
        return min(8, trained_on)

    def outputs(self, logits: Any) -> Any:
        return base.special_for(logits).softmax(logits, axis=-1)

    def scan_of(self, stored: scans.Stored, intake: base.Intake) -> Scan:
        values = scans.for_model(stored.values, intake.shapes[0], stored.is_bare)
        scaled = values if isinstance(values, Scaled) else intake.scale.apply(values)
        self.patch.steps_in(scan := Scan(scaled, stored.spacing))
        return scan

    def scaled(self, examples: Any, intake: base.Intake) -> np.ndarray:
        """Arrays are taken to have the spacing of the patches."""
        try:
            stored = (
                x if isinstance(x, Scan) else scans.Stored(np.asanyarray(x), is_bare=True)
                for x in examples[:]
            )
            return ragged([x if isinstance(x, Scan) else self.scan_of(x, intake) for x in stored])
        except ValueError as error:
            raise errors.UserError(f"An example of the batch cannot be used: {error}.") from error

    def inputs_of(self, scaled: Any, shape: tuple[int, ...]) -> Iterator[Any]:
        return (patches.Windows(scan, self.patch) for scan in scaled[:])

    def segmented(self, forward: base.Forward, scan: Scan) -> np.ndarray:
        """Each pixel's class, as an index."""
        windows = patches.Windows(scan, self.patch)
        return windows.mask(forward(windows))

    def values_of(self, indices: np.ndarray) -> np.ndarray:
        values = self.coding.values
        return np.array(values, np.result_type(*map(np.min_scalar_type, values)))[indices]

    def predicted(self, forward: base.Forward, scaled: Any) -> Any:
        """Masks with the training masks' values: one array, or a list if their sizes differ."""
        found = [self.values_of(self.segmented(forward, scan)) for scan in scaled]
        found = list(map(scans.unpacked, found)) if self.coding.palette == "colours" else found
        return np.stack(found) if len({mask.shape for mask in found}) == 1 else found

    def answers(
        self, forward: base.Forward, split: Split, calibrated: bool, detail: base.Detail
    ) -> Answers:
        """Distances take time, and are left out of validation."""
        rows, whole = [], detail >= base.Detail.usual
        for name, scan, truth in zip(split.names, split.images[:], split.labels, strict=True):
            with blaming(name):
                mask = self.segmented(forward, scan)
            spacing = scan.spacing or (1.0,) * truth.ndim
            measures, areas = overlap.measured(
                truth,
                mask,
                [*self.scored.values()],
                spacing if whole and not scan.is_block else None,
            )
            right, labelled = np.count_nonzero(mask == truth), np.count_nonzero(truth >= 0)
            rows.append((*measures, right, labelled, areas))
        names = (*OVERLAPS, "right_pixels", "pixels", "areas")
        columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
        if not split.images[0].is_block:
            del columns["areas"]
        return Answers(base.described(split) | columns)

    def score(
        self, answers: Answers, positive_class: str | None = None, intervals: bool = True
    ) -> Scores:
        of_rows = functools.partial(_of_scene if "areas" in answers.columns else _means, answers)
        with warnings.catch_warnings(action="ignore"):  # A class may be in no example.
            values = of_rows(np.arange(len(answers)))
            ends = jackknife.intervals(of_rows, len(answers), answers.groups) if intervals else {}
        ends = {
            k: x.clip(-1 if k == "kappa" else 0, None if k == "hausdorff_95" else 1)
            for k, x in ends.items()
        }
        scores = jackknife.as_scores(values, ends, [*self.scored], "classes")
        for entry in scores["classes"]:
            for name in ("pixel_accuracy", "overall_accuracy", "kappa"):
                entry.pop(name, None)
        return scores | {"examples": len(answers), "groups": base.group_count(answers)}

    def as_result(self, scores: Scores, prefix: str) -> dict[str, Any]:
        each = {f"{prefix}_{k}[{c['name']}]": c[k] for k in OVERLAPS for c in scores["classes"]}
        return super().as_result(scores, prefix) | {k: x for k, x in each.items() if x is not None}
