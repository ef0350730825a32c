"""Many steps in one call, as a GPU trains, on this process's four CPU devices."""

from unittest import mock

import jax
import pytest

import widecaps_jax
from tests import helpers
from tests.helpers import assert_close, logged_steps, micro, weights
from widecaps_jax import devices, ops
from widecaps_jax.experiment import resolve
from widecaps_jax.models.variables import initial_variables
from widecaps_jax.runs import metrics_log
from widecaps_jax.training import calls, loop, packing, steps

EVERYTHING = {
    "optimizer.name": "muon",
    "optimizer.average_decay": 0.5,
    "optimizer.clip_norm": 1.0,
    "augment.trivial": 1.0,
    "augment.rotation": 10.0,
    "augment.cutmix": 1.0,
    "augment.mixup": 0.5,
    "model.depths": (2,),
    "model.stochastic_depth": 0.3,
    "data.validation_fraction": 0.1,
    "train.log_every_steps": 4,
    "train.stop_after_steps": 7,
}


def train(data_path, workdir, changes):
    changes = {"train.steps_per_call": 1} | changes
    with mock.patch.object(packing, "pays", lambda: changes["train.steps_per_call"] > 1):
        widecaps_jax.train_and_evaluate(micro(data_path, changes), workdir)
    lines = metrics_log.read_lines(workdir)
    return weights(workdir), [{**line, "images_per_second": 0} for line in lines]


@pytest.mark.parametrize("resident", [True, False])
def test_weights_and_log_lines_are_those_of_single_steps(
    resident, trained, data_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(calls, "_fits_on_a_device", lambda _: resident)
    found, lines = train(data_path, tmp_path, {"train.steps_per_call": 5})
    assert_close(found, weights(trained), 2e-3)
    assert_close(
        [x["loss"] for x in lines], [x["loss"] for x in metrics_log.read_lines(trained)], 2e-3
    )


def test_the_same_holds_with_every_option_and_a_change_on_resume(data_path, tmp_path):
    expected = train(data_path, tmp_path / "single", EVERYTHING)
    train(data_path, tmp_path / "many", EVERYTHING | {"train.stop_after_steps": 4})
    found = train(data_path, tmp_path / "many", EVERYTHING | {"train.steps_per_call": 3})
    assert_close(found, expected, 2e-3)
    assert logged_steps(tmp_path / "many") == [4, 5, 7]


def test_divergence_inside_a_call_names_its_step(data_path, tmp_path):
    messages = []
    for count in (1, 8):
        changes = {"optimizer.learning_rate": 1e30, "train.log_every_steps": 8}
        with pytest.raises(widecaps_jax.DivergedError) as error:
            train(data_path, tmp_path / str(count), changes | {"train.steps_per_call": count})
        messages.append(str(error.value))
        assert not list((tmp_path / str(count)).glob("checkpoints/*"))
    assert messages[0] == messages[1] and "step 8" not in messages[0]


def test_many_batches_a_call_predict_as_one_does_with_their_weights_folded_once(trained):
    one, many = widecaps_jax.load(trained), widecaps_jax.load(trained)
    one.config.train.steps_per_call = 1
    many.config.train.steps_per_call, images = 3, helpers.stripes(70, 5)[0]
    helpers.assert_close(many.logits(images), one.logits(images))
    program = jax.make_jaxpr(many._programs.logits)(
        many.variables, 0.5, 0.2, images[:48].reshape(3, 16, 8, 8, 1), 2
    )
    before, inside = str(program).split("while[")
    assert "rsqrt" in before and inside.count("rsqrt") < before.count("rsqrt")


def test_xla_takes_our_options_for_a_gpu(monkeypatch):
    lowered, before = (
        jax.jit(lambda x: x + 12345).lower(1.0),
        jax.config.jax_persistent_cache_min_compile_time_secs,
    )
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert len(devices.compiler_options(True)) == 4 and devices.compile(lowered, True)(1.0) == 12346
    assert jax.config.jax_persistent_cache_min_compile_time_secs == before


@pytest.mark.unshared
@pytest.mark.parametrize(("kernels", "most"), [("native", 20), ("xla", 1)])
def test_a_cpu_loops_unless_xla_convolves(kernels, most, data_path):
    prepared = resolve.prepare(micro(data_path, {"train.steps_per_call": None}))
    step = steps.Steps(prepared.job)
    state = devices.replicate(step.initial_state(initial_variables(prepared.network, (8, 8, 1), 0)))
    with ops.use_kernels(kernels):
        assert calls.Calls(prepared.job, step, state).most_steps == most


@pytest.mark.parametrize(("seconds", "longest"), [(0.01, 20), (0.9, 3), (60, 1)])
def test_slow_steps_make_short_calls_so_that_a_signal_is_heard(seconds, longest, monkeypatch):
    now, lengths = [0.0], []
    monkeypatch.setattr(loop.time, "monotonic", lambda: now[0])
    options = mock.Mock(log_every_steps=1000, checkpoint_every_steps=1000, profile_steps=0)
    fake = mock.Mock(
        _options=options, step=0, _validate_every=None, _calls=mock.Mock(most_steps=20)
    )
    for taken in loop.Loop._ranges(fake, 200):
        now[0] += seconds * len(taken)
        lengths.append(len(taken))
    assert sum(lengths) == 200 and max(lengths) == longest
