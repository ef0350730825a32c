"""What `evaluation.score` gives, as the tables and sentences of the terminal and the reports."""

from collections.abc import Sequence

from widecaps_jax.runs import bootstrap
from widecaps_jax.runs.evaluation import TITLES, Scores

LARGEST_MATRIX = 30  # With more classes, show `commonest_confusions` instead.
_FRACTIONS = ("auc", "average_precision", "f1", "calibration_error", "brier_score")
_BY_CLASS = {
    "precision": "Precision",
    "sensitivity": "Sensitivity (recall)",
    "specificity": "Specificity",
    "f1": "F1",
    "auc": "AUC",
    "average_precision": "Average precision",
}
Table = list[list[str]]


def shown(name: str, value: float | None) -> str:
    """As journals print it: a share of images in percent, an area or an error as a fraction."""
    if value is None:
        return "–"
    return f"{value:.3f}" if name in _FRACTIONS else f"{value:.1%}"


def between(name: str, ends: Sequence[float] | None) -> str:
    return " to ".join(shown(name, end) for end in ends) if ends else "–"


def overall_table(scores: Scores) -> Table:
    ends = scores["intervals"]
    rows = [
        [title, shown(name, scores[name]), between(name, ends.get(name))]
        for name, title in TITLES.items()
        if scores.get(name) is not None
    ]
    return [["Figure", "Value", "95% interval"], *rows]


def class_table(scores: Scores, intervals: bool = False) -> Table:
    def cell(entry: Scores, name: str) -> str:
        ends = intervals and entry["intervals"].get(name)
        return shown(name, entry[name]) + (f" ({between(name, ends)})" if ends else "")

    rows = [
        [entry["name"], f"{entry['examples']:,}", *(cell(entry, name) for name in _BY_CLASS)]
        for entry in scores["classes"]
    ]
    return [["Class", "Images", *_BY_CLASS.values()], *rows]


def method(scores: Scores) -> list[str]:
    """What a reader needs in order to quote the figures."""
    positive, said = scores["positive_class"], []
    if scores["multilabel"]:
        said.append(
            "A class counts as present above a probability of 0.5, and accuracy is the share of "
            "images with every class right."
        )
    if positive is None:
        said.append("AUC, precision, F1, sensitivity and specificity are means over the classes.")
    else:
        said.append(
            f"Sensitivity and specificity take {positive!r} as positive (train.positive_class). "
            "AUC, precision and F1 are means over the classes."
        )
    if scores["intervals"]:
        units = f"{scores['groups']:,} groups" if scores["groups"] else "images"
        said.append(f"Intervals are from {bootstrap.RESAMPLES:,} resamples of the {units}.")
    elif scores.get("brier_score") is None:
        said.append("No probabilities were kept, so there is no AUC and no calibration.")
    elif scores["groups"] == 1:
        said.append("All the images are of one group, so there are no intervals.")
    return said


def commonest_confusions(scores: Scores, count: int = 20) -> list[tuple[str, str, int]]:
    """True class, predicted class and how often: for when the matrix is too large to show."""
    names = [entry["name"] for entry in scores["classes"]]
    return [(names[i], names[j], times) for i, j, times in scores["confusions"][:count]]
