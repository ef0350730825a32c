"""How each task is shown: its sentences, tables, pictures and files."""

from widecaps_jax.reports.base import Report
from widecaps_jax.reports.classes import ClassReport
from widecaps_jax.reports.masks import MaskReport
from widecaps_jax.reports.numbers import NumberReport
from widecaps_jax.reports.unlabelled import UnlabelledReport
from widecaps_jax.tasks import Task

_BY_TASK: dict[str, type[Report]] = {
    "class": ClassReport,
    "label_set": ClassReport,
    "number": NumberReport,
    "mask": MaskReport,
    "none": UnlabelledReport,
}


def of(task: Task) -> Report:
    return _BY_TASK[task.NAME](task)
