"""The command line on a GPU or TPU, against this process's CPU. Skipped where there is none."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import widecaps_jax
from tests import helpers
from tests.helpers import assert_close, finish, logged_steps, train_flags, weights
from widecaps_jax.routing import registry

_VISIBLE = {"JAX_PLATFORMS": "", "XLA_FLAGS": "", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_EXACT = {"JAX_DEFAULT_MATMUL_PRECISION": "highest"}


@pytest.fixture(scope="session", autouse=True)
def _needs_accelerator():
    probe = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    if "WIDECAPS_TEST_ON_CPU" in os.environ:  # To rehearse.
        return
    if subprocess.check_output(probe, env=os.environ | _VISIBLE, text=True).strip() == "cpu":
        pytest.skip("No accelerator.")


def accelerated(*arguments, status=0, **environment):
    return finish(helpers.start(arguments, **(_VISIBLE | environment)), status)


@pytest.mark.parametrize("routing", [*registry.BUILT_IN, "none"])
def test_float32_steps_match_the_cpus(routing, data_path, tmp_path, cli):
    changes = {"model.routing": routing, "train.dtype": "float32", "train.stop_after_steps": 2}
    if routing == "star":  # Its gates' noise depends on the number of devices.
        changes["model.routing_options.router"] = False
    _, err = accelerated(*train_flags(data_path, tmp_path / "there", changes), **_EXACT)
    assert cli(*train_flags(data_path, tmp_path / "here", changes))[0] == 0
    assert "× cpu" not in err
    assert_close(weights(tmp_path / "there"), weights(tmp_path / "here"), 0.02)


def _examples(path, shape, target):
    x = np.random.default_rng(0).integers(0, 256, (24, *shape), np.uint8)
    y = {"class": np.arange(24) % 3, "number": np.linspace(0, 1, 24), "mask": x[..., 0] // 160}
    np.savez(path, x_train=x, y_train=y[target])
    return path


@pytest.mark.parametrize(
    "config, shape, target, changes",
    [
        ("starcaps_cifar10:no_router", (32, 32, 3), "class", {}),
        ("custom", (64, 2), "number", {"data.target": "number", "data.axes": "NLC"}),
        ("segment", (16, 16, 1), "mask", {"model.network_options.widths": "(4,8,16)"}),
        ("segment", (8, 8, 8, 1), "mask", {"model.network_options.widths": "(4,8,16)"}),
        ("pretrain", (16, 16, 3), "class", {"model.depths": "1,1"}),
    ],
)
def test_other_networks_and_targets_match_the_cpus(config, shape, target, changes, tmp_path, cli):
    changes = changes | {
        "data.path": _examples(tmp_path / "data.npz", shape, target),
        "optimizer.name": "sgd",  # Adam and Muon would magnify the rounding of small gradients.
        "optimizer.learning_rate": 0.01,
        "train.batch_size": 8,
        "train.dtype": "float32",
        "train.evaluate_test": False,
        "train.stop_after_steps": 2,
    }
    flags = [f"--config={config}", *(f"--config.{k}={v}" for k, v in changes.items())]
    accelerated(*flags, f"--workdir={tmp_path / 'there'}", **_EXACT)
    assert cli(*flags, f"--workdir={tmp_path / 'here'}")[0] == 0
    assert_close(weights(tmp_path / "there"), weights(tmp_path / "here"), 0.02)


def test_concurrent_graphs_change_no_result(data_path, tmp_path):
    for graphs in (False, True):
        changes = {"train.concurrent_graphs": graphs, "train.dtype": "float32"}
        flags = train_flags(data_path, tmp_path / str(graphs), changes)
        accelerated(*flags, XLA_FLAGS="--xla_gpu_deterministic_ops=true", **_EXACT)
    assert_close(weights(tmp_path / "True"), weights(tmp_path / "False"), 0.02)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"optimizer.name": "muon", "train.remat": True, "train.accumulation_steps": 2},
        {"model.decoder_widths": 8, "augment.mixup": 0.2, "optimizer.average_decay": 0.5},
    ],
)
def test_bfloat16_learns_and_the_run_opens_on_a_cpu(changes, data_path, tmp_path):
    result = json.loads(accelerated(*train_flags(data_path, tmp_path, changes))[0])
    images, labels = helpers.stripes(37, 1)
    assert result["test_accuracy"] > 0.9
    assert np.mean(widecaps_jax.load(tmp_path).predict(images).argmax(-1) == labels) > 0.9


def test_a_run_moves_from_the_cpu_and_back(data_path, tmp_path, cli):
    assert cli(*train_flags(data_path, tmp_path, {"train.stop_after_steps": 8}))[0] == 0
    accelerated(*train_flags(data_path, tmp_path, {"train.stop_after_steps": 16}))
    assert json.loads(cli(*train_flags(data_path, tmp_path))[1])["test_accuracy"] > 0.9
    assert logged_steps(tmp_path) == list(range(2, helpers.STEPS + 1, 2))


def test_deterministic_ops_resume_bit_for_bit(data_path, tmp_path):
    for name, changes in (("whole", {}), ("cut", {"train.stop_after_steps": 9}), ("cut", {})):
        flags = train_flags(data_path, tmp_path / name, changes)
        accelerated(*flags, XLA_FLAGS="--xla_gpu_deterministic_ops=true")
    assert_close(weights(tmp_path / "cut"), weights(tmp_path / "whole"), 0)


def test_predict_and_explain(trained, tmp_path):
    images, _ = helpers.stripes(1, 2)
    Image.fromarray(images[0, ..., 0]).save(image := tmp_path / "image.png")
    out, _ = accelerated("predict", f"--workdir={trained}", image)
    expected = widecaps_jax.load(trained).predict(images).max()
    assert float(out.rpartition(",")[2]) == pytest.approx(expected, abs=0.01)
    accelerated("explain", f"--workdir={trained}", f"--out={tmp_path / 'why.png'}", image)
    assert (tmp_path / "why.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["model.onnx", "model.stablehlo"])
def test_export(name, trained, tmp_path):
    out, _ = accelerated("export", f"--workdir={trained}", f"--out={tmp_path / name}")
    assert "of the live model" in out and (tmp_path / name).stat().st_size


def test_equivariance_matches_the_cpus(run_copy, cli):
    command, stored = ("equivariance", f"--workdir={run_copy}"), run_copy / "equivariance.json"
    accelerated(*command, **_EXACT)
    there = json.loads(stored.read_text())
    assert cli(*command)[0] == 0
    assert_close(there, json.loads(stored.read_text()), 0.06)


@pytest.mark.parametrize("routing", registry.BUILT_IN)
def test_routers_conform(routing):
    assert " 0 failed" in accelerated("check-routing", routing)[0]


def test_summary(data_path):
    out, _ = accelerated("summary", f"--config={helpers.MICRO}", f"--config.data.path={data_path}")
    assert "FLOP" in out


def test_running_out_of_memory_names_the_switches(data_path, tmp_path):
    large = {"data.image_size": 256, "model.share_votes": True, "train.batch_size": 96}
    flags = train_flags(data_path, tmp_path, large)
    _, err = accelerated(*flags, status=2, XLA_PYTHON_CLIENT_MEM_FRACTION="0.005")
    assert "train.remat" in err and "Traceback" not in err
