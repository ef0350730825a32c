"""The images that one run trains, validates and tests on: folds, held-out shares and limits."""

import dataclasses

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import splitting
from widecaps_jax.data.dataset import Dataset, Split, places
from widecaps_jax.data.roles import groups

_FEWEST_VALIDATION = 200


@dataclasses.dataclass(frozen=True)
class Plan:
    """The keys of `data` that divide it and cut it."""

    folds: int | None = None
    fold: int = 0
    validation_fraction: float = 0.0
    shots: int | None = None
    train_limit: int | None = None
    validation_limit: int | None = None
    test_limit: int | None = None
    score_seen: bool = False

    def __post_init__(self) -> None:
        if self.fold >= (self.folds or 1):
            raise errors.UserError(
                f"data.fold={self.fold} counts from 0, and needs data.folds above it, "
                f"not {self.folds}."
            )
        if self.folds and self.test_limit:
            raise errors.UserError(
                "With folds every example is tested on once, so data.test_limit does not apply. "
                "Add --config.data.test_limit=None."
            )


def replaced(dataset: Dataset, name: str, split: Split | None, origin: str) -> Dataset:
    origins = {**dataset.origins, name: origin}
    return dataclasses.replace(dataset, origins=origins, **{name: split})  # type: ignore[arg-type]


def named(dataset: Dataset) -> Dataset:
    """With a name for each image that no other has."""
    splits = dataset.splits
    if all(split.ids is not None or split.files is not None for split in splits.values()):
        names = np.concatenate([split.names for split in splits.values()]).tolist()
        if len(set(names) - {""}) == len(names):
            return dataset
    return dataset.mapped(lambda k, split: dataclasses.replace(split, ids=places(k, len(split))))


def hashed(dataset: Dataset) -> Dataset:
    """With hashes of its images as they now are, which every subset and task then keeps."""
    return dataset.mapped(lambda _, x: dataclasses.replace(x, hashes=x.content_hashes()))


def holding_out(
    dataset: Dataset, name: str, whole: Split, held: np.ndarray, origin: str
) -> Dataset:
    """With the rows of `whole` that `held` marks as this split, and the others to train on."""
    dataset = replaced(dataset, name, whole.take(np.flatnonzero(held)), origin)
    return replaced(dataset, "train", whole.take(np.flatnonzero(~held)), "the rest")


def validation_share(dataset: Dataset) -> float:
    """Folds pool the data's own validation split, and hold as large a share out again."""
    own = len(dataset.validation or ())
    return own / (own + len(dataset.train))


def with_validation(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    if dataset.validation is not None or not fraction:
        return dataset
    train, held = dataset.train.divided(fraction, seed)
    if not held and train.groups is not None:
        raise groups.too_few(train, "a validation split", ", or set data.validation_fraction=0")
    share = "each class" if dataset.target == "class" else f"the training {dataset.noun}"
    share = share if train.groups is None else f"the training {dataset.noun}, by class and group"
    dataset = replaced(dataset, "validation", held or None, f"{fraction * 100:.3g}% of {share}")
    return replaced(dataset, "train", train, "the rest")


def with_shots(dataset: Dataset, shots: int | None, seed: int) -> Dataset:
    if shots is None:
        return dataset
    if dataset.target != "class":
        raise errors.UserError("data.shots counts the examples of a class. Use data.train_limit.")
    train = dataset.train.take(splitting.shots(dataset.train.labels, shots, seed))
    count = f"at least {shots}" if dataset.multilabel else shots
    origin = f"{dataset.origin('train')}, cut to {count} a class"
    return dataclasses.replace(replaced(dataset, "train", train, origin), shots=shots)


def _limited(dataset: Dataset, name: str, count: int | None, seed: int) -> Dataset:
    split = dataset.splits.get(name)
    if split is None or count is None or count >= len(split):
        return dataset
    origin = f"{dataset.origin(name)}, cut by class from {len(split):,}"
    return replaced(dataset, name, split.take(splitting.subset(split.labels, count, seed)), origin)


def cut(dataset: Dataset, data: Plan, seed: int) -> Dataset:
    """To the config's shots and limits. A run on few images spends little time on validation."""
    dataset = _limited(with_shots(dataset, data.shots, seed), "train", data.train_limit, seed)
    limit = data.validation_limit
    if not limit and (data.shots or data.train_limit):
        limit = max(len(dataset.train), _FEWEST_VALIDATION)
    return _limited(_limited(dataset, "validation", limit, seed), "test", data.test_limit, seed)
