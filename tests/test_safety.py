"""No command loses one of its inputs, and neither data nor a shared cache runs code."""

import json
import os
import shutil
import warnings

import pytest
from PIL import Image

import widecaps_jax
from tests import helpers
from tests.data import writers as w
from widecaps_jax import UserError, process
from widecaps_jax._fast import native
from widecaps_jax.data import load_dataset


@pytest.fixture
def scans(tmp_path):
    (folder := tmp_path / "scans").mkdir()
    lines = ["file,label"]
    for i, (image, label) in enumerate(zip(*helpers.stripes(12, 7), strict=True)):
        Image.fromarray(image[..., 0]).save(folder / f"{i}.png")
        lines.append(f"{i}.png,{helpers.CLASS_NAMES[label]}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def test_no_command_writes_over_an_input_under_any_spelling(cli, scans, run_copy, tmp_path):
    (tmp_path / "link").symlink_to(scans)
    os.link(scans / "labels.csv", tmp_path / "hard.csv")
    model, data = f"--model={run_copy}", f"--data={scans}"
    shared = tmp_path / "a.safetensors"
    assert cli("export", model, f"--out={shared}")[0] == 0
    before = helpers.snapshot(tmp_path)
    for *command, out in (
        ("eval", model, data, "scans/labels.csv"),
        ("eval", model, data, "link/nowhere/../labels.csv"),
        ("eval", model, data, "hard.csv"),
        ("eval", model, data, "copy/predictions.csv"),
        ("inspect", data, "link/3.png"),
        ("export", f"--model={shared}", "link/../a.safetensors"),
    ):
        status, _, err = cli(*command, f"--out={tmp_path / out}")
        assert status == 2 and "which this command reads" in err, out
    assert helpers.snapshot(tmp_path) == before
    for _ in range(2):  # An earlier output is no input.
        assert cli("eval", model, data, f"--out={run_copy / 'answers.csv'}")[0] == 0


def test_a_run_does_not_write_over_data_that_has_the_name_of_one_of_its_files(
    cli, data_path, tmp_path
):
    own = shutil.copy(data_path, tmp_path / "data.npz")
    status, _, err = cli(*helpers.train_flags(own, tmp_path))
    assert status == 2 and "data.npz" in err and own.read_bytes() == data_path.read_bytes()


def test_a_file_that_was_added_to_trusted_code_does_not_run(tmp_path):
    run = shutil.copytree(helpers.ROOT / "tests/fixtures/format2/own", tmp_path / "run")
    w.put(run / "code/model.routing/router/__init__.py", b"raise SystemExit('It ran.')")
    assert widecaps_jax.load(run, trust_code=True).config.model.routing.endswith("router.py:route")


def test_tfds_features_import_nothing(tmp_path, monkeypatch):
    w.tfds(tmp_path, w.GREY, "array_record")
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    [features] = tmp_path.rglob("features.json")
    features.write_text(json.dumps({"type": "planted.Feature", "content": {}}))
    for path in (features.parent, "tfds:stripes"):
        with pytest.raises(UserError, match=r"planted\.Feature"):
            load_dataset(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("opened", ["", "NAME", "NAME/entry"])
def test_compiled_code_never_comes_from_where_others_can_write(opened, tmp_path, monkeypatch):
    shared, own = tmp_path / "shared", tmp_path / "own"
    for name in ("kernels", "compiled"):
        w.put(shared / name / "entry", b"")
        (shared / opened.replace("NAME", name)).chmod(0o777)
    monkeypatch.setenv("WIDECAPS_CACHE", str(shared))
    monkeypatch.setenv("XDG_CACHE_HOME", str(own))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(shared / "compiled"))
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    process.keep_compiled_code()
    assert os.environ["JAX_COMPILATION_CACHE_DIR"].startswith(str(own))
    (unit := tmp_path / "unit.cc").write_text("int answer() { return 42; }")
    assert native._build(unit).is_relative_to(own)
