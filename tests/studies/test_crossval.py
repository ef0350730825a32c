import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests import helpers
from tests.analysis.test_scores import by_scikit_learn, read_predictions
from widecaps_jax import main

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
    _, out, err = cli(*helpers.train_flags(patients, tmp_path, QUICK))
    assert json.loads(out)["test_accuracy"] > 0.75
    assert "group_by=patient_id" in err.partition("Training:")[0]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "group_by=patient_id" in page.partition("test accuracy")[0]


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
