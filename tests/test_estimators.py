"""Arrays in, a model out; and a user's whole network in every command."""

import json
import os
import pickle

import numpy as np
import pytest
from PIL import Image
from sklearn import base, model_selection, pipeline, preprocessing

import widecaps_jax
from tests import helpers
from widecaps_jax import CapsuleClassifier, CapsuleRegressor, compiled
from widecaps_jax.config import load_config
from widecaps_jax.data import Dataset, Split

NETWORK = """
import flax.linen as nn

from widecaps_jax import layers


class Mine(nn.Module):
    num_classes: int
    width: int = 4

    @nn.compact
    def __call__(self, x, train):
        x = layers.Conv(self.width, 3, 2, relu=True)(x, train)
        return layers.CapsuleLayer(self.num_classes)(layers.PrimaryCapsules(2)(x, train), train)
"""


def micro(kind, **arguments):
    return kind(load_config(helpers.MICRO), **arguments, settings={"augment.flip": False})


def test_cross_validation_learns_floats_with_named_labels_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = helpers.stripes(96, 0)
    x, y = x[..., 0] * 0.013 - 5, np.array(["rows", "columns", "grey"])[y]
    with compiled.sharing():
        assert (
            model_selection.cross_val_score(micro(CapsuleClassifier, epochs=20), x, y, cv=2).min()
            > 0.9
        )
    assert not os.listdir()


def test_a_search_in_a_pipeline_refits_and_pickles():
    x = np.random.default_rng(0).normal(size=(64, 16))
    steps = pipeline.make_pipeline(
        preprocessing.StandardScaler(), micro(CapsuleRegressor, epochs=2)
    )
    rates = {"capsuleregressor__learning_rate": np.array([1e-4, 0.01])}
    search = model_selection.GridSearchCV(steps, rates, cv=2, error_score="raise").fit(x, x.mean(1))
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    again = pickle.loads(pickle.dumps(search.best_estimator_))
    np.testing.assert_array_equal(again.predict(x), search.predict(x))
    assert again.predict(x).shape == (64,) and not hasattr(base.clone(again[-1]), "model_")


def test_the_default_config_takes_volumes():
    x, y = np.random.default_rng(0).random((16, 6, 6, 6)), np.arange(16) % 2
    small = {"model.stem_widths": (4,), "model.depths": (1,), "model.widths": (8,)}
    fitted = CapsuleClassifier(epochs=1, settings=small | {"optimizer.name": "adamw"}).fit(x, y)
    np.testing.assert_allclose(fitted.predict_proba(x).sum(1), 1, rtol=1e-5)
    assert fitted.model_.explain(x[:1]).axes


def test_a_loaded_model_pickles_and_evaluates_as_the_command_does(trained, data_path, cli):
    model, data = widecaps_jax.load(trained), np.load(data_path)
    scores = json.loads(cli("eval", f"--model={trained}", "--json")[1])
    assert model.evaluate(data["x_test"], np.array(helpers.CLASS_NAMES)[data["y_test"]]) == scores
    both = [np.concatenate([data[f"{k}_train"], data[f"{k}_test"]]) for k in "xy"]
    assert model.evaluate(*both)["left_out_examples"] == 96
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.predict(data["x_test"]), model.predict(data["x_test"]))


def test_a_dataset_with_no_test_split_gets_one_and_is_left_as_it_was(config, tmp_path):
    x, y = helpers.stripes(90, 0)
    dataset = Dataset(helpers.CLASS_NAMES, Split(x, y))
    assert widecaps_jax.train_and_evaluate(config, tmp_path, dataset=dataset)["test_examples"] == 18
    np.testing.assert_array_equal(x, helpers.stripes(90, 0)[0])


def test_a_network_in_one_file_works_in_every_command(data_path, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(NETWORK)
    Image.fromarray(helpers.stripes(1, 5)[0][0, ..., 0]).save("a.png")
    changes = {"model.network": "mine.py:Mine", "model.network_options.width": 8, "train.epochs": 1}
    with compiled.sharing():
        for command, more in (
            ("train", []),
            ("sweep", ["--over=seed=0"]),
            ("crossval", ["--folds=2"]),
        ):
            status, _, err = cli(command, *helpers.train_flags(data_path, command, changes), *more)
            assert status == 0, err
    for key, said in (("model.depths", "no effect"), ("model.network_options.wdth", "'width'")):
        status, _, err = cli(*helpers.train_flags(data_path, "other", {**changes, key: 2}))
        assert status == 2 and said in err
    (tmp_path / "mine.py").unlink()
    for command in (
        "eval",
        "predict a.png",
        "explain --out=b.png a.png",
        "export --out=a.onnx",
        "export --out=a.safetensors",
    ):
        status, _, err = cli(*command.split(), "--model=train")
        assert status == 0, err
    assert widecaps_jax.load("a.safetensors").variables["params"]["Conv_0"]["kernel"].shape[-1] == 8


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_person_gets_a_few_lines_and_a_pipe_gets_json(
    is_terminal, run_copy, data_path, cli, monkeypatch
):
    monkeypatch.setattr("sys.stdout.isatty", lambda: is_terminal)
    out = cli(*helpers.train_flags(data_path, run_copy))[1]
    if is_terminal:
        assert (
            len(out.splitlines()) < 7
            and "Accuracy on the test split" in out
            and "report.html" in out
        )
        out = cli(*helpers.train_flags(data_path, run_copy), "--json")[1]
    assert json.loads(out)["finished"]
