"""What `evaluation.score` gives, as the tables and sentences of the terminal and the reports."""

from widecaps_jax.reports.pieces import Shaded, Table
from widecaps_jax.tasks.answers import Metric, Scores
from widecaps_jax.tasks.classification import evaluation

LARGEST_MATRIX = 30  # With more classes, the commonest confusions are listed instead.
_BY_CLASS = {
    "precision": Metric("Precision", ".1%"),
    "sensitivity": Metric("Sensitivity (recall)", ".1%"),
    **{
        name: evaluation.METRICS[name] for name in ("specificity", "f1", "auc", "average_precision")
    },
}


def class_table(scores: Scores, intervals: bool = False) -> Table:
    def cell(entry: Scores, name: str) -> str:
        ends = entry["intervals"].get(name) if intervals else None
        return _BY_CLASS[name].with_interval(entry[name], ends)

    rows = [
        [entry["name"], f"{entry['examples']:,}", *(cell(entry, name) for name in _BY_CLASS)]
        for entry in scores["classes"]
    ]
    return [["Class", "Examples", *(metric.title for metric in _BY_CLASS.values())], *rows]


def method(scores: Scores) -> list[str]:
    """What a reader needs in order to quote the metrics."""
    positive, said = scores["positive_class"], []
    if scores["multilabel"]:
        said.append(
            "A class counts as present above 0.5, and accuracy is the share of images with every "
            "class right."
        )
    if evaluation.lacks_positive_class(scores):
        own = (
            f"{_BY_CLASS['sensitivity'].shown(c['sensitivity'])} for {c['name']!r}"
            for c in scores["classes"]
        )
        said.append(
            f"Sensitivity is {' and '.join(own)}, and each is the other's specificity. To make one "
            "the positive class, set train.positive_class. AUC, precision and F1 are means over "
            "the classes."
        )
    elif positive is None:
        said.append("AUC, precision, F1, sensitivity and specificity are means over the classes.")
    else:
        said.append(
            f"Sensitivity and specificity take {positive!r} as positive (train.positive_class). "
            "AUC, precision and F1 are means over the classes."
        )
    if groups := scores["groups"]:
        said.append(
            f"Intervals allow for the images coming in {groups:,} group{'s' * (groups > 1)}."
        )
    else:
        said.append("Intervals take the examples to be independent.")
    if not scores["calibrated"]:
        said.append(
            "This model gives scores, not probabilities, so there is no calibration error. A run "
            "with validation images (data.validation_fraction) gives probabilities."
        )
    elif "calibration_error" not in scores:
        said.append("No probabilities were kept, so there is no AUC and no calibration.")
    return said


def commonest_confusions(scores: Scores, count: int = 20) -> list[tuple[str, str, int]]:
    """True class, predicted class and how often: for when the matrix is too large to show."""
    names = [entry["name"] for entry in scores["classes"]]
    return [(names[i], names[j], times) for i, j, times in scores["confusions"][:count]]


def confusions(scores: Scores) -> Table:
    entries = scores["classes"]
    if len(entries) > LARGEST_MATRIX:
        rows = commonest_confusions(scores)
        return [["True class", "Predicted", "Examples"], *([a, b, str(n)] for a, b, n in rows)]
    names = [entry["name"] for entry in entries]
    are_short = max(map(len, names)) <= 4  # Longer ones head their columns by number.
    table = [["True \\ predicted", *(names if are_short else map(str, range(len(names))))]]
    for i, (entry, counts) in enumerate(zip(entries, scores["confusion"], strict=True)):
        cells = list(map(Shaded, counts))
        for j, cell in enumerate(cells):
            cell.shade = (1 if i == j else -1) * (counts[j] / (entry["examples"] or 1)) ** 0.5
        table.append([names[i] if are_short else f"{i}: {names[i]}", *cells])
    return table
