"""The papers' files are what the configs train, and every key under `model` has an effect."""

import copy
import pickle

import flax.linen as nn
import jax
import numpy as np
import pytest

import widecaps_jax
from tests import helpers
from widecaps_jax import CapsuleClassifier, UserError, models
from widecaps_jax.config import build, load_config, updated
from widecaps_jax.config.recipes import build_recipe
from widecaps_jax.experiment.resolve import prepare
from widecaps_jax.models import variables
from widecaps_jax.runs import metrics_log
from widecaps_jax.studies.grid import Grid

CONFIGS = {
    models.WideCaps: ("cifar10", "quickstart", "custom"),
    models.StarCaps: ("starcaps_mnist", "starcaps_cifar10"),
    models.CapsNet: ("cifar10:capsnet", "fashion_mnist:capsnet"),
    models.CNN: ("cifar10:no_capsules",),
}


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_config_fails_if_its_papers_file_does(kind, data_path, monkeypatch):
    monkeypatch.setattr(kind, "__call__", lambda *_, **__: 1 / 0)
    for name in CONFIGS[kind]:
        with pytest.raises(ZeroDivisionError):
            prepare(updated(load_config(name), {"data.path": str(data_path)}))


UNUSED = [
    ("quickstart", {"model.routing": "none", "model.decoder_widths": (8,)}),
    ("quickstart", {"model.routing": "none", "model.couplings": "flat"}),
    ("quickstart", {"model.block": "basic", "model.inner_ratios": (0.5, 0.5)}),
    ("quickstart", {"model.control": "matched"}),
    ("quickstart", {"model.hidden_padding": "SAME"}),
    ("quickstart", {"model.backbone_grid": 2}),
    ("quickstart", {"model.network_options.width": 2}),
    ("deepcaps", {"model.symmetry": "p4"}),
    ("starcaps_mnist", {"model.se_units": 4}),
    ("starcaps_mnist", {"model.decoder_widths": (8,)}),
]


@pytest.mark.parametrize(("name", "changes"), UNUSED)
def test_a_key_with_no_effect_is_refused_at_every_door(name, changes, data_path, tmp_path, cli):
    problem, config = f"{[*changes][-1]} has no effect", load_config(name)
    file = tmp_path / "mine.py"
    file.write_text(
        "from widecaps_jax.config import *\n"
        f"def get_config(): return updated(load_config({name!r}), {changes})"
    )
    for key, value in changes.items():
        section, _, last = key.rpartition(".")
        config[section][last] = value
    config.data.path = str(data_path)
    for door in (
        lambda: widecaps_jax.train_and_evaluate(copy.deepcopy(config), tmp_path / "run"),
        lambda: prepare(pickle.loads(pickle.dumps(config))),
        lambda: CapsuleClassifier(name, None, settings=changes).fit(*helpers.stripes(20, 0)),
        lambda: Grid(name, {"seed": [0, 1]}, fixed=changes).cells({}),
        lambda: Grid(str(file), {"seed": [0, 1]}).cells({}),
    ):
        with pytest.raises(UserError, match=problem):
            door()
    flags = [f"--config.{key}={value}" for key, value in changes.items()]
    for given in ([f"--config={name}", *flags], [f"--config={file}"]):
        status, _, err = cli(*given, f"--config.data.path={data_path}", f"--workdir={tmp_path}/run")
        assert status == 2 and problem in err


def test_keys_that_a_later_change_leaves_unused_are_no_error():
    for name in ("multimnist", "starcaps_mnist", str(helpers.MICRO)):
        assert not build.unused_keys(updated(load_config(name), {"model.routing": "none"}))
    sweep = Grid("quickstart", {"model.routing": ["fm", "none"]}, fixed={"model.vote_norm": False})
    assert not any(build.unused_keys(cell.config) for cell in sweep.cells({}))


def test_flat_couplings_are_refused_where_there_are_none(data_path):
    with pytest.raises(UserError, match=r"routing\.coupled"):
        prepare(helpers.micro(data_path, {"model.couplings": "flat"}))


@pytest.mark.parametrize("block", ["bottleneck", "basic", "preactivation"])
@pytest.mark.parametrize("train", [False, True])
def test_an_activation_takes_the_place_of_every_relu_of_the_backbone(block, train):
    x, sizes = helpers.normal(2, 4, 4, 1), {"depths": (1,), "widths": (8,), "strides": (1,)}
    fused = models.Backbone((8,), (1,), block=block, **sizes)
    weights = helpers.shaken(jax.eval_shape(fused.init, jax.random.key(0), x))

    def run(activation):
        network = fused.clone(activation=activation)
        return jax.jit(lambda: network.apply(weights, x, train, mutable=True)[0])()

    helpers.assert_close(run(lambda x: nn.relu(x)), run("relu"))
    assert run("gelu").min() < 0 <= run("relu").min()


def test_self_routing_has_class_votes_only_if_they_can_learn(data_path):
    for widths in ((), (8,)):
        config = helpers.micro(data_path, {"model.routing": "self", "model.decoder_widths": widths})
        assert ("votes" in prepare(config).variable_shapes["params"]["classes"]) == bool(widths)


class Fined(nn.Module):
    @nn.compact
    def __call__(self, x):
        self.sow("losses", "fine", 100.0)
        return nn.Dense(3)(x.mean((1, 2)))


def test_the_validation_loss_is_the_loss_that_is_trained(data_path, tmp_path):
    changes = {"data.validation_fraction": 0.3, "train.epochs": 1}
    result = widecaps_jax.train_and_evaluate(
        helpers.micro(data_path, changes), tmp_path / "a", network=Fined()
    )
    assert 100 < result["validation_loss"] < 102
    changes |= {"model.decoder_widths": (8,), "loss.reconstruction_weight": 5.0, "model.crop": 6}
    result = widecaps_jax.train_and_evaluate(helpers.micro(data_path, changes), tmp_path / "b")
    last = metrics_log.read_lines(tmp_path / "b")[-1]["loss"]
    assert last > 5 and result["validation_loss"] == pytest.approx(last, rel=0.3)


def test_another_built_in_router_draws_a_warning(trained, cli):
    for router in ("fm", "fm_original"):
        status, _, err = cli("eval", f"--model={trained}", f"--routing={router}")
        assert status == 0 and ("another router" in err) == (router != "fm")


def test_the_baselines_have_their_authors_details():
    deepcaps = load_config("deepcaps")
    rate = build_recipe(deepcaps, steps_per_epoch=1).schedule
    np.testing.assert_allclose([rate(0), rate(99), rate(100)], [1e-3, 1e-3 / 512, 1e-3], rtol=1e-5)
    norb = load_config("efficient_capsnet:smallnorb")
    output = variables.shapes(build.build_network(norb, 5), (norb.data.image_size,) * 2 + (2,))[0]
    assert (norb.data.image_size, output.reconstruction.shape) == (64, (1, 48, 48, 2))
    assert all(load_config(name).data.norb_stereo for name in ("smallnorb", "vb_capsnet"))
