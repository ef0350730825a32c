import csv
import json

import numpy as np
import pytest
import scipy.stats
from sklearn import metrics

from experiments import coverage
from tests import helpers
from widecaps_jax.data import Split
from widecaps_jax.reports import class_tables as scores
from widecaps_jax.reports import curves as score_plots
from widecaps_jax.tasks.classification import bootstrap, evaluation
from widecaps_jax.tasks.classification.predictions import Predictions, columns_of


def drawn(classes, several=False, count=90, groups=None):
    """Fairly good answers, with many ties among the scores."""
    rng = np.random.default_rng(classes)
    labels = rng.integers(0, 2, (count, classes)) if several else rng.integers(0, classes, count)
    marks = labels if several else np.eye(classes)[labels]
    logits = (rng.normal(size=marks.shape) + 1.5 * marks - 0.7).round() + 0.01 * np.arange(classes)
    split = Split(np.zeros((count, 1, 1, 1)), labels, groups=groups)
    columns = columns_of([logits], split.labels, True)
    return Predictions([*"abcde"][:classes], **columns, names=split.names, groups=split.groups)


def by_scikit_learn(found):
    y, said, p = found.labels, found.predicted, found.probabilities
    truth, binary = found.multi_hot(y), len(found.class_names) == 2 and not found.multilabel
    recall = metrics.recall_score(y, said, average=None)
    specificity = metrics.recall_score(~truth, ~found.multi_hot(said), average=None)
    return {
        "accuracy": metrics.accuracy_score(y, said),
        "balanced_accuracy": (recall + specificity).mean() / 2
        if found.multilabel
        else metrics.balanced_accuracy_score(y, said),
        "auc": metrics.roc_auc_score(y, p[:, 1] if binary else p, multi_class="ovr"),
        "average_precision": metrics.average_precision_score(truth, p),
        "f1": metrics.f1_score(y, said, average="macro"),
    } | ({} if binary else {"sensitivity": recall.mean(), "specificity": specificity.mean()})


