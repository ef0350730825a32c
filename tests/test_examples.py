import ast
import importlib
import runpy

import numpy as np
import pytest
from PIL import Image

import widecaps_jax
from tests.helpers import ROOT, micro, stripes
from widecaps_jax.analysis import dimensions
from widecaps_jax.runs import metrics_log

EXAMPLES = ROOT / "experiments" / "examples"


def main_of(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_only_public_names_are_used(path):
    nodes, modules = list(ast.walk(ast.parse(path.read_text()))), {"widecaps_jax": widecaps_jax}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("widecaps_jax"):
            assert node.module == "widecaps_jax"
            modules |= {
                a.name: importlib.import_module(f"widecaps_jax.{a.name}") for a in node.names
            }
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
            assert node.attr in modules[node.value.id].__all__


@pytest.mark.reports
def test_a_head_on_your_model(tmp_path):
    assert main_of("head_on_your_model")(tmp_path) > 0.9
    assert "routing as in MyModel" in (tmp_path / "report.html").read_text()
    with pytest.raises(widecaps_jax.UserError, match="network="):
        widecaps_jax.load(tmp_path)


def test_an_own_block_with_a_decoder_and_the_walk(data_path, tmp_path, cli):
    changes = {
        "model.block": f"{EXAMPLES}/own_block.py:GeluBlock",
        "model.decoder_widths": (8,),
        "train.remat": True,
    }
    assert (
        widecaps_jax.train_and_evaluate(micro(data_path, changes), tmp_path)["test_accuracy"] > 0.9
    )
    model = widecaps_jax.load(tmp_path)
    assert "Conv_2" in model.variables["params"]["backbone"]["stage1_layer1"]
    output = model.capsules(np.zeros((2, 8, 8, 1), np.uint8))
    decoded = model.decode(output.classes.pose, output.classes.logit.argmax(-1))
    np.testing.assert_allclose(decoded, output.reconstruction, atol=1e-5)

    Image.fromarray(image := stripes(1, 0)[0][0, ..., 0]).save(path := tmp_path / "a.png")
    assert cli("dimensions", f"--model={tmp_path}", f"--out={tmp_path}/walk.pdf", path)[0] == 0
    walk = dimensions.reconstructions(model, image[..., None])[1]
    assert walk.shape == (16, 11, 8, 8, 1) and (walk[:, 0] != walk[:, -1]).any()
    np.testing.assert_allclose(
        walk[3, 5], 255 * model.capsules(image[None]).reconstruction[0], atol=0.01
    )


def test_an_own_loss_with_a_routing_regulariser(data_path, tmp_path):
    changes = {
        "loss.name": f"{EXAMPLES}/own_loss.py:focal",
        "model.routing": f"{EXAMPLES}/own_loss.py:Decisive",
        "model.routing_options.price": 100.0,
        "train.stop_after_steps": 2,
    }
    widecaps_jax.train_and_evaluate(micro(data_path, changes), tmp_path)
    [line] = metrics_log.read_lines(tmp_path)
    regulariser = line["loss/entropy/classes"]
    assert 10 < regulariser <= 100 * np.log(3) and 0 < line["loss"] - regulariser < 2


def test_a_gradient_penalty(trained, data_path):
    penalties = main_of("gradient_penalty")(trained, data_path)
    assert penalties[-1] < 0.8 * penalties[0]
