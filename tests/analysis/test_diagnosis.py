import json

import flax.linen as nn
import numpy as np
import pytest

import widecaps_jax
from tests import helpers
from widecaps_jax import layers
from widecaps_jax.analysis import diagnosis


def layer_of(*batches):
    sums = diagnosis._Sums()
    for activation, coupling in batches:
        sums.add(
            np.array(activation), np.array(coupling), {"w": np.array([3.0, 4.0]) * len(activation)}
        )
    return sums.layer(below=1)


def test_figures_that_are_known_by_construction():
    quiet, loud = [[1, 0.01, 0.01]], [[1, 0.5, 0.01]]
    moving = layer_of((quiet, [[[1, 0, 0]]]), (loud * 2, [[[0, 1, 0]], [[0, 0, 1]]]))
    found = [getattr(moving, name) for name in diagnosis.METRICS]
    assert found == pytest.approx([5 / 9, 1 / 3, 0, 1, 5], abs=1e-6) and not moving.is_idle
    assert moving.open_gates == pytest.approx(1 / 3)
    fixed = layer_of(*[(quiet, [[[0.33, 0.33, 0.34]]])] * 3)
    assert (fixed.coupling_variation, fixed.open_gates, fixed.is_idle) == (0, None, True)


def test_the_command_python_and_the_report_agree_on_the_whole_split(
    trained, data_path, tmp_path, cli
):
    found = json.loads(cli("diagnose", f"--model={trained}", "--json", f"--out={tmp_path}")[1])
    assert found["examples"] == 37 and list(found["layers"]) == ["primary", "classes"]
    assert (
        found["layers"]["classes"]["gradient_norm"]
        > 0
        < found["layers"]["classes"]["coupling_variation"]
    )
    stored = diagnosis.Diagnosis.from_json((trained / "diagnosis.json").read_bytes())
    assert (
        stored.summary()
        == found
        == widecaps_jax.load(trained).diagnose(np.load(data_path)["x_test"])
    )
    assert stored.table()[2][4] in (trained / "report.html").read_text(encoding="utf-8")
    assert {x.name for x in tmp_path.iterdir()} < {x.name for x in (trained / "figures").iterdir()}
    assert len(list(tmp_path.iterdir())) == 4


class Stack(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = layers.PrimaryCapsules(2, name="z")(x, train)
        x = layers.CapsuleLayer(2, "dynamic", 3, padding="SAME", name="a")(x, train)
        return layers.CapsuleLayer(3, "dynamic")(x, train)


def test_a_users_network_shows_its_layers_and_flat_couplings_ignore_the_input(data_path, tmp_path):
    config = helpers.micro(data_path, {"train.epochs": 1, "model.couplings": "flat"})
    widecaps_jax.train_and_evaluate(config, tmp_path, network=Stack())
    model, images = widecaps_jax.load(tmp_path, network=Stack()), helpers.stripes(20, 3)[0]
    found = model.diagnose(images)["layers"]
    assert list(found) == list(model.capsules(images).layers) == ["z", "a", "CapsuleLayer_0"]
    assert [x["coupling_variation"] for x in found.values()] == [None, 0, 0]
    assert [x["coupling_entropy"] for x in found.values()] == [
        None,
        pytest.approx(1),
        pytest.approx(1),
    ]
