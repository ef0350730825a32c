"""What is predicted: classes, sets of labels, numbers, masks, or nothing."""

from widecaps_jax import errors
from widecaps_jax.data import Dataset
from widecaps_jax.tasks.base import Answers, Settings, Task
from widecaps_jax.tasks.classes import Classes
from widecaps_jax.tasks.label_sets import LabelSets
from widecaps_jax.tasks.masks import Masks
from widecaps_jax.tasks.numbers import Numbers
from widecaps_jax.tasks.unlabelled import Unlabelled

BY_NAME: dict[str, type[Task]] = {
    kind.NAME: kind for kind in (Classes, LabelSets, Numbers, Masks, Unlabelled)
}
__all__ = ["Answers", "Settings", "Task"]


def find(name: str | None) -> type[Task]:
    """For a value of `data.target`."""
    if (name or "class") not in BY_NAME:
        raise errors.unknown_name("data.target", str(name), BY_NAME.keys() - {"label_set"})
    return BY_NAME[name or "class"]


def fitted(dataset: Dataset, settings: Settings) -> Task:
    return (LabelSets if dataset.multilabel else find(dataset.target)).fitted(dataset, settings)
