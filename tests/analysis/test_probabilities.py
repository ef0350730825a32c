"""What is called a probability is one, and many classes need little memory."""

import json
import tracemalloc

import numpy as np
import onnxruntime
import pytest
import scipy.special
from PIL import Image

import widecaps_jax
from tests import helpers
from widecaps_jax.data import Dataset, Split

MARGIN = {"model.routing": "uniform", "data.validation_fraction": 0.34, **helpers.LONGER}
IMAGES, LABELS = helpers.stripes(37, 1)


@pytest.fixture(scope="module")
def margin_run(data_path, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("margin")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("widecaps_jax.api.add_report", lambda *_: None)
        widecaps_jax.train_and_evaluate(helpers.micro(data_path, MARGIN), workdir)
    return workdir


def test_a_margin_loss_model_gives_the_same_true_probabilities_everywhere(
    margin_run, cli, tmp_path
):
    result = json.loads((margin_run / "result.json").read_text())
    expected = widecaps_jax.load(margin_run).predict(IMAGES)
    assert abs(expected.max(1).mean() - result["test_accuracy"]) < 0.07
    scored = json.loads(cli("eval", f"--model={margin_run}", "--json")[1])
    assert scored["brier_score"] == pytest.approx(result["test_brier_score"], rel=1e-3)
    for name in ("m.safetensors", "m.onnx"):
        assert cli("export", f"--model={margin_run}", f"--out={tmp_path / name}")[0] == 0
    for found in (
        widecaps_jax.load(tmp_path / "m.safetensors").predict(IMAGES),
        onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"images": IMAGES})[0],
        np.loadtxt(margin_run / "predictions.csv", delimiter=",", skiprows=1, usecols=(3, 4, 5)),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_without_a_temperature_it_gives_scores(data_path, cli, tmp_path):
    run = tmp_path / "run"
    config = helpers.micro(data_path, MARGIN | {"data.validation_fraction": 0, "train.epochs": 1})
    result = widecaps_jax.train_and_evaluate(config, run)
    scored = json.loads(cli("eval", f"--model={run}", "--json")[1])
    assert "test_calibration_error" not in result and "brier_score" not in scored
    Image.fromarray(IMAGES[0, ..., 0]).save(tmp_path / "x.png")
    assert cli("predict", f"--model={run}", tmp_path / "x.png")[1].startswith("path,label,score\n")
    assert "score_<script>" in (run / "predictions.csv").read_text()


@pytest.mark.parametrize("several", [False, True])
def test_the_fit_finds_a_known_temperature_and_stays_modest_on_few_examples(several):
    from widecaps_jax.tasks.classification import calibration

    rng = np.random.default_rng(0)
    logits = rng.normal(size=(4000, 4))
    labels = (logits / 0.5 + rng.gumbel(size=logits.shape)).argmax(1)
    if several:
        labels = (rng.random(logits.shape) < scipy.special.expit(logits / 0.5)).astype(int)
    assert calibration.fit(np.split(logits, 4), labels, 4) == pytest.approx(0.5, 0.05)
    temperature = calibration.fit([np.eye(3)], np.arange(3), 3)
    assert scipy.special.softmax(np.eye(3)[0] / temperature)[0] == pytest.approx(4 / 5, 1e-3)


def test_scoring_many_classes_never_holds_all_the_logits(config, tmp_path):
    count = 6000
    split = Split(helpers.stripes(count, 0)[0], np.arange(count))
    data = Dataset([*map(str, range(count))], split.limited(64, 0), None, split)
    changes = {"model.routing": "none", "train.epochs": 1, "train.batch_size": 64}
    config = helpers.updated(config, changes)
    stopped = helpers.updated(config, {"train.epochs": 2, "train.stop_after_steps": 1})
    widecaps_jax.train_and_evaluate(stopped, tmp_path, dataset=data)  # Compiles, untraced.
    tracemalloc.start()
    try:
        longer = helpers.updated(config, {"train.epochs": 2})
        result = widecaps_jax.train_and_evaluate(longer, tmp_path, dataset=data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result["test_accuracy"] <= result["test_top5_accuracy"] < 0.01
    assert peak < 4 * count * count