def read_predictions(path, names):
    with open(path, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    labels, said = (
        np.array([names.index(row[k].removeprefix("'")) for row in rows])
        for k in ("label", "predicted")
    )
    p = np.array([[float(row[f"p_{name}"]) for name in names] for row in rows])
    return Predictions(names, labels, said, p, np.array([row["path"] for row in rows])), rows


KINDS = pytest.mark.parametrize("kind", [(2, False), (4, False), (3, True)], ids=str)


@KINDS
def test_every_figure_is_scikit_learns(kind):
    found = drawn(*kind)
    scored = evaluation.score(found)
    for name, expected in by_scikit_learn(found).items():
        assert scored[name] == pytest.approx(expected, abs=1e-12), name
        low, high = scored["intervals"][name]
        assert low < expected < high
    assert set(score_plots.curves(found, scored)) == {"roc", "precision_recall", "calibration"}
    json.dumps(scored, allow_nan=False)


@KINDS
def test_a_resample_of_groups_scores_as_the_repeated_images_do(kind):
    groups = np.arange(90) % 15
    found, counts = drawn(*kind, groups=groups), np.random.default_rng(0).integers(0, 4, (15, 1))
    rows = np.repeat(np.arange(90), counts[groups, 0])
    arrays = (found.labels, found.predicted, found.probabilities, found.names)
    expected = evaluation.score(
        Predictions(found.class_names, *(x[rows] for x in arrays)), None, False
    )
    for name, values in bootstrap.Resampler(found).metrics(counts.astype(float)).items():
        wanted = expected[name] if values.ndim == 1 else [c[name] for c in expected["classes"]]
        np.testing.assert_allclose(values[0], wanted, atol=1e-12, err_msg=name)


def test_copies_within_a_group_do_not_narrow_an_interval():
    def width(found):
        return np.ptp(evaluation.score(found)["intervals"]["auc"])

    once = drawn(2)
    arrays = [x.repeat(9, 0) for x in (once.labels, once.predicted, once.probabilities, once.names)]
    assert width(Predictions(once.class_names, *arrays, arrays[-1])) == pytest.approx(
        width(once), 0.15
    )
    assert width(Predictions(once.class_names, *arrays)) < width(once) / 2


def test_calibration_error_by_hand_and_the_positive_class():
    p = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    found = Predictions(["ill", "well"], np.array([0, 1, 1, 1]), p.argmax(1), p, np.arange(4))
    scored = evaluation.score(found, "ill")
    assert scored["calibration_error"] == pytest.approx((0.45 + 0.35) / 2)
    assert (scored["sensitivity"], scored["specificity"]) == pytest.approx((1, 2 / 3))


@pytest.mark.parametrize("names", [["cancer", "normal"], ["0", "1"], ["1", "0"]], ids=str)
def test_the_positive_class_is_never_guessed(names):
    p = np.eye(2)[[0, 1, 1, 1, 1]]
    found = Predictions(names, np.array([0, 0, 1, 1, 1]), p.argmax(1), p, np.arange(5))
    scored = evaluation.score(found)
    result = evaluation.as_result(scored, "test")
    if "1" in names:
        assert result["test_sensitivity"] == [0.5, 1][names.index("1")]
    else:
        assert not {"test_sensitivity", "test_specificity", "positive_class"} & result.keys()
        assert (result["test_sensitivity[cancer]"], result["test_sensitivity[normal]"]) == (0.5, 1)
        assert "50.0% for 'cancer' and 100.0% for 'normal'" in " ".join(scores.method(scored))
        assert len(score_plots.curves(found, scored)["precision_recall"].axes[0].lines) == 2


@pytest.mark.parametrize(
    ("groups", "low"), [(None, 0.566), ([0, 0, 1, 1, 2], 0.265), ([0] * 5, 0.025)]
)
def test_five_right_of_five_is_no_certainty(groups, low):
    labels = np.array([0, 1, 0, 1, 0])
    p, groups = np.eye(2)[labels], groups and np.array(groups)
    scored = evaluation.score(Predictions(["0", "1"], labels, labels, p, np.arange(5), groups))
    assert scored["intervals"]["accuracy"] == pytest.approx([low, 1], abs=1e-3)
    assert scored["interval_95"] == scored["intervals"]["accuracy"]
    for entry in (scored, *scored["classes"]):
        assert min(high - low for low, high in entry["intervals"].values()) > 0.3


def test_the_accuracy_of_many_images_has_wilsons_interval():
    found = drawn(4)
    expected = scipy.stats.binomtest(found.right.sum(), 90).proportion_ci(method="wilson")
    assert evaluation.score(found)["interval_95"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "widest"),
    [("Classes of 200 and 3", 0.06), ("4 groups of 25", 0.55), ("30 groups of 8", 0.18)],
)
def test_intervals_hold_the_truth_in_a_simulation(name, widest, monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 100)
    found = coverage.coverage(coverage.SCENARIOS[name], trials=60)
    assert min(held for held, _ in found.values()) >= 0.9 and found["accuracy"][1] < widest


def test_a_class_without_images_has_no_figures_and_spoils_no_mean():
    p = np.eye(3)[[0, 1, 1, 1]]
    found = Predictions([*"abc"], np.array([0, 0, 0, 1]), p.argmax(1), p, np.arange(4))
    scored = evaluation.score(found)
    assert scored["confusion"] == [[1, 2, 0], [0, 1, 0], [0, 0, 0]]
    pairs = [(c["precision"], c["recall"]) for c in scored["classes"]]
    assert pairs == [(1, 1 / 3), (1 / 3, 1), (None, None)]
    assert scored["auc"] == pytest.approx(2 / 3) == scored["balanced_accuracy"]
    assert scored["confusions"] == [[0, 1, 2]]


def test_very_many_classes_need_no_square_matrix():
    labels, said = np.array([7, 7, 9, 3]), np.array([19_999, 19_999, 2, 3])
    scored = evaluation.score(Predictions([*map(str, range(20_000))], labels, said, None, labels))
    assert scored["accuracy"] == 0.25 and scored["confusion"] is None
    assert scores.confusions(scored)[1:] == [["7", "19999", "2"], ["9", "2", "1"]]


def test_result_and_eval_agree_with_the_saved_predictions(cli, trained, tmp_path):
    status, out, _ = cli("eval", f"--model={trained}", "--json", f"--out={tmp_path / 'p.csv'}")
    result = json.loads((trained / "result.json").read_text())
    assert status == 0
    for path, scored, prefix in (
        (trained / "predictions.csv", result, "test_"),
        (tmp_path / "p.csv", json.loads(out), ""),
    ):
        found, _ = read_predictions(path, helpers.CLASS_NAMES)
        assert len(set(found.names)) == 37
        for name, expected in by_scikit_learn(found).items():
            assert scored[prefix + name] == pytest.approx(expected, abs=1e-12)
