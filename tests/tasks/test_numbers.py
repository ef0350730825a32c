"""Numbers are read as numbers, learnt on any scale, and scored as scikit-learn scores them."""

import csv
import io
import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from sklearn import metrics

import widecaps_jax
from tests import helpers
from tests.data.downloads import refusal
from widecaps_jax import UserError
from widecaps_jax.data import inputs, load_dataset
from widecaps_jax.tasks import jackknife


def waves(count, seed):
    """Signals in volts, with their frequency in large units and their height in small ones."""
    rng = np.random.default_rng(seed)
    pitch, height = rng.uniform(0.3, 1.2, (2, count, 1))
    x = height * np.sin(pitch * np.arange(40) + rng.uniform(0, 6, (count, 1)))
    return np.float32(x / 1000), np.hstack([1e9 + 1000 * pitch, height / 100])


@pytest.fixture(scope="module")
def regressor(tmp_path_factory):
    root, (x, y) = tmp_path_factory.mktemp("numbers"), waves(200, 0)
    header = ",".join(["pitch", "height", *(f"t{i}" for i in range(40))])
    np.savetxt(root / "waves.csv", np.hstack([y, x]), delimiter=",", header=header, comments="")
    changes = {
        "data.target": "number",
        "data.label_column": "pitch,height",
        "optimizer.name": "adamw",
    }
    changes |= {
        "optimizer.learning_rate": 0.02,
        "optimizer.schedule": "linear",
        "augment.flip": False,
    }
    changes |= {
        "data.validation_fraction": 0.1,
        "train.select_by": "mae",
        **helpers.LONGER,
        "train.epochs": 30,
    }
    widecaps_jax.train_and_evaluate(helpers.micro(root / "waves.csv", changes), root / "run")
    return root / "run"


def test_numbers_are_learnt_and_scored_in_their_own_units(regressor):
    model, (x, y) = widecaps_jax.load(regressor), waves(60, 1)
    predicted, scores = model.predict(x), model.evaluate(x, y)
    assert model.class_names == ["pitch", "height"] and scores["r2"] > 0.6
    assert scores["r2"] == pytest.approx(metrics.r2_score(y, predicted))
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(y, predicted))
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, predicted))
    assert "predicted against true" in (regressor / "report.html").read_text()


def test_the_model_with_the_least_error_is_selected(regressor):
    lines = [json.loads(line) for line in (regressor / "metrics.jsonl").read_text().splitlines()]
    least = min(line.get("validation_mae", np.inf) for line in lines)
    assert json.loads((regressor / "result.json").read_text())["validation_mae"] == least


def test_every_door_takes_values_as_they_are_stored(regressor, tmp_path, cli):
    model, x = widecaps_jax.load(regressor), waves(3, 2)[0]
    expected = model.predict(x)
    np.savetxt(tmp_path / "new.csv", x, delimiter=",")
    _, *rows = csv.reader(
        io.StringIO(cli("predict", f"--model={regressor}", tmp_path / "new.csv")[1])
    )
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), expected, rtol=1e-6)
    model.export(tmp_path / "a.onnx")
    [found] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": x[..., None]})
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    dataset = load_dataset(
        regressor.parent / "waves.csv", target="number", label_column="pitch,height"
    )
    own = model.evaluate(dataset.test.images, dataset.test.labels)
    assert own["mae"] == pytest.approx(
        json.loads((regressor / "result.json").read_text())["test_mae"], 1e-3
    )
    assert [len(panel.axes) for panel in model.explain(x[:1]).subfigs] == [2]


@pytest.mark.parametrize("ages", [np.arange(18, 66), np.arange(48) % 3 / 2])
def test_measures_are_not_taken_for_classes(ages, tmp_path):
    for i, image in enumerate(helpers.stripes(48, 0)[0]):
        Image.fromarray(image[..., 0]).save(tmp_path / f"{i}.png")
    rows = "".join(f"{i}.png,{age}\n" for i, age in enumerate(ages))
    (tmp_path / "a.csv").write_text(f"file,age\n{rows}")
    with pytest.raises(UserError, match=r"data\.target=number"):
        load_dataset(tmp_path)
    dataset = load_dataset(tmp_path, target="number")
    assert dataset.class_names == ["age"] and sorted(dataset.pooled().labels[:, 0]) == sorted(ages)


def test_the_jackknifes_interval_covers_a_mean_of_few_groups():
    rng, groups, hits = np.random.default_rng(0), np.arange(40) // 8, 0
    for _ in range(400):
        x = rng.normal(size=5)[groups] + 0.3 * rng.normal(size=40)
        low, high = jackknife.intervals(lambda rows, x=x: {"x": x[rows].mean()}, 40, groups)["x"]
        hits += low < 0 < high
    assert 0.92 < hits / 400 < 0.98


def test_an_examples_input_depends_on_neither_its_type_nor_its_batch(tmp_path):
    rates = np.linspace(0.02, 9, 40)
    counts = np.random.default_rng(0).poisson(rates[:, None, None], (40, 8, 8))
    np.savez(tmp_path / "a.npz", x=counts, y=rates)
    dataset = load_dataset(tmp_path, target="number")
    intake = inputs.Intake([dataset.image_shape], dataset.scale)
    expected = inputs.scaled(counts, intake)[:1]
    for dtype in ("u1", "u2", "f4"):
        np.testing.assert_allclose(inputs.scaled(counts[:1].astype(dtype), intake), expected)


def test_volumes_of_many_levels_are_a_question(tmp_path):
    scaled = np.geomspace(1, 1000, 30)
    np.savez(
        tmp_path / "a.npz",
        x=scaled[:, None, None, None] * (9 + helpers.normal(30, 6, 6, 6)),
        y=scaled,
    )
    own, shared = refusal(tmp_path, target="number").options
    whole = load_dataset(tmp_path, target="number", **shared).pooled()
    assert own == {"window": "each"}
    assert np.corrcoef(whole.images[:].mean((1, 2, 3, 4)), whole.labels[:, 0])[0, 1] > 0.98


def test_numbers_far_from_zero_keep_their_precision(tmp_path, cli):
    x, y = helpers.stripes(40, 0)
    np.savez(tmp_path / "a.npz", x=x, y=1.7e9 + y / 10)
    config = helpers.micro(tmp_path / "a.npz", {"data.target": "number", "train.epochs": 1})
    widecaps_jax.train_and_evaluate(config, tmp_path / "run")
    expected = (model := widecaps_jax.load(tmp_path / "run")).predict(x)[:, 0]
    lines = cli("predict", f"--model={tmp_path}/run", tmp_path / "a.npz")[1].splitlines()
    assert np.abs([float(line.split(",")[1]) for line in lines[1:]] - expected).max() < 1e-5
    assert "float64" in model.export(tmp_path / "a.stablehlo")
    model.export(tmp_path / "a.onnx")
    found = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": x})[0]
    assert np.abs(found[:, 0] - expected).max() < 1e-5
