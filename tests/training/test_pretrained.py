"""Runs on tiny backbones with random weights, in timm's and transformers' files."""

import json
import logging
import shutil

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from PIL import Image

import widecaps_jax
from tests import helpers
from widecaps_jax.config import load_config, updated


def write_backbone(folder, config, tensors):
    folder.mkdir()
    tensors = {key: x.astype(np.float32) for key, x in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_resnet(folder):
    rng, tensors = np.random.default_rng(0), {}

    def conv(name, norm, inputs, outputs, size):
        shape = (outputs, inputs, size, size)
        tensors[f"{name}.weight"] = rng.normal(0, (inputs * size * size) ** -0.5, shape)
        for leaf in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{norm}.{leaf}"] = rng.uniform(0.2, 0.4, outputs)

    conv("conv1", "bn1", 3, 16, 7)
    for stage in (1, 2, 3, 4):
        for i in (1, 2):
            conv(f"layer{stage}.0.conv{i}", f"layer{stage}.0.bn{i}", 16, 16, 3)
        if stage > 1:
            conv(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", 16, 16, 1)
    config = {"architecture": "resnet10", "pretrained_cfg": {"input_size": [3, 40, 40]}}
    return write_backbone(folder, config, tensors)


def write_dinov2(folder):
    """It has positions for 3×3 patches and sees 4×4, so they are interpolated."""
    rng, layer = np.random.default_rng(0), "encoder.layer.0"
    tensors = {
        "embeddings.cls_token": rng.normal(0, 0.1, (1, 1, 16)),
        "embeddings.mask_token": np.zeros((1, 16)),
        "embeddings.position_embeddings": rng.normal(0, 0.1, (1, 10, 16)),
        **{f"{layer}.layer_scale{i}.lambda1": np.ones(16) for i in (1, 2)},
    }
    shapes = {
        "embeddings.patch_embeddings.projection": (16, 3, 4, 4),
        **{f"{layer}.attention.attention.{name}": (16, 16) for name in ("query", "key", "value")},
        f"{layer}.attention.output.dense": (16, 16),
        f"{layer}.mlp.fc1": (64, 16),
        f"{layer}.mlp.fc2": (16, 64),
        **dict.fromkeys((f"{layer}.norm1", f"{layer}.norm2", "layernorm"), (16,)),
    }
    for name, shape in shapes.items():
        tensors[f"{name}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        tensors[f"{name}.bias"] = rng.normal(0, 0.3, shape[0])
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = {"model_type": "dinov2", "image_size": 12, "patch_size": 4, **sizes}
    write_backbone(folder, config, tensors)
    (folder / "preprocessor_config.json").write_text('{"crop_size": {"height": 16, "width": 16}}')
    return folder


@pytest.fixture
def backbone(tmp_path):
    return write_resnet(tmp_path / "resnet")


def transfer(data_path, backbone, variant="", **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    given = {"data.path": str(data_path), "model.backbone": str(backbone), "train.epochs": 10}
    return updated(load_config(f"transfer:{variant}"), given | changes)


@pytest.mark.parametrize("write", [write_resnet, write_dinov2])
def test_a_frozen_run_computes_features_once_and_is_whole_without_the_backbone(
    write, data_path, tmp_path, cli, caplog
):
    backbone = write(tmp_path / "backbone")
    run, config = tmp_path / "run", transfer(data_path, backbone, optimizer__learning_rate=0.02)
    with caplog.at_level(logging.INFO, "widecaps_jax"):
        widecaps_jax.train_and_evaluate(updated(config, {"train.stop_after_steps": 7}), run)
        shutil.rmtree(backbone)
        result = widecaps_jax.train_and_evaluate(config, run)
    assert "Features: 0 images computed" in caplog.text
    assert result["test_accuracy"] > 0.8

    scored = json.loads(cli("eval", f"--model={run}", "--json")[1])
    assert scored["auc"] == pytest.approx(result["test_auc"], abs=1e-3)
    images = helpers.stripes(3, 1)[0]
    Image.fromarray(images[0, ..., 0]).save(image := tmp_path / "image.png")
    assert cli("explain", f"--model={run}", f"--out={tmp_path / 'why.png'}", image)[0] == 0
    for name in ("m.onnx", "m.safetensors"):
        assert cli("export", f"--model={run}", f"--out={tmp_path / name}")[0] == 0
    expected = widecaps_jax.load(run).predict(images)
    helpers.assert_close(widecaps_jax.load(tmp_path / "m.safetensors").predict(images), expected)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    helpers.assert_close(session.run(None, {session.get_inputs()[0].name: images})[0], expected)

    (run / "backbone.safetensors").unlink()
    status, _, error = cli("eval", f"--model={run}")
    assert status == 2 and "missing or damaged" in error


def test_fine_tuning_starts_from_the_weights_and_moves_them_little(data_path, backbone, tmp_path):
    config = transfer(data_path, backbone, "finetune", train__epochs=1)
    widecaps_jax.train_and_evaluate(config, tmp_path / "run")
    stem = widecaps_jax.load(tmp_path / "run").variables["params"]["backbone"]["stem"]["kernel"]
    before = safetensors.numpy.load_file(backbone / "model.safetensors")["conv1.weight"]
    assert 0 < np.abs(stem - before.transpose(2, 3, 1, 0)).max() < 2e-4


def without(name):
    return lambda folder: (folder / name).unlink()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without("model.safetensors"), "pickle"),
        (without("config.json"), "has no config.json"),
        (shutil.rmtree, "is not a folder"),
        (lambda f: (f / "model.safetensors").write_bytes(b"half"), "damaged"),
        (lambda f: (f / "config.json").write_text('{"model_type": "vit"}'), "transformers' vit"),
    ],
)
def test_bad_files_are_refused_before_a_run_is_made(
    spoil, message, data_path, backbone, tmp_path, cli
):
    spoil(backbone)
    flags = helpers.train_flags(data_path, tmp_path / "run", {"model.backbone": backbone})
    status, _, error = cli(*flags)
    assert status == 2 and message in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "message"), [("hf:timm/resnet18.a1_in1k", "with a network"), ("hf:x", "OWNER/NAME")]
)
def test_offline_or_misnamed_it_gives_the_remedy(name, message, data_path, tmp_path):
    flags = helpers.train_flags(data_path, tmp_path / "run", {"model.backbone": name})
    process = helpers.start(flags, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "hub"))
    assert message in helpers.finish(process, 2)[1]
