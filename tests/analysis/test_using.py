import copy
import csv
import html.parser
import io
import json
import shutil
import sys

import jax
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import widecaps_jax
from tests import helpers
from tests.data import writers
from widecaps_jax import UserError
from widecaps_jax.analysis import explanation
from widecaps_jax.config import updated
from widecaps_jax.export import programs as export
from widecaps_jax.model import Model
from widecaps_jax.models.variables import shapes
from widecaps_jax.reports import class_tables as scores
from widecaps_jax.routing import registry

IMAGES, LABELS = helpers.stripes(37, 1)


@pytest.fixture(scope="module")
def model(trained):
    return widecaps_jax.load(trained)


@pytest.fixture
def pictures(tmp_path):
    return writers.folder(
        tmp_path / "pictures", {"test": (IMAGES, LABELS)}, ["test"], helpers.CLASS_NAMES
    )


def variant(model, changes):
    """The same kind of model with other settings, and random weights."""
    changed = Model(updated(model.config, changes), model.info)
    changed.variables = helpers.shaken(shapes(changed.network, (8, 8, 1))[1])
    return changed


def test_eval_on_the_runs_data_and_on_other_data_matched_by_name(cli, run_copy, pictures):
    expected = json.loads((run_copy / "result.json").read_text())["test_accuracy"]
    own, other = (
        json.loads(cli("eval", f"--workdir={run_copy}", "--json", *more)[1])
        for more in ([], [f"--data={pictures}"])
    )
    # The folder has another order, so the resamples and the rounding of sums differ.
    helpers.assert_close(own.pop("intervals"), other.pop("intervals"), 0.02)
    for name in [name for name, value in own.items() if isinstance(value, float)]:
        other[name] = pytest.approx(other[name], rel=1e-9)
    assert own == other and (own["accuracy"], own["examples"]) == (expected, 37)
    assert all(
        word in cli("eval", f"--workdir={run_copy}")[1]
        for word in ("95% interval", "Precision", "$x_1$")
    )
    (pictures / "test/=1+1").rename(pictures / "test/cat")
    status, _, err = cli("eval", f"--workdir={run_copy}", f"--data={pictures}")
    assert status == 2 and "lacks: 'cat'" in err


def test_predict_in_a_moved_folder_goes_on_past_an_unreadable_file(cli, run_copy, pictures, model):
    (pictures / "broken.png").write_bytes(b"no")
    status, out, err = cli("predict", f"--workdir={run_copy}", "--top_k=2", pictures, "missing.jpg")
    assert status == 2 and "broken.png" in err and "missing.jpg" in err
    rows, expected = list(csv.DictReader(io.StringIO(out))), model.predict(IMAGES)
    assert len(rows) == 2 * 37 and list(rows[0]) == ["path", "label", "probability"]
    for row in rows[::2]:
        probabilities = expected[int(row["path"].rpartition("/")[2].removesuffix(".png"))]
        assert row["label"] == ["<script>", "$x_1$", "'=1+1"][probabilities.argmax()]
        assert float(row["probability"]) == pytest.approx(probabilities.max(), abs=1e-5)


def test_any_batch_size_compiles_once(model):
    whole = model.predict(np.tile(IMAGES, (3, 1, 1, 1)))
    with jax.no_tracing():
        for count in (0, 1, 5):
            np.testing.assert_allclose(model.predict(IMAGES[:count]), whole[:count], atol=1e-6)
    assert whole.sum(1) == pytest.approx(1, abs=1e-5)


def test_other_sizes_and_colour_are_fitted(model):
    larger = IMAGES.repeat(2, 1).repeat(2, 2).repeat(3, 3)
    assert np.mean(model.predict(larger).argmax(1) == LABELS) > 0.6
    with pytest.raises(UserError, match=r"image\[None\]"):
        model.predict(IMAGES[0])


def test_fms_map_sums_to_the_logit(model):
    subject = variant(model, {})
    output = subject.capsules(IMAGES)
    maps = explanation.contributions(subject, output)
    assert maps.shape == (37, 4, 4, 3) and output.gate.max() < 1
    np.testing.assert_allclose(maps.sum((1, 2)), output.classes.logit, atol=1e-5)


def drawn_maps(model, images):
    """`[images, 2, 8, 8]`, as the picture shows them: of the predicted class and the runner-up."""
    axes = explanation.draw(model, images, [""] * len(images)).axes[: 3 * len(images)]
    maps = [np.asarray(axis.images[0].get_array()) for i, axis in enumerate(axes) if i % 3]
    maps = [np.kron(x, np.ones(np.floor_divide(8, x.shape))) for x in maps]
    return np.reshape(maps, (-1, 2, 8, 8))


