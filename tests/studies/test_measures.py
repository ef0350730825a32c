"""What a study measures on a finished run, whose classes are rows, columns and plain grey."""

import numpy as np
import pytest

import widecaps_jax
from tests import helpers
from widecaps_jax.data import Split
from widecaps_jax.studies import measures


def test_turns_give_each_third_of_the_images_its_own_quarters(trained):
    """Rows become columns after one and three quarters, and grey stays grey."""
    model, (images, labels) = widecaps_jax.load(trained), helpers.stripes(36, 2)
    rows, grey = (Split(images[labels == i], labels[labels == i]) for i in (0, 2))
    assert measures.TURNS.of(model, rows)["turned_accuracy"] == pytest.approx(1 / 3)
    assert measures.TURNS.of(model, grey)["turned_accuracy"] == 1


def test_attacks_count_only_images_that_are_still_right(trained, monkeypatch):
    monkeypatch.setattr(measures, "EPSILON", 0.2)
    row = measures.taken([measures.BRIEF_ATTACKS], trained)
    found = {key.removesuffix("_accuracy"): float(value) for key, value in row.items()}
    assert found["worst"] <= found["attacked"] <= found["fgsm"] < 0.9
    assert found["worst"] <= found["transfer"]


def test_oblong_images_are_turned_within_their_frame(tmp_path):
    (x, y), (x_test, y_test) = helpers.stripes(96, 0), helpers.stripes(36, 1)
    path, rows = tmp_path / "oblong.npz", Split(x_test[::3, :6], y_test[::3])
    np.savez(path, x_train=x[:, :6], y_train=y, x_test=x_test[:, :6], y_test=y_test)
    widecaps_jax.train_and_evaluate(helpers.micro(path), tmp_path / "run")
    found = measures.TURNS.of(widecaps_jax.load(tmp_path / "run"), rows)
    assert found["turned_accuracy"] == pytest.approx(1 / 3)


def test_a_measure_of_images_is_refused_before_signals_are_trained_on(cli, tmp_path):
    images, labels = helpers.stripes(96, 0)
    np.savez(path := tmp_path / "signals.npz", x=images.reshape(96, 64, 1) / 255, y=labels)
    flags = "--config=custom", f"--config.data.path={path}", f"--workdir={tmp_path / 'sweep'}"
    status, _, error = cli("sweep", *flags, "--over=seed=0,1", "--equivariance")
    assert status == 2 and "The measure equivariance needs a model" in error
    assert not (tmp_path / "sweep").exists()
