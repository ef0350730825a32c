"""The runs of a study share their compiled step, and still train as they would alone."""

import dataclasses

import pytest

import widecaps_jax
from tests.helpers import BARE, assert_close, micro, stripes, weights
from widecaps_jax import compiled
from widecaps_jax.experiment import resolve as experiment
from widecaps_jax.model import Model
from widecaps_jax.studies import crossval
from widecaps_jax.training import steps

pytestmark = pytest.mark.unshared
OTHER_NUMBERS = {
    "seed": 5,
    "data.train_limit": 48,
    "train.epochs": 1,
    "optimizer.learning_rate": 0.2,
    "optimizer.warmup_fraction": 0.4,
    "optimizer.momentum": 0.5,
    "optimizer.weight_decay": 0.1,
    "loss.label_smoothing": 0.3,
}


def test_a_run_after_another_traces_nothing_and_ends_as_it_would_alone(
    trained, data_path, tmp_path, monkeypatch
):
    with compiled.sharing():
        widecaps_jax.train_and_evaluate(micro(data_path, OTHER_NUMBERS), tmp_path / "first")
        monkeypatch.setattr(steps._Step, "__init__", None)
        widecaps_jax.train_and_evaluate(micro(data_path), tmp_path / "second")
    assert_close(weights(tmp_path / "second"), weights(trained), 0)


def test_models_share_a_program_and_keep_their_own_statistics(trained):
    images, alone = stripes(4, 0)[0], widecaps_jax.load(trained)
    other_mean = dataclasses.replace(alone.info, mean=[0.9])
    with compiled.sharing():
        first, second = widecaps_jax.load(trained), widecaps_jax.load(trained)
        assert first._programs is second._programs
        assert_close(second.logits(images), alone.logits(images), 0)
        shifted = Model(alone.config, other_mean, alone.variables)
        assert abs(shifted.logits(images) - alone.logits(images)).max() > 1e-3


def test_the_folds_of_a_cross_validation_have_one_step(data_path, tmp_path, monkeypatch):
    made, make = [], steps._Programs
    monkeypatch.setattr(steps, "_Programs", lambda *given: made.append(given) or make(*given))
    crossval.train(micro(data_path, BARE | {"data.folds": 2, "train.epochs": 1}), tmp_path)
    assert len(made) == 1 and len(crossval.Folds(tmp_path).results) == 2


def test_a_second_fit_traces_nothing_and_ends_as_it_would_alone(data_path, monkeypatch):
    def fitted(seed):
        x, y = stripes(48, seed)
        estimator = widecaps_jax.CapsuleClassifier(micro(data_path, BARE), None, 1, seed)
        return estimator.fit(x, y).predict_proba(x)

    alone, _ = fitted(0), fitted(1)
    monkeypatch.setattr(steps._Step, "__init__", None)
    assert_close(fitted(0), alone, 0)
    with widecaps_jax.ops.use_kernels("xla"), pytest.raises(TypeError):
        fitted(0)


def programs_of(data_path, changes):
    return steps.Steps(experiment.prepare(micro(data_path, changes)).job).programs


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer.schedule": "constant"},
        {"optimizer.clip_norm": 1.0},
        {"loss.name": "margin"},
        {"loss.class_weights": "balanced"},
        {"augment.cutout": 2},
        {"model.routing_options.raw_pose": True},
        {"train.accumulation_steps": 2},
    ],
)
def test_any_other_change_gets_a_step_of_its_own(data_path, changes):
    with compiled.sharing():
        assert programs_of(data_path, changes) is not programs_of(data_path, {})


def test_nothing_is_shared_outside_a_study(data_path):
    assert programs_of(data_path, {}) is not programs_of(data_path, {})


def test_an_optimizer_of_ones_own_is_given_plain_numbers(data_path, tmp_path):
    (path := tmp_path / "own.py").write_text(
        "import optax\n\n"
        "def sgd(schedule, momentum):\n"
        "    return optax.sgd(schedule, momentum or None)\n"
    )
    first = {"optimizer.name": f"{path}:sgd"}
    prepared = experiment.prepare(micro(data_path, first))
    assert prepared.recipe.with_numbers(
        prepared.recipe.numbers._replace(momentum=None)
    ).numbers == (prepared.recipe.numbers)
    with compiled.sharing():
        other = programs_of(data_path, first | {"optimizer.learning_rate": 0.5})
        assert other is not programs_of(data_path, first)
