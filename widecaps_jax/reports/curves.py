"""ROC, precision-recall and calibration curves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn import calibration, metrics

from widecaps_jax import plots
from widecaps_jax.tasks.answers import Scores
from widecaps_jax.tasks.classification import bootstrap
from widecaps_jax.tasks.classification.evaluation import TITLES
from widecaps_jax.tasks.classification.predictions import Predictions

_MOST_CURVES = 10  # As many as there are colours.


def _square(x_label: str, y_label: str, legend_rows: int = 0) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.8, 3.6 + 0.19 * legend_rows), layout="constrained")
    axis = figure.subplots()
    axis.set(xlabel=x_label, ylabel=y_label, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect=1)
    axis.grid(alpha=0.25)
    return figure, axis


def _drawn_classes(scores: Scores) -> tuple[list[int], str]:
    """The positive one of two; else all, or the hardest of many. With a title that says so."""
    entries = scores["classes"]
    known = [i for i, entry in enumerate(entries) if entry["auc"] is not None]
    if len(entries) == 2 and not scores["multilabel"] and scores["positive_class"] is not None:
        return [i for i in known if entries[i]["name"] == scores["positive_class"]], ""
    if len(known) <= _MOST_CURVES:
        return known, ""
    hardest = sorted(known, key=lambda i: entries[i]["auc"])[:_MOST_CURVES]
    return sorted(hardest), f"the {_MOST_CURVES} lowest of {len(known):,} classes by AUC"


def _by_class(found: Predictions, scores: Scores) -> dict[str, Figure]:
    assert found.probabilities is not None
    (classes, title), truth = _drawn_classes(scores), found.multi_hot(found.labels)
    if not classes:
        return {}
    rows = (len(classes) + 1) // 2
    roc, roc_axis = _square("1 − specificity", "sensitivity", rows + 1)
    recall, recall_axis = _square("recall", "precision", rows + 1)
    for i in classes:
        pair = truth[:, i], found.probabilities[:, i]
        roc_axis.plot(*metrics.roc_curve(*pair)[:2])
        curve = metrics.precision_recall_curve(*pair, drop_intermediate=True)
        recall_axis.plot(curve[1], curve[0], drawstyle="steps-post")
    for figure, name in ((roc, "auc"), (recall, "average_precision")):
        area = f"{TITLES[name]} of each class"
        entries = [scores["classes"][i] for i in classes]
        labels = [f"{plots.short(entry['name'], 16)}: {entry[name]:.3f}" for entry in entries]
        figure.legend(figure.axes[0].lines, labels, loc="outside lower center", ncols=2, title=area)
        figure.axes[0].set_title(title)
    roc_axis.plot([0, 1], [0, 1], ":", color="grey")
    return {"roc": roc, "precision_recall": recall}


def _calibration(found: Predictions) -> Figure:
    stated, came_true = (x.ravel() for x in bootstrap.claims(found))
    what = "of a class" if found.multilabel else "of the predicted class"
    figure, axis = _square(f"probability {what}", "share that came true")
    shares = np.full(len(stated), 1 / len(stated))
    axis.hist(stated, bootstrap.BINS, range=(0, 1), weights=shares, color="0.87", rwidth=0.95)
    axis.plot([0, 1], [0, 1], ":", color="grey")
    frequency, mean = calibration.calibration_curve(
        came_true, stated, pos_label=True, n_bins=bootstrap.BINS, strategy="uniform"
    )
    axis.plot(mean, frequency, marker="o", markersize=4)
    axis.set_title("bars: the share of answers in each bin")
    return figure


@plots.styled
def curves(found: Predictions, scores: Scores) -> dict[str, Figure]:
    """By the name of their files. There are none without probabilities."""
    if found.probabilities is None:
        return {}
    by_class = _by_class(found, scores)
    return by_class | {"calibration": _calibration(found)} if found.calibrated else by_class
