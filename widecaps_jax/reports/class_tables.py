"""What `evaluation.score` gives, as the tables and sentences of the terminal and the reports."""

from widecaps_jax.reports.pieces import Shaded, Table, metric_table
from widecaps_jax.tasks.answers import Metric, Scores
from widecaps_jax.tasks.classification import evaluation
from widecaps_jax.units import counted

LARGEST_MATRIX = 30  # With more classes, the commonest confusions are listed instead.
_COMMONEST = 20
_BY_CLASS = {
    "precision": Metric("Precision", ".1%"),
    "sensitivity": Metric("Sensitivity (recall)", ".1%"),
    **{
        name: evaluation.METRICS[name] for name in ("specificity", "f1", "auc", "average_precision")
    },
}


def class_table(scores: Scores, intervals: bool = False) -> Table:
    counts = ["Examples", *(f"{entry['examples']:,}" for entry in scores["classes"])]
    table = metric_table("Class", scores["classes"], _BY_CLASS, intervals)
    return [[name, count, *rest] for (name, *rest), count in zip(table, counts, strict=True)]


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
        said.append(f"Intervals allow for the images coming in {counted(groups, 'group')}.")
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


def confusions(scores: Scores) -> Table:
    entries = scores["classes"]
    names = [entry["name"] for entry in entries]
    if len(entries) > LARGEST_MATRIX:
        rows = ([names[i], names[j], str(n)] for i, j, n in scores["confusions"][:_COMMONEST])
        return [["True class", "Predicted", "Examples"], *rows]
    are_short = max(map(len, names)) <= 4  # Longer ones head their columns by number.
    table = [["True \\ predicted", *(names if are_short else map(str, range(len(names))))]]
    for i, (entry, counts) in enumerate(zip(entries, scores["confusion"], strict=True)):
        cells = list(map(Shaded, counts))
        for j, cell in enumerate(cells):
            cell.shade = (1 if i == j else -1) * (counts[j] / (entry["examples"] or 1)) ** 0.5
        table.append([names[i] if are_short else f"{i}: {names[i]}", *cells])
    return table
