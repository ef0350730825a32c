"""What is shown of masks, and the files that `predict` writes of them."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widecaps_jax import errors, files
from widecaps_jax.data import Dataset, Split, predicting, preview
from widecaps_jax.data.dataset import ragged
from widecaps_jax.data.inputs import Intake
from widecaps_jax.data.masks import patches, scans
from widecaps_jax.reports import outlines
from widecaps_jax.reports.base import Report
from widecaps_jax.reports.pieces import Table, Tile, metric_table
from widecaps_jax.tasks.answers import Answers, Scores
from widecaps_jax.tasks.base import Forward, Task
from widecaps_jax.tasks.masks import OVERLAPS, blaming


class MaskReport(Report):
    def counts(self, dataset: Dataset) -> dict[str, list[int]]:
        return {
            k: (self.task.pixel_counts(split) > 0).sum(0).tolist()
            for k, split in dataset.splits.items()
        }

    def describe(self, dataset: Dataset) -> list[str]:
        pixels = self.task.pixel_counts(dataset.train).sum(0)
        shares = (
            f"{name} {n / pixels.sum():.1%}" for name, n in zip(self.names, pixels, strict=True)
        )
        size, spacing = ("×".join(f"{x:.3g}" for x in sides) for sides in self.task.patch[:2])
        return [
            f"{len(self.names)} classes, by their share of the training pixels: "
            f"{errors.listed(shares, 30)}.",
            f"Patches of {size}, at a spacing of {spacing}; "
            f"{self.task.repeats} of each in an epoch.",
        ]

    def warnings(self, dataset: Dataset) -> list[str]:
        found = []
        for split, counts in self.counts(dataset).items():
            absent = [repr(name) for name, n in zip(self.names, counts, strict=True) if not n]
            if absent and split != "validation":
                found.append(f"These classes are in no {split} mask: {errors.listed(absent)}.")
        return found

    def preview(self, dataset: Dataset) -> tuple[preview.Preview, Sequence[str]]:
        rows = [
            (outlines.outlined(split.images[row], [split.labels[row]], self.task.first, 256), name)
            for name, split in dataset.splits.items()
            for row in preview.spread(np.arange(len(split)), 3 if name == "train" else 1)
        ]
        images, splits = map(np.array, zip(*rows, strict=True))
        return preview.Preview(images, np.zeros(len(rows), int), splits), [""]

    def predicted_header(self, calibrated: bool) -> Sequence[str]:
        return ("mask",)

    def _examples(self, examples: Iterable[predicting.Example]) -> list[predicting.Example]:
        channels = self.task.coding.channels
        return list(predicting.joined_channels(examples, channels) if channels else examples)

    def read_examples(self, examples: Sequence[predicting.Example], intake: Intake) -> Any:
        found = []
        for example in self._examples(examples):
            with blaming(example.name):
                found.append(self.task.scan_of(scans.read(example.item), intake))
        return ragged(found)

    def drawn(self, forward: Forward, scaled: Any) -> tuple[list[np.ndarray], str]:
        pictures = [
            outlines.outlined(x, [self.task.segmented(forward, x)], self.task.first) for x in scaled
        ]
        return pictures, self.legend

    def _mean_mask(self, models: Sequence[Any], stored: scans.Stored) -> np.ndarray:
        (_, forward, intake), *others = models
        if not others:
            return self.task.segmented(forward, self.task.scan_of(stored, intake))
        total: Any = 0
        for target, forward, intake in models:
            windows = patches.Windows(target.scan_of(stored, intake), target.patch)
            total += windows.filled(map(self.task.outputs, forward(windows)), len(self.names))
        return total.argmax(-1)

    def predict_files(
        self,
        models: Sequence[tuple[Task, Forward, Intake]],
        examples: Iterable[predicting.Example],
        out: str | None,
        top_k: int | None,
    ) -> Iterator[Sequence[str] | errors.UserError]:
        if not out or top_k:
            raise errors.UserError("This model writes masks. Give it --out=FOLDER, and no --top_k.")
        owners: dict[str, str] = {}
        for name, stem, _ in (examples := self._examples(examples)):
            if (other := owners.setdefault(stem.casefold(), name)) != name:
                raise errors.UserError(
                    f"The masks of {other} and {name} would have one name. Predict them apart."
                )
            for suffix in scans.SUFFIXES:  # Before the first is written.
                files.check_replaceable(Path(out, stem + suffix))
        for name, stem, item in examples:
            try:
                with blaming(name):
                    mask = self.task.values_of(self._mean_mask(models, stored := scans.read(item)))
            except errors.UserError as error:
                yield error
                continue
            suffix, content = scans.encoded(mask, stored, self.task.coding.palette)
            files.write_output(written := Path(out, stem + suffix), content)
            yield name, str(written)

    @staticmethod
    def _of_cases(values: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            return np.nanmean(values, 1)

    def _ranked(self, dice: np.ndarray) -> dict[str, int]:
        cases = self._of_cases(dice)
        order = np.argsort(cases, kind="stable")[: max(np.isfinite(cases).sum(), 1)].tolist()
        return {"best": order[-1], "median": order[len(order) // 2], "worst": order[0]}

    def csv_columns(self, answers: Answers) -> dict[str, Any]:
        return {
            f"{metric}_{name}": answers[metric][:, i]
            for i, name in enumerate(self.task.scored)
            for metric in OVERLAPS
        }

    def method(self, scores: Scores) -> list[str]:
        if "kappa" in scores:
            return ["Each metric is over all test pixels. Intervals leave out one block at a time."]
        return [
            "Each metric is a class's mean over the examples, and then the mean over the classes"
            f"{' other than the background' if self.task.first else ''}. An example counts for a "
            "class that it has or is given. Distances are in millimetres, or in pixels; a class "
            "that is in only one of the two masks counts as the "
            "image's diagonal.",
            *super().method(scores),
        ]

    def tables(self, scores: Scores, intervals: bool) -> dict[str, Table]:
        return {"By class": metric_table("Class", scores["classes"], OVERLAPS, intervals)}

    @property
    def legend(self) -> str:
        names = enumerate(self.names[self.task.first :])
        return errors.listed((f"{name} in {outlines.colour_of(i)}" for i, name in names), 8)

    def tiles(self, answers: Answers) -> tuple[str, list[Tile]]:
        """Of several folds' pictures, those nearest to the best, the median and the worst."""
        cases, found = np.nan_to_num(self._of_cases(answers["dice"])), []
        for rank, row in self._ranked(answers["dice"]).items():
            i = np.abs(cases[answers.shown_rows] - cases[row]).argmin()
            own = answers.shown_rows[i]
            lines = [f"{rank}: Dice {cases[own]:.3f}", "true, and predicted", self.legend]
            found.append(Tile(answers.shown_images[i], lines, answers["names"][own]))
        return "Best, median and worst cases", found

    def illustrated(self, answers: Answers, split: Split, forward: Forward) -> Answers:
        rows = np.array(list(self._ranked(answers["dice"]).values()), int)
        pictures = [
            outlines.outlined(scan, [truth, self.task.segmented(forward, scan)], self.task.first)
            for scan, truth in zip(split.images[rows], split.labels[rows], strict=True)
        ]
        return dataclasses.replace(answers, shown_rows=rows, shown_images=np.array(pictures, "u1"))
