"""Choosing the best weights, weighing classes, and several labels an image."""

import csv
import io
import json

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import widecaps_jax
from tests import helpers
from widecaps_jax import UserError, train_and_evaluate
from widecaps_jax.analysis import explanation
from widecaps_jax.experiment.resolve import prepare
from widecaps_jax.routing import Routed
from widecaps_jax.runs import metrics_log


def test_the_best_weights_are_the_runs_model_and_survive_a_resume(tmp_path):
    """Validation's labels contradict training's, so its loss is lowest early."""
    (x, y), (held, labels) = helpers.stripes(96, 0), helpers.stripes(24, 1)
    wrong, path = (labels + 1) % 3, tmp_path / "data.npz"
    np.savez(path, x_train=x, y_train=y, x_val=held, y_val=wrong, x_test=held, y_test=wrong)
    changes, workdir = {"train.select_by": "loss", "data.score_seen": True}, tmp_path / "run"
    train_and_evaluate(helpers.micro(path, changes | {"train.stop_after_steps": 14}), workdir)
    result = train_and_evaluate(helpers.micro(path, changes), workdir)
    losses = {
        x["step"]: x["validation_loss"]
        for x in metrics_log.read_lines(workdir)
        if "validation_loss" in x
    }
    assert len(losses) == 4 and result["selected_step"] == min(losses, key=losses.get) < 14
    assert result["validation_loss"] == min(losses.values())
    found = widecaps_jax.load(workdir).predict(held)
    assert metrics.log_loss(wrong, found) == pytest.approx(result["validation_loss"], abs=1e-4)
    assert metrics.brier_score_loss(wrong, found) == pytest.approx(
        result["test_brier_score"], abs=1e-4
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.select_by": "auc"}, "needs validation images"),
        ({"train.positive_class": "cat"}, "train.positive_class"),
        ({"loss.class_weights": (1, 2)}, "3 numbers"),
    ],
)
def test_what_cannot_be_scored_is_refused_at_once(data_path, changes, message):
    with pytest.raises(UserError, match=message):
        prepare(helpers.micro(data_path, changes))


def test_balanced_weights_give_each_class_the_same_share_of_the_loss(tmp_path):
    x, y = helpers.stripes(96, 0)[0], np.repeat([0, 1, 2], [72, 18, 6])
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y, x_test=255 - x, y_test=y)
    recipe = prepare(
        helpers.micro(tmp_path / "data.npz", {"loss.class_weights": "balanced"})
    ).recipe
    undecided = Routed(pose=None, activation=None, logit=jnp.zeros((96, 3)), coupling=None)
    each = recipe.loss(undecided, jnp.eye(3)[y], jnp.array(0))
    np.testing.assert_allclose(np.bincount(y, each), 32 * np.log(3), rtol=1e-5)


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    """Each finding lights a corner of its own, so an image has none, one or both."""
    folder, rng, lines = tmp_path_factory.mktemp("findings"), np.random.default_rng(0), []
    for i in range(160):
        pixels, has = rng.integers(0, 60, (8, 8), np.uint8), (i % 2, i // 2 % 2)
        pixels[:4, :4] += np.uint8(180 * has[0])
        pixels[4::2, 4:] += np.uint8(180 * has[1])
        Image.fromarray(pixels).save(folder / f"{i}.png")
        names = [name for name, present in zip(("edema", "mass"), has, strict=True) if present]
        lines.append(f"{i}.png,{'|'.join(rng.permutation(names))}")
    (folder / "labels.csv").write_text("\n".join(["file,label", *lines]))
    return folder


@pytest.mark.parametrize("routing", ["fm", "dynamic"])
@pytest.mark.reports
def test_several_labels_are_learned_predicted_explained_and_exported(
    cli, findings, tmp_path, routing
):
    changes = {"model.routing": routing, **helpers.LONGER, "loss.class_weights": "balanced"}
    result = train_and_evaluate(helpers.micro(findings, changes), tmp_path)
    assert result["test_accuracy"] > 0.9 and result["test_auc"] > 0.98
    assert "every class right" in (tmp_path / "report.html").read_text(encoding="utf-8")
    scored = json.loads(cli("eval", f"--model={tmp_path}", "--json")[1])
    assert scored["accuracy"] == result["test_accuracy"]
    out = cli("predict", f"--model={tmp_path}", findings / "0.png", findings / "3.png")[1]
    column = "probability" if routing == "fm" else "score"  # There are no validation images.
    present = [float(row[column]) > 0.5 for row in csv.DictReader(io.StringIO(out))]
    assert present == [False, False, True, True]
    if routing == "fm":
        model, both = widecaps_jax.load(tmp_path), np.asarray(Image.open(findings / "3.png"))
        both = both[None, ..., None]
        shares = explanation.contributions(model, model.capsules(both)).sum((1, 2))
        shift = model.variables["params"]["presence"]["bias"]
        np.testing.assert_allclose(shares + shift, model.logits(both), atol=1e-4)
        for name in ("model.onnx", "model.safetensors"):  # Each checks itself against `predict`.
            assert cli("export", f"--model={tmp_path}", f"--out={tmp_path / name}")[0] == 0
        again = widecaps_jax.load(tmp_path / "model.safetensors").predict(both)
        np.testing.assert_allclose(again, model.predict(both), atol=1e-6)


def test_a_loss_for_one_label_is_refused_for_several(findings):
    with pytest.raises(UserError, match="binary_cross_entropy"):
        prepare(helpers.micro(findings, {"loss.name": "cross_entropy"}))
