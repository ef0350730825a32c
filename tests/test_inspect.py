"""Looking at the data before training, and what a run keeps of how it was read."""

import csv
import io
import json
import shlex
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import widecaps_jax
from tests import helpers
from tests.data.downloads import Download
from widecaps_jax.analysis import sheet
from widecaps_jax.config import default_config, updated
from widecaps_jax.data import load_dataset, preview
from widecaps_jax.data.scale import Scale, as_scaled


def test_inspect_prints_the_reading_and_draws_it(tmp_path, cli):
    d = Download(tmp_path / "data")
    d.images("train/{label}/{i}.png", ["$x_1$", "a\x1b[31m"], each=3)
    d.images("test/{label}/{i}.png", ["$x_1$"], each=2)
    d.image("cover.png")
    status, out, _ = cli("inspect", f"--data={d.root}", f"--out={tmp_path}/sheet.png")
    assert status == 0 and "\x1b" not in out and Image.open(tmp_path / "sheet.png").width > 500
    assert "values from 0 to 255" in out and "without a label (1): cover.png" in out
    assert out.splitlines()[-2].split() == ["$x_1$", "3", "2"]
    flags = ("--config.data.window=0,510", "--config.data.canvas_size=12", "--json")
    found = json.loads(cli("inspect", f"--data={d.root}", *flags)[1])
    assert found["classes"][0] == "$x_1$" and found["counts"] == {"train": 6, "test": 2}
    assert (found["window"], found["image_shape"]) == ([0, 510], [12, 12, 1])
    for arguments in ([], [f"--data={d.root}", f"--out={d.root}/train/$x_1$/0.png"]):
        assert cli("inspect", *arguments)[0] == 2


def test_a_refusals_flags_work_as_they_are_printed(tmp_path, cli):
    Download(tmp_path).images("{label}.{i}.png", ["cat", "dog"])
    status, _, err = cli("inspect", f"--data={tmp_path}")
    flags = [word for word in shlex.split(err.partition(" for ")[0]) if word.startswith("--")]
    assert status == 2 and len(flags) == 1
    out = cli("inspect", f"--data={tmp_path}", "--json", *flags)[1]
    assert json.loads(out)["classes"] == ["cat", "dog"]


def test_the_sheet_shows_the_networks_own_pixels_by_their_classes(data_path):
    dataset = load_dataset(data_path)
    [axis] = sheet.draw(preview.of(dataset), dataset.class_names, Scale()).axes
    assert [label.get_text() for label in axis.get_yticklabels()] == helpers.CLASS_NAMES
    truth = {
        x.tobytes(): y
        for s in dataset.splits.values()
        for x, y in zip(s.images, s.labels, strict=True)
    }
    assert len(axis.images) == 3 * 8
    for drawn in axis.images:
        row = np.abs(axis.get_yticks() - np.mean(drawn.get_extent()[2:])).argmin()
        assert truth[drawn.get_array().tobytes()] == row and drawn.get_clim() == (0, 255)


@pytest.mark.parametrize("value", ["a,b", ("a", "b"), ["a", "b"]], ids=str)
def test_a_config_takes_several_names_in_any_form(value):
    config = default_config()
    config.data.exclude = value
    assert updated(config, {}).data.exclude in ("a,b", ("a", "b"))


def deep(images):
    """Two bands, of signed 16-bit values."""
    return np.concatenate([images, 255 - images], -1).astype("i2") * 8 - 1000


@pytest.fixture(scope="module")
def deep_run(tmp_path_factory):
    root, (images, labels) = tmp_path_factory.mktemp("deep"), helpers.stripes(120, 0)
    (root / "data").mkdir()
    for i, image in enumerate(deep(images)):
        tifffile.imwrite(
            root / f"data/{i}.tif", image, photometric="minisblack", planarconfig="contig"
        )
    rows = [(f"{i}.tif", "abc"[label], i % 2) for i, label in enumerate(labels)]
    Download(root / "data").table("about.csv", [("file", "kind", "site"), *rows])
    config = helpers.micro(root / "data", {"data.label_column": "kind"})
    widecaps_jax.train_and_evaluate(config, root / "run")
    return root


def test_a_run_stores_its_window_and_predicts_through_it(deep_run, cli, caplog):
    model, images = widecaps_jax.load(deep_run / "run"), deep(helpers.stripes(120, 0)[0])
    assert (model.info.window, model.image_shape) == ([-1000, 1040], (8, 8, 2))
    expected = model.predict(as_scaled((images[:9] + 1000) // 8))
    np.testing.assert_allclose(model.predict(images[:9]), expected, atol=1e-5)
    out = cli("predict", f"--model={deep_run}/run", deep_run / "data/2.tif")[1]
    [row] = csv.DictReader(io.StringIO(out))
    assert float(row["probability"]) == pytest.approx(expected[2].max(), abs=1e-5)
    assert "unlike" not in caplog.text
    model.predict(images // 4 + 700)
    assert "unlike the training images" in caplog.text


def test_eval_reads_other_data_as_the_run_did_or_as_it_is_told(deep_run, cli):
    flags = ("eval", f"--model={deep_run}/run", f"--data={deep_run}/data", "--json")
    assert json.loads(cli(*flags)[1])["examples"] == 24
    flags += ("--config.data.score_seen",)
    assert json.loads(cli(*flags)[1])["examples"] == 120
    told = ("--config.data.label_column=kind", "--config.data.include=?.tif")
    assert json.loads(cli(*flags, *told)[1])["examples"] == 10
    assert cli(*flags, "--config.seed=1")[0] == 2


def test_the_report_has_the_reading_and_the_sheet(deep_run):
    page = (deep_run / "run/report.html").read_text(encoding="utf-8")
    assert "from -1000 to 1040" in page and 'alt="Some of the examples"' in page


def test_a_run_inside_the_datas_folder_is_not_data(run_copy, data_path):
    shutil.copy(data_path, run_copy.parent)
    assert load_dataset(run_copy.parent).fingerprint() == load_dataset(data_path).fingerprint()
