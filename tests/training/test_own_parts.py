"""The user's own parts, and the run's copy of their code."""

import json
import shutil
import sys

import flax.linen as nn
import jax
import numpy as np
import pytest

import widecaps_jax
from tests import helpers
from tests.helpers import assert_close, micro, train_flags, weights
from widecaps_jax import UserError, data, plugins
from widecaps_jax.config import build
from widecaps_jax.experiment.resolve import prepare
from widecaps_jax.models import variables
from widecaps_jax.runs import checkpoints, metrics_log

IMAGES, _ = helpers.stripes(9, 3)
PLUGINS = """
import flax.linen as nn
import jax.numpy as jnp
import optax
from widecaps_jax import routing

class Counting(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        calls = self.variable("counts", "calls", jnp.zeros, (), jnp.int32)
        self.sow("losses", "pixel", x)
        if train:
            calls.value += 1
        return nn.BatchNorm(not train, momentum=0.5)(nn.Conv(8, (3, 3))(x))

def route(votes):
    from helper import SIGN
    return routing.fm_routing(votes * SIGN)

def whiten(key, image):
    return jnp.ones_like(image)

def adagrad(schedule):
    return optax.adagrad(schedule, initial_accumulator_value=7.0)

def broken_loss(routed, targets):
    return routed.logits

def unsummed_loss(routed, targets):
    return routed.logit * targets
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/helper.py").write_text("SIGN = 1\n")
    (tmp_path / "src/mine.py").write_text(PLUGINS)
    return tmp_path / "src/mine.py"


@pytest.mark.parametrize("steps_per_call", [1, 3])
def test_a_backbone_with_state_an_augmentation_and_an_optimizer(
    steps_per_call, mine, data_path, tmp_path
):
    changes = {
        "model.backbone": f"{mine}:Counting",
        "augment.function": f"{mine}:whiten",
        "optimizer.name": f"{mine}:adagrad",
        "optimizer.average_decay": 0.5,
        "train.steps_per_call": steps_per_call,
        "train.stop_after_steps": 3,
    }
    widecaps_jax.train_and_evaluate(micro(data_path, changes), tmp_path / "run")
    stored, model = weights(tmp_path / "run"), widecaps_jax.load(tmp_path / "run")
    assert min(x.min() for key, x in stored.items() if "sum_of_squares" in key) >= 7
    assert model.variables["counts"]["backbone"]["calls"] == 3
    assert stored["variables.batch_stats.backbone.BatchNorm_0.mean"].any()
    assert metrics_log.read_lines(tmp_path / "run")[0]["loss/pixel/backbone"] == pytest.approx(
        (1 - model.info.mean[0]) / model.info.std[0]
    )


def test_the_run_keeps_its_code(mine, data_path, tmp_path, cli):
    run, helper = tmp_path / "run", mine.with_name("helper.py")
    changes = {"model.routing": f"{mine}:route", "train.epochs": 1}
    status, _, err = cli(*train_flags(data_path, run, changes))
    assert status == 0 and "Executing" not in err + cli("eval", f"--model={run}")[2]
    before = widecaps_jax.load(run).capsules(IMAGES).classes.logit
    snapshot = helpers.snapshot(run)

    helper.write_text("SIGN = 0\n")
    for epochs in (1, 2):
        status, _, err = cli(*train_flags(data_path, run, changes | {"train.epochs": epochs}))
        assert status == 2 and "helper.py changed" in err
    assert_close(widecaps_jax.load(run).capsules(IMAGES).classes.logit, before, 0)
    assert helpers.snapshot(run) == snapshot
    status, _, err = cli("eval", f"--model={run}", f"--routing={mine}:route")
    assert status == 0 and "another helper.py" in err

    shutil.rmtree(mine.parent)
    status, _, err = cli("eval", f"--model={run}")
    assert status == 0 and f"Executing {run}/code/model.routing/mine.py" in err
    (run / "code/model.routing/helper.py").write_text("SIGN = 2\n")
    status, _, err = cli("eval", f"--model={run}")
    assert status == 2 and "helper.py is not the code" in err


def test_a_sweep_refuses_rows_of_other_code(mine, data_path, tmp_path, cli):
    flags = train_flags(data_path, tmp_path / "sweep", {"train.epochs": 1})
    command = ("sweep", *flags, f"--over=model.routing={mine}:route")
    assert cli(*command)[0] == 0 and cli(*command)[0] == 0
    mine.with_name("helper.py").write_text("SIGN = 0\n")
    status, _, err = cli(*command)
    assert status == 2 and "helper.py changed" in err


def test_an_error_shows_its_line_and_may_be_mended_in_the_same_folder(
    mine, data_path, tmp_path, cli
):
    changes = {"loss.name": f"{mine}:broken_loss", "train.stop_after_steps": 1}
    flags = train_flags(data_path, tmp_path / "run", changes)
    status, _, err = cli(*flags)
    line = PLUGINS.splitlines().index("    return routed.logits") + 1
    assert status == 2 and f"{mine}, line {line} (`return routed.logits`)" in err
    mine.write_text(PLUGINS.replace("routed.logits", "-(routed.logit * targets).sum(-1)"))
    assert cli(*flags)[0] == 0


@pytest.mark.parametrize(
    "key, name, message",
    [
        ("loss.name", "unsummed_loss", "one value for each example"),
        ("model.block", "Counting", "width and stride"),
        ("model.backbone", "whiten", "cannot be made"),
        ("optimizer.name", "route", r"mine.py, line \d+"),
        ("augment.function", "whitn", "'whiten'"),
    ],
)
def test_a_part_of_the_wrong_form_is_refused(key, name, message, mine, data_path, tmp_path):
    with pytest.raises(UserError, match=message):
        widecaps_jax.train_and_evaluate(micro(data_path, {key: f"{mine}:{name}"}), tmp_path / "run")


@pytest.mark.parametrize("text, line", [("x = 1\ndef f(:\n", 2), ("\n\n\n1 / 0\n", 4)])
def test_an_error_in_a_neighbour_names_that_file(text, line, tmp_path):
    (tmp_path / "v1.2 (copy).py").write_text("import other\n")
    (tmp_path / "other.py").write_text(text)
    with pytest.raises(UserError, match=f"other.py, line {line}"):
        plugins.find("loss", f"{tmp_path}/v1.2 (copy).py:f", {})


def test_neighbours_of_one_name_stay_apart(tmp_path, monkeypatch):
    found = []
    for value in "12":
        (folder := tmp_path / value / "kit").mkdir(parents=True)
        (folder / "__init__.py").write_text("")
        (folder / "value.py").write_text(f"VALUE = {value}")
        (folder / "part.py").write_text(
            "from . import value\ndef f():\n    import kit.value\n"
            "    return value.VALUE, kit.value.VALUE"
        )
        monkeypatch.syspath_prepend(folder.parent)
        assert set(plugins.code_of("kit.part:f").files) == {
            f"kit/{name}.py" for name in ("__init__", "value", "part")
        }
        found.append(plugins.find("loss", "kit.part:f", {}))
    assert [f() for f in found] == [(1, 1), (2, 2)] and "kit" not in sys.modules
    assert plugins.code_of("optax:adam") is None


def logits_of(config):
    network = build.build_network(config, 3)
    shaken = helpers.shaken(variables.shapes(network, (8, 8, 1))[1])
    return jax.jit(network.apply)(shaken, IMAGES / 255).classes.logit


def test_no_loss_changes_the_network_unless_a_format_1_run_says_so(trained, data_path, tmp_path):
    source = "from widecaps_jax import routing\nf = lambda votes: routing.dynamic_routing(votes)\n"
    (tmp_path / "a.py").write_text(source)
    (tmp_path / "b.py").write_text(f"{source}f.loss = 'margin'\n")
    a, b = (micro(data_path, {"model.routing": f"{tmp_path}/{name}.py:f"}) for name in "ab")
    b.loss.name = "margin"
    assert_close(logits_of(b), logits_of(a), 0)

    run = shutil.copytree(trained, tmp_path / "old")
    stored = json.loads((run / "config.json").read_text())
    stored["config"]["model"]["routing"], stored["config"]["loss"]["name"] = (
        b.model.routing,
        "margin",
    )
    del stored["code_hashes"]
    (run / "config.json").write_text(json.dumps(stored | {"format_version": 1}))
    as_released = logits_of(micro(data_path, {"model.routing": "dynamic"}))
    assert_close(logits_of(widecaps_jax.load(run, trust_code=True).config), as_released)
    assert widecaps_jax.train_and_evaluate(b, run)["finished"]


class Linear(nn.Module):
    classes: int = 3

    @nn.compact
    def __call__(self, images):
        return nn.Dense(self.classes)(images.reshape(len(images), -1))


def test_an_own_network_is_part_of_the_runs_identity(config, tmp_path):
    assert widecaps_jax.train_and_evaluate(config, tmp_path, network=Linear())["parameters"] == 195
    assert "Dense_0" in widecaps_jax.load(tmp_path, network=Linear()).variables["params"]

    class Other(Linear):
        pass

    for other in (Other(), None):
        with pytest.raises(UserError, match=r"network\.txt changed"):
            widecaps_jax.train_and_evaluate(config, tmp_path, network=other)
    with pytest.raises(UserError, match="logits of shape"):
        prepare(config, network=Linear(4))


@pytest.mark.parametrize(
    "images, labels, message",
    [
        (IMAGES.astype(str), np.arange(9) % 2, "must be numbers"),
        (IMAGES, np.arange(8) % 2, "one integer label each"),
        (IMAGES, np.arange(9), "2 classes"),
    ],
)
def test_a_bad_dataset_is_refused(images, labels, message, config):
    split = data.Split(images, labels)
    with pytest.raises(UserError, match=message):
        prepare(config, dataset=data.Dataset(["a", "b"], split, None, split))


def test_the_weight_average_follows_its_rule(data_path, tmp_path):
    changes = {"optimizer.average_decay": 0.15, "train.checkpoint_every_steps": 1}
    widecaps_jax.train_and_evaluate(
        micro(data_path, changes | {"train.stop_after_steps": 3}), tmp_path
    )
    saved = [checkpoints.Checkpoints(tmp_path).read(step) for step in (1, 2, 3)]
    for key in ("params.primary.conv.kernel", "batch_stats.primary.conv.norm.var"):
        first, second, third = (arrays[f"variables.{key}"] for arrays in saved)
        expected = 0.15 * (0.1 * first + 0.9 * second) + 0.85 * third
        assert_close(saved[2][f"average.{key}"], expected, 1e-5)
        assert not np.allclose(expected, third, atol=1e-5)