@pytest.mark.parametrize("routing", [*registry.BUILT_IN, "none", None])
def test_deleting_the_cells_that_a_map_ranks_first_costs_its_class_most(routing, model):
    """Each router has a hidden layer. None is the trained FM model, which has not."""
    hidden = {"model.hidden_types": (2,), "model.hidden_kernels": (3,), "model.share_votes": True}
    subject = variant(model, {"model.routing": routing, **hidden}) if routing else copy.copy(model)
    rng, subject.warns = np.random.default_rng(0), False
    images = np.pad(rng.integers(0, 256, (8, 6, 6, 1), np.uint8), [(0, 0), (1, 1), (1, 1), (0, 0)])
    maps, classes = drawn_maps(subject, images), np.argsort(-subject.logits(images))

    def left(maps, place):
        """The mean log-probability of each image's class in that place, without 16 cells."""
        kept = maps.reshape(8, -1).argsort().argsort().reshape(images.shape) < 48
        return np.log(subject.predict(images * kept)[np.arange(8), classes[:, place]]).mean()

    for place in (0, 1):
        own = maps[:, place]
        assert left(own, place) < left(np.roll(own, 1, 0), place)
        assert left(own, place) < left(rng.random(own.shape), place)
    assert left(maps[:, 0], 0) < left(maps[:, 1], 0)


def test_a_blank_image_has_a_blank_map(model):
    subject = variant(model, {"model.routing": "none"})
    assert np.abs(drawn_maps(subject, np.zeros((1, 8, 8, 1), np.uint8))).max() < 1e-5


def test_explain_draws_a_row_for_each_image(cli, trained, pictures, tmp_path):
    paths = sorted(pictures.rglob("*.png"))[:2]
    assert cli("explain", f"--workdir={trained}", f"--out={tmp_path / 'why.png'}", *paths)[0] == 0
    assert Image.open(tmp_path / "why.png").size == (1430, 559)
    assert cli("explain", f"--workdir={trained}", f"--out={paths[0]}", *paths)[0] == 2


def test_the_report_is_self_contained_and_keeps_names_as_text(cli, run_copy):
    (run_copy / "report.html").unlink()
    assert cli("report", f"--workdir={run_copy}")[0] == 0
    tags, words, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), words.append
    parser.feed((run_copy / "report.html").read_text(encoding="utf-8"))
    assert not {name for name, _ in tags} & {"script", "link", "a"}
    assert [dict(attributes)["src"][:5] for name, attributes in tags if name == "img"][:7] == [
        "data:"
    ] * 7
    assert {
        "0: <script>",
        "1: $x_1$",
        "Learning curves",
        "Explanations",
        "Do the capsules route?",
    } <= set(words)


def test_the_report_of_many_classes_and_of_an_unfinished_run(cli, run_copy, monkeypatch):
    def page():
        assert cli("report", f"--workdir={run_copy}")[0] == 0
        return (run_copy / "report.html").read_text(encoding="utf-8")

    monkeypatch.setattr(scores, "LARGEST_MATRIX", 2)
    many = page()
    assert "<th>True class</th>" in many and "Recall" not in many
    (run_copy / "result.json").unlink()
    unfinished = page()
    assert "has not finished" in unfinished and "Confusion" not in unfinished


@pytest.mark.parametrize(
    "command", ["eval", "report", "predict x.png", "export --out=x.onnx", "equivariance"]
)
def test_no_command_falls_back_to_random_weights(command, cli, run_copy):
    status, _, err = cli(*command.split(), f"--workdir={run_copy}x")
    assert status == 2 and "does not exist. Runs beside it: copy" in err
    shutil.rmtree(run_copy / "checkpoints")
    status, _, err = cli(*command.split(), f"--workdir={run_copy}")
    assert status == 2 and "no checkpoint" in err


def test_exported_files_hold_the_model_and_its_names(cli, trained, model, tmp_path):
    for name in ("model.onnx", "model.stablehlo"):
        assert cli("export", f"--workdir={trained}", f"--out={tmp_path / name}")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    exported = jax.export.deserialize(bytearray((tmp_path / "model.stablehlo").read_bytes()))
    for found in (session.run(None, {"images": IMAGES})[0], exported.call(IMAGES)):
        np.testing.assert_allclose(found, model.predict(IMAGES), atol=1e-4)
    assert (
        json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
        == helpers.CLASS_NAMES
    )
    assert json.loads(exported.fun_name)["class_names"] == helpers.CLASS_NAMES


@pytest.mark.parametrize("routing", [*sorted(set(registry.BUILT_IN) - {"fm", "uniform"}), "none"])
def test_every_router_exports_to_onnx(routing, model):
    hidden = {"model.hidden_types": (2,), "model.hidden_kernels": (3,), "model.share_votes": True}
    subject = variant(model, {"model.routing": routing, **hidden, **helpers.NO_STAGES})
    assert export.export(subject, as_onnx=True).difference < 1e-4


def test_an_export_that_differs_is_not_written(cli, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(Model, "logits", lambda _, images: np.zeros((len(images), 3)))
    status, _, err = cli("export", f"--workdir={trained}", f"--out={tmp_path / 'm.onnx'}")
    assert status == 2 and "differs" in err and not list(tmp_path.iterdir())
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "[onnx]" in cli("export", f"--workdir={trained}", f"--out={tmp_path / 'm.onnx'}")[2]
