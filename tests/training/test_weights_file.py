import json

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import widecaps_jax
from tests import helpers
from tests.helpers import ROOT, assert_close
from widecaps_jax.data import load_dataset, named
from widecaps_jax.runs import weights_file

IMAGES, _ = helpers.stripes(9, 3)


@pytest.fixture
def exported(trained, tmp_path, cli):
    path = tmp_path / "model.safetensors"
    assert cli("export", f"--workdir={trained}", f"--out={path}")[0] == 0
    return path


def test_the_file_is_the_whole_model_and_names_no_path(exported, trained, data_path):
    from_file, from_run = widecaps_jax.load(exported), widecaps_jax.load(trained)
    assert from_file.class_names == helpers.CLASS_NAMES
    assert_close(from_file.predict(IMAGES), from_run.predict(IMAGES), 0)
    assert str(data_path.parent).encode() not in exported.read_bytes()


def test_half_precision_is_smaller_and_close(exported, tmp_path, cli):
    half = tmp_path / "half.safetensors"
    assert cli("export", f"--model={exported}", f"--out={half}", "--half")[0] == 0
    assert half.stat().st_size < 0.7 * exported.stat().st_size
    assert_close(*(widecaps_jax.load(path).predict(IMAGES) for path in (half, exported)), 0.01)


def test_the_commands_take_the_file(exported, trained, data_path, tmp_path, cli):
    Image.fromarray(IMAGES[0, ..., 0]).save(image := tmp_path / "image.png")
    for command in (("eval", f"--data={data_path}"), ("predict", image)):
        expected = cli(*command, f"--workdir={trained}")[:2]
        assert cli(*command, f"--model={exported}")[:2] == expected and expected[0] == 0
    for command in (("explain", image, "why.png"), ("export", "model.stablehlo")):
        out = tmp_path / command[-1]
        assert cli(*command[:-1], f"--model={exported}", f"--out={out}")[0] == 0
        assert out.stat().st_size
    status, _, err = cli("eval", f"--model={exported}")
    assert status == 2 and "--data=PATH" in err


def test_fine_tuning_starts_from_the_file(exported, trained, data_path, tmp_path):
    changes = {"train.init_from": str(exported), "train.freeze_backbone": True, "train.epochs": 1}
    widecaps_jax.train_and_evaluate(helpers.micro(data_path, changes), tmp_path / "tuned")
    tuned, first = (widecaps_jax.load(path).variables for path in (tmp_path / "tuned", trained))
    assert_close(tuned["params"]["backbone"], first["params"]["backbone"], 0)


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda data: data[:-40], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b"<script>", b"<scrip7>"), "checksum"),
        (lambda data: b"\x89PNG" + data, "not a weights file"),
        (lambda data: safetensors.numpy.save({"w": np.ones(3)}), "some other program's"),
        (lambda data: data.replace(b'format_version\\": 3', b'format_version\\": 9'), "Upgrade"),
    ],
)
def test_a_damaged_or_foreign_file_exits_2(spoil, message, exported, data_path, cli):
    exported.write_bytes(spoil(exported.read_bytes()))
    status, _, err = cli("eval", f"--model={exported}", f"--data={data_path}")
    assert status == 2 and message in err and exported.name in err


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--model=nowhere.safetensors"], "does not exist"),
        (["--model=pretrained:cifar"], "Unknown pretrained model"),
        (["--model=a", "--workdir=b"], "Give one"),
    ],
)
def test_a_wrong_name_exits_2(flags, message, cli):
    status, _, err = cli("eval", *flags)
    assert status == 2 and message in err


def test_a_models_own_code_runs_only_once_it_was_run_or_trusted(
    data_path, tmp_path, cli, monkeypatch
):
    router, path, ran = tmp_path / "mine.py", tmp_path / "m.safetensors", tmp_path / "ran"
    source = (ROOT / "experiments/my_router.py").read_text()
    router.write_text(f"{source}\nopen({str(ran)!r}, 'w').close()\n")
    changes = {"model.routing": f"{router}:route", "train.epochs": 1}
    result = widecaps_jax.train_and_evaluate(helpers.micro(data_path, changes), tmp_path / "run")
    assert cli("export", f"--model={tmp_path / 'run'}", f"--out={path}")[0] == 0
    router.unlink()
    for user, source in enumerate((path, tmp_path / "run")):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / f"user{user}"))
        ran.unlink(missing_ok=True)
        command = ("eval", f"--workdir={source}", f"--data={data_path}", "--json")
        for refused in (command, ("report", command[1]))[: user + 1]:
            status, _, err = cli(*refused)
            assert status == 2 and "--trust_code" in err and "mine.py" in err and not ran.exists()
        assert json.loads(cli(*command, "--trust_code")[1])["accuracy"] == result["test_accuracy"]
        widecaps_jax.load(source)


def test_the_shipped_models_are_small_whole_and_in_the_docs():
    shipped, page = weights_file.shipped(), (ROOT / "docs/pretrained.md").read_text("utf-8")
    papers = {
        "cifar10",
        "cifar10_paper",
        "fashion_mnist",
        "starcaps_cifar10",
        "starcaps_cifar100",
        "starcaps_mnist",
        "efficient_capsnet",
    }
    assert papers < set(shipped)
    assert sum(path.stat().st_size for path in shipped.values()) < 2e7
    assert shipped["hippocampus"].stat().st_size < 3e6
    for name in shipped:
        classes = widecaps_jax.load(f"pretrained:{name}").class_names
        assert len(classes) == {"hippocampus": 3, "starcaps_cifar100": 100}.get(name, 10)
        assert f"| `{name}` |" in page


def test_a_shipped_model_knows_its_classes():
    test = load_dataset(named.fetch(named.SAMPLE)).test.limited(128, seed=0)
    predicted = widecaps_jax.load("pretrained:fashion_mnist_cpu").predict(test.images).argmax(-1)
    assert np.mean(predicted == test.labels) > 0.88
