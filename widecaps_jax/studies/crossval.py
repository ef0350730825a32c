"""Cross-validation: an ordinary run for each fold, in `fold-0`, `fold-1` and so on."""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from widecaps_jax import compiled, errors
from widecaps_jax.config import build, values
from widecaps_jax.experiment import run
from widecaps_jax.log import log
from widecaps_jax.runs import datasets, outcomes
from widecaps_jax.runs.data_info import DataInfo
from widecaps_jax.runs.run_folder import Result, RunFolder
from widecaps_jax.tasks import Answers
from widecaps_jax.tasks.classification.predictions import MOST_PROBABILITIES

FORMAT_VERSION = 1
DEFAULT_FOLDS = 5


def _fold(workdir: Path, fold: int) -> RunFolder:
    return RunFolder(workdir / f"fold-{fold}")


def lives_in(workdir: Path) -> bool:
    return (_fold(workdir, 0).path / "config.json").exists()


def _check(config: ConfigDict, like: DataInfo | None, workdir: Path) -> None:
    if config.train.stop_after_steps or not config.train.evaluate_test:
        raise errors.UserError(
            "Each fold must finish and be tested: unset train.stop_after_steps, and leave "
            "train.evaluate_test on."
        )
    others = ["config.json", "results.csv"]
    others += [] if lives_in(workdir) else ["result.json", outcomes.PREDICTIONS, "report.html"]
    if held := [name for name in others if (workdir / name).exists()]:
        raise errors.UserError(
            f"{workdir} holds a {held[0]} that is no cross-validation's. Choose another --workdir."
        )
    values.check_consistent(config)
    _, info = datasets.load_for(config, stored=_fold(workdir, 0).info(), like=like)
    if 1.5 * info.examples["test"] * len(info.class_names) > MOST_PROBABILITIES:
        raise errors.UserError(
            f"A fold of {info.examples['test']:,} images in {len(info.class_names):,} classes has "
            "too many probabilities to keep. Sweep over data.fold instead."
        )


def _like_the_others(
    config: ConfigDict, workdir: Path, count: int, fold: int = 0
) -> tuple[ConfigDict, DataInfo | None]:
    """What a config leaves to the data, such as the batch size, is settled by the first fold."""
    folders = (_fold(workdir, i) for i in (fold, *range(count)))
    if (first := next((folder for folder in folders if folder.info()), None)) is None:
        return config, None
    settled, asked = first.inherited(config), values.flatten(config)
    unused = {key: asked[key] for key in build.unused_keys(settled)}  # They would be refused.
    return values.updated(settled, unused), first.info()


@compiled.sharing()
def train(config: ConfigDict, workdir: Path) -> None:
    """Finished folds are skipped, and an unfinished one resumes."""
    count = config.data.folds or DEFAULT_FOLDS
    each = [values.updated(config, {"data.folds": count, "data.fold": i}) for i in range(count)]
    _check(*_like_the_others(each[0], workdir, count), workdir)
    for fold, chosen in enumerate(each):
        log.info("Fold %d of %d.", fold + 1, count)
        chosen, like = _like_the_others(chosen, workdir, count, fold)
        run.train(chosen, _fold(workdir, fold).path, like=like)


class Folds:
    """A finished cross-validation, as its folder has it."""

    def __init__(self, workdir: Path) -> None:
        first = _fold(workdir, 0).record()
        self.config, self.info, self.task = first.config, first.info, first.info.task
        self.folders = [_fold(workdir, i) for i in range(first.config.data.folds or 1)]
        self.results: list[Result] = []
        self.outcomes: list[outcomes.Outcomes] = []
        for folder in self.folders:
            result, seen = folder.result(), outcomes.load(folder.path)
            if not result or folder.record().config.train.epochs != self.config.train.epochs:
                raise errors.UserError(f"{folder.path} has not finished. Run crossval again.")
            if seen is None:
                raise errors.UserError(
                    f"{folder.path} has lost its predictions. Delete its result.json, and run "
                    "crossval again: nothing is trained anew."
                )
            self.results.append(result)
            self.outcomes.append(seen)
        each = [seen.answers for seen in self.outcomes]
        self.pooled = Answers.joined(each)
        self.fold_of_each = np.repeat(np.arange(len(each)), list(map(len, each)))
        self.results = [
            self.task.of_fold(result, answers, self.pooled)
            for result, answers in zip(self.results, each, strict=True)
        ]

    def sample(self, key: str) -> np.ndarray:
        """A number of `result.json`, from the folds that have it."""
        return np.array([result[key] for result in self.results if key in result], float)

    def means(self, pooled: Result) -> Result:
        """Under a run's own keys, with `KEY_std` for each score.

        A figure that some fold lacks, for want of a class, is that of `pooled`, with no deviation.
        """
        found = {key: value for key, value in pooled.items() if not key.endswith(("_low", "_high"))}
        for key, value in {k: v for result in self.results for k, v in result.items()}.items():
            is_partial = key in pooled and not all(key in result for result in self.results)
            if is_partial or key.endswith(("_low", "_high")) or key == "warnings":
                continue
            if key in ("seen_examples", "left_out_examples"):
                found[key] = None if np.isnan(total := self.sample(key).sum()) else int(total)
                continue
            is_score = key.startswith(("test_", "validation_")) and key != "test_examples"
            if not is_score and all(result.get(key) == value for result in self.results):
                found[key] = value
                continue
            found[key] = float((sample := self.sample(key)).mean())
            if is_score and len(sample) > 1:
                found[f"{key}_std"] = float(sample.std(ddof=1))
        return found
