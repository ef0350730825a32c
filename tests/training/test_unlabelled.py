"""Training without labels, and going on from it."""

import json

import jax
import numpy as np
import pytest
from PIL import Image

import widecaps_jax
from tests import helpers
from widecaps_jax.config import load_config, updated
from widecaps_jax.data import table
from widecaps_jax.data.batches import DRAWS, Augmentation, Batch
from widecaps_jax.experiment.resolve import prepare
from widecaps_jax.runs import metrics_log
from widecaps_jax.training import augment

NONE = {"data.target": "none", "data.validation_fraction": 0.2, "augment.min_crop_area": 0.7}
OWN = """
import flax.linen as nn
import jax.numpy as jnp


def which_way(network, batch):
    view = batch.view()
    poses = network(view.images).layers["primary"].pose
    guess = nn.Dense(1)(poses.reshape(len(poses), -1))[:, 0]
    return jnp.square(guess - view.transform["brightness"])
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    for i, (image, label) in enumerate(zip(*helpers.stripes(120, 0), strict=True)):
        (root / f"class {label}{i % 2}").mkdir(exist_ok=True)
        Image.fromarray(image[..., 0]).save(root / f"class {label}{i % 2}/{i}.png")
    return root


@pytest.fixture(scope="module")
def pretrained(folders, tmp_path_factory):
    config = helpers.micro(
        folders, NONE | {"train.select_by": "loss", "optimizer.learning_rate": 0.002}
    )
    widecaps_jax.train_and_evaluate(config, workdir := tmp_path_factory.mktemp("runs") / "first")
    return workdir


def test_the_objectives_loss_falls_and_is_what_validates_selects_and_tests(pretrained, cli):
    lines = [x for x in metrics_log.read_lines(pretrained) if "validation_loss" in x]
    result = json.loads((pretrained / "result.json").read_text())
    assert lines[-1]["loss"] < lines[0]["loss"] and result["loss"] == "vicreg"
    assert result["validation_loss"] == min(line["validation_loss"] for line in lines)
    found = json.loads(cli("eval", f"--model={pretrained}", "--json")[1])
    assert found["loss"] == pytest.approx(result["test_loss"], rel=1e-3)
    assert (pretrained / "figures/loss.pdf").exists() and (pretrained / "report.html").exists()
    status, _, err = cli("predict", f"--model={pretrained}", pretrained / "figures/loss.png")
    assert status == 2 and "without labels" in err


def test_fine_tuning_tests_on_what_was_not_pretrained_on_and_has_seen_no_label(
    pretrained, folders, tmp_path, cli
):
    changes = {
        "train.init_from": str(pretrained),
        "train.epochs": 1,
        "data.validation_fraction": 0.2,
    }
    result = widecaps_jax.train_and_evaluate(helpers.micro(folders, changes), tmp_path)
    before, after = table.read(pretrained), table.read(tmp_path).own
    assert {*after.name[after.split == "test"]} == {*before.name[before.split == "test"]}
    assert (result["seen_examples"], result["left_out_examples"]) == (0, 0)
    assert (after.split == "validation").sum() > 15
    folds = prepare(helpers.micro(folders, changes | {"data.folds": 3}))
    assert len(folds.dataset.test) == 40


@pytest.mark.parametrize("shape", [(40,), (8, 8), (6, 6, 6)])
@pytest.mark.parametrize("objective", ["vicreg", "masked"])
def test_each_objective_takes_data_of_any_rank(objective, shape, tmp_path):
    np.savez(tmp_path / "a.npz", x=helpers.normal(40, *shape))
    found = prepare(helpers.micro(tmp_path / "a.npz", NONE | {"train.objective": objective}))
    assert found.output_shapes.classes.logit.shape == (1, 1)
    assert "objective" in found.variable_shapes["params"]


@pytest.mark.parametrize("objective", ["masked", "own.py:which_way"])
def test_an_objective_learns_and_resumes_exactly(objective, data_path, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    changes = NONE | helpers.NO_STAGES | {"train.objective": objective, "augment.jitter": 0.5}
    changes |= {"optimizer.name": "adam", "optimizer.learning_rate": 0.01}
    with widecaps_jax.compiled.sharing():
        for workdir, stop in (("whole", None), ("parted", 5), ("parted", None)):
            flags = helpers.train_flags(
                data_path, workdir, changes | {"train.stop_after_steps": stop}
            )
            assert cli(*flags)[0] == 0
    helpers.assert_close(helpers.weights("parted"), helpers.weights("whole"), 0)
    first, *_, last = metrics_log.read_lines(tmp_path / "whole")
    assert last["loss"] < first["loss"]


def test_a_views_parameters_say_what_was_done():
    images, rng = np.zeros((16, 9, 9, 1), np.uint8), np.random.default_rng(0)
    images[:, 4, 3] = 255
    batch = Batch(
        images, None, rng.random((16, DRAWS), "f4"), None, None, np.arange(16, dtype="u4")
    )
    pixels, _, done = jax.device_get(augment.transformed(batch, Augmentation(2, flip=True), 0))
    row, column = (np.array([4, 3]) + done["shift"]).T
    assert (pixels[np.arange(16), row, np.where(done["flip"], 8 - column, column)] == 1).all()


def test_the_packaged_configs_are_of_one_network(folders):
    first, second = (
        prepare(updated(load_config(name), {"data.path": str(folders)})).variable_shapes["params"]
        for name in ("pretrain", "pretrain:finetune")
    )
    assert all(first[name] == second[name] for name in ("backbone", "primary"))
