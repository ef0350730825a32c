import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests import helpers
from tests.analysis.test_scores import by_scikit_learn, read_predictions
from widecaps_jax import main
from widecaps_jax.data import Dataset, Split
from widecaps_jax.runs import datasets

NAMES = ["<b>ill", "well"]
QUICK = {**helpers.LONGER, "augment.shift": 0, "model.routing": "none"}


def write_patients(folder, patients=60, slices=8):
    """Each patient's slices are nearly the same, and say nothing about the label."""
    rng, lines = np.random.default_rng(0), ["file,label,patient_id"]
    folder.mkdir(parents=True)
    for patient in range(patients):
        looks = rng.integers(0, 240, (2, 2, 3)).repeat(4, 0).repeat(4, 1)
        for _ in range(slices):
            name = f"{rng.integers(2**40):x}.png"
            pixels = looks + rng.integers(0, 8, looks.shape)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name)
            lines.append(f"{name},{NAMES[patient % 2]},P{patient}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    return write_patients(tmp_path_factory.mktemp("data") / "patients")


def flags(patients, workdir, changes=None):
    changes = QUICK | {"data.group_by": "patient_id"} | (changes or {})
    return ["crossval", "--folds=3", *helpers.train_flags(patients, workdir, changes)]


@pytest.fixture(scope="module")
def folds(patients, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("crossval")
    assert main.main(flags(patients, workdir)) == 0
    return workdir


@pytest.mark.reports
def test_patients_score_at_chance_only_in_groups_and_else_draw_a_warning(
    cli, folds, patients, tmp_path
):
    grouped = json.loads((folds / "result.json").read_text())
    assert grouped["pooled"]["test_accuracy_low"] < 0.5 < grouped["pooled"]["test_accuracy_high"]
    assert not grouped["warnings"]
    _, out, err = cli(*helpers.train_flags(patients, tmp_path, QUICK | {"data.group_by": ""}))
    assert json.loads(out)["test_accuracy"] > 0.75
    assert "have a near-copy" in err.partition("Training:")[0]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "have a near-copy" in page.partition("Test:")[0]


def test_each_image_is_predicted_once_and_the_figures_follow_from_the_file(folds, patients):
    found, rows = read_predictions(folds / "predictions.csv", NAMES)
    result = json.loads((folds / "result.json").read_text())
    assert sorted(found.names) == sorted(path.name for path in patients.glob("*.png"))
    assert len({(row["group"], row["fold"]) for row in rows}) == 60
    each = [
        by_scikit_learn(read_predictions(folds / f"fold-{i}/predictions.csv", NAMES)[0])
        for i in range(3)
    ]
    for name, pooled in by_scikit_learn(found).items():
        sample = [fold[name] for fold in each]
        assert result["pooled"][f"test_{name}"] == pytest.approx(pooled)
        assert result[f"test_{name}"] == pytest.approx(np.mean(sample))
        assert result[f"test_{name}_std"] == pytest.approx(np.std(sample, ddof=1))
    page = (folds / "report.html").read_text(encoding="utf-8")
    assert "<b>ill" not in page and "60 groups by patient_id" in page
    assert sum(name in page for name in found.names) == 12  # The mistakes.
    assert all((folds / name).exists() for name in ("table.tex", "classes.md", "roc.pdf"))


def test_it_resumes_and_refuses_another_design(cli, folds, patients, tmp_path):
    workdir = shutil.copytree(folds, tmp_path / "copy")
    shutil.rmtree(workdir / "fold-2")
    assert "has not finished" in cli("report", f"--workdir={workdir}")[2]
    before = helpers.snapshot(workdir / "fold-1")
    status, out, _ = cli(*flags(patients, workdir))
    assert status == 0 and "| AUC |" in out and helpers.snapshot(workdir / "fold-1") == before
    assert (workdir / "predictions.csv").read_bytes() == (folds / "predictions.csv").read_bytes()
    for arguments, message in (
        ([*flags(patients, workdir), "--folds=4"], "data.folds was 3"),
        (flags(patients, workdir / "fold-0"), "no cross-validation's"),
        (flags(patients, tmp_path, {"train.evaluate_test": False}), "must finish and be tested"),
        (["eval", f"--model={workdir}"], "fold-0"),
    ):
        status, _, err = cli(*arguments)
        assert status == 2 and message in err


def test_a_fold_that_lacks_a_class_does_not_raise_the_balanced_accuracy(cli, tmp_path, monkeypatch):
    def always_the_first(images, labels=None):
        return [np.tile([1.0, 0, 0], (len(images), 1))]

    monkeypatch.setattr("widecaps_jax.training.loop.Loop.forward", lambda *_: always_the_first)
    np.savez(tmp_path / "a.npz", x=helpers.stripes(120, 0)[0], y=np.repeat([0, 1, 2], [107, 12, 1]))
    flags = helpers.train_flags(tmp_path / "a.npz", tmp_path / "folds", {"train.epochs": 1})
    result = json.loads(cli("crossval", "--folds=3", "--json", *flags)[1])
    assert result["test_balanced_accuracy"] == pytest.approx(1 / 3)
    # A sweep over data.fold averages these.
    assert [r["test_balanced_accuracy"] for r in result["by_fold"] if "test_f1" in r] == [1 / 3]
    table = (tmp_path / "folds/table.md").read_text(encoding="utf-8")
    assert "| Balanced accuracy | – | 33.3% |" in table and "have only one example" in table
    assert "have no test example" in (tmp_path / "folds/report.html").read_text(encoding="utf-8")


def test_grouped_folds_change_with_the_seed_and_stay_even(config):
    groups = np.repeat(np.arange(30), 2 + np.arange(30))
    labels, numbers = groups % 2, np.arange(len(groups), dtype="<u4")
    whole = Split(numbers.view("u1").reshape(-1, 2, 2, 1), labels, groups=groups.astype(str))
    data = Dataset(NAMES, whole.take(numbers[:2]), None, whole.take(numbers[2:]))
    designs = set()
    for seed in range(4):
        each = [{"seed": seed, "data.folds": 5, "data.fold": i} for i in range(5)]
        tests = [datasets.prepared(data, helpers.updated(config, keys))[0].test for keys in each]
        designs.add(frozenset(frozenset(test.groups) for test in tests))
        counts = np.array([np.bincount(test.labels) for test in tests])
        assert counts.sum() == len(whole) and sum(test.group_count for test in tests) == 30
        assert np.abs(5 * counts / np.bincount(labels) - 1).max() < 0.2
    assert len(designs) == 4
