import json
import shutil

import chex
import jax
import numpy as np
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

import widecaps_jax
from tests import helpers
from tests.helpers import STEPS, logged_steps, snapshot, weights
from widecaps_jax import UserError, devices, train_and_evaluate
from widecaps_jax.config import build, load_config, updated
from widecaps_jax.data import tfrecord
from widecaps_jax.experiment import resolve as experiment
from widecaps_jax.experiment import run
from widecaps_jax.models.variables import initial_variables, shapes
from widecaps_jax.runs import metrics_log
from widecaps_jax.training import progress, steps
from widecaps_jax.training.calls import Calls


def test_a_run_learns_and_fills_its_folder(trained):
    result = json.loads((trained / "result.json").read_text())
    assert result["test_accuracy"] > 0.9 and (result["test_examples"], result["steps"]) == (
        37,
        STEPS,
    )
    stored = json.loads((trained / "config.json").read_text())
    assert stored["format_version"] == 4 and stored["class_names"] == helpers.CLASS_NAMES
    assert (
        stored["config"]["loss"]["name"] == "cross_entropy"
        and stored["versions"]["jax"] == jax.__version__
    )
    lines = metrics_log.read_lines(trained)
    assert logged_steps(trained) == list(range(2, STEPS + 1, 2))
    assert lines[-1]["loss"] < lines[0]["loss"] and lines[0]["images_per_second"] > 0
    [events] = trained.glob("events.out.tfevents.*")
    last = Event.FromString(list(tfrecord.read_records(events))[-1])
    assert last.step == STEPS
    assert {v.tag: v.simple_value for v in last.summary.value}["loss"] == pytest.approx(
        lines[-1]["loss"]
    )
    images, labels = helpers.stripes(37, 1)
    assert (
        np.mean(widecaps_jax.load(trained).predict(images).argmax(1) == labels)
        == result["test_accuracy"]
    )


def test_a_stopped_moved_and_resumed_run_is_bit_identical(config, trained, data_path, tmp_path):
    result = train_and_evaluate(updated(config, {"train.stop_after_steps": 7}), tmp_path / "a")
    assert (result["steps"], result["finished"]) == (7, False) and not (
        tmp_path / "a/result.json"
    ).exists()
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    elsewhere = shutil.copy(data_path, tmp_path / "same.npz")
    train_and_evaluate(
        updated(config, {"data.path": str(elsewhere), "train.log_every_steps": 5}), moved
    )
    chex.assert_trees_all_equal(weights(moved), weights(trained))
    assert logged_steps(moved) == [2, 4, 6, 7, 8, 10, 15, 16, 20, 24]


@pytest.mark.reports
def test_a_finished_run_changes_nothing_and_goes_on_with_more_epochs(config, run_copy, caplog):
    caplog.set_level("INFO", "widecaps_jax")
    before = snapshot(run_copy)
    assert train_and_evaluate(config, run_copy) == json.loads(
        (run_copy / "result.json").read_text()
    )
    assert snapshot(run_copy) == before
    assert train_and_evaluate(updated(config, {"train.epochs": 5}), run_copy)["steps"] == 30
    assert "laid out again" in caplog.text and (run_copy / f"result-step-{STEPS}.json").exists()
    assert "30 steps" in (run_copy / "report.html").read_text()


@pytest.mark.parametrize(
    "key, value", [("seed", 1), ("train.epochs", 3), ("model.routing", "em"), ("data.path", None)]
)
def test_another_config_is_refused_and_nothing_is_overwritten(
    config, run_copy, tmp_path, key, value
):
    if value is None:
        value = str(tmp_path / "other.npz")
        np.savez(value, **{**np.load(config.data.path), "x_train": helpers.stripes(96, 5)[0]})
    before = snapshot(run_copy)
    with pytest.raises(UserError, match=key):
        train_and_evaluate(updated(config, {key: value}), run_copy)
    assert snapshot(run_copy) == before


def after_steps(config, count):
    prepared = experiment.prepare(config)
    step = steps.Steps(prepared.job)
    state = devices.replicate(step.initial_state(initial_variables(prepared.network, (8, 8, 1), 0)))
    calls = Calls(prepared.job, step, state)
    for i in range(count):
        given, (state, metrics) = state, calls(state, calls.inputs(range(i, i + 1)))
        assert given.step.is_deleted()  # Donated.
    return devices.unreplicate(state), {k: v[0] for k, v in devices.unreplicate(metrics).items()}


def test_the_step_compiles_once(config, monkeypatch):
    chex.clear_trace_counter()
    monkeypatch.setattr(steps._Step, "train", chex.assert_max_traces(steps._Step.train, n=1))
    assert after_steps(config, 3)[0].step == 3


def test_nothing_is_compiled_after_the_first_step(config, tmp_path, monkeypatch):
    compiled = []
    monkeypatch.setattr(progress.Progress, "advance", lambda _, step: compiled.append(step))

    def listener(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compiled.append("compiled")

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        run.train(updated(config, {"train.stop_after_steps": 9}), tmp_path)
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert compiled[0] == "compiled" and compiled[-1] == 9
    assert "compiled" not in compiled[compiled.index(1) :]


def test_accumulation_gives_the_whole_batchs_update_where_there_is_no_batch_norm(config):
    plain = {
        "model.depths": (),
        "model.widths": (),
        "model.strides": (),
        "model.primary_norm": "none",
        "model.vote_norm": False,
    }
    whole, parts = (
        after_steps(updated(config, {**plain, "train.accumulation_steps": n}), 2) for n in (1, 2)
    )
    helpers.assert_close(parts, whole)


@pytest.mark.reports
def test_every_recipe_option_in_one_run(config, tmp_path):
    changes = {
        "optimizer.name": "muon",
        "optimizer.clip_norm": 5.0,
        "optimizer.average_decay": 0.5,
        "augment.cutout": 2,
        "augment.mixup": 0.1,
        "data.validation_fraction": 0.2,
        "data.canvas_size": 10,
        "model.decoder_widths": (8,),
        "train.dtype": "bfloat16",
        "train.remat": True,
        "train.accumulation_steps": 2,
        "train.flip_average": True,
        "train.profile_steps": 2,
    }
    result = train_and_evaluate(updated(config, changes), tmp_path)
    assert (
        min(
            result[k]
            for k in ("test_accuracy", "test_accuracy_flip_averaged", "validation_accuracy")
        )
        > 0.6
    )
    assert (
        list(tmp_path.glob("profile/**/*.xplane.pb"))
        and "Reconstructions" in (tmp_path / "report.html").read_text()
    )
    stored, key = weights(tmp_path), "params.classes.votes.weights"
    loaded = widecaps_jax.load(tmp_path).variables["params"]["classes"]["votes"]["weights"]
    assert np.array_equal(loaded, stored[f"average.{key}"]) and not np.array_equal(
        loaded, stored[f"variables.{key}"]
    )
    assert {x.dtype.name for x in stored.values()} == {"float32", "int32"}


def test_a_search_leaves_the_test_split_alone(config, tmp_path):
    result = run.train(updated(config, {"train.evaluate_test": False}), tmp_path)
    assert result["finished"] and "test_accuracy" not in result


def test_a_long_cpu_run_names_the_small_configs(caplog):
    shown = progress.Progress(0, 10**15, 10**15, shown=False)
    for step in range(1, 6):
        shown.advance(step)
    assert "days" in caplog.text and "cifar10_cpu" in caplog.text


def test_fine_tuning_loads_what_fits_and_freezes_the_backbone(config, trained, tmp_path, caplog):
    caplog.set_level("INFO", "widecaps_jax")
    other = helpers.write_stripes(tmp_path / "other.npz", ["a", "b", "c", "d"])
    changes = {
        "data.path": str(other),
        "train.init_from": str(trained),
        "train.freeze_backbone": True,
    }
    run.train(updated(config, {**changes, "train.stop_after_steps": 2}), tmp_path / "tuned")
    assert "Made anew: attention, classes.votes." in caplog.text
    before, after = weights(trained), weights(tmp_path / "tuned")
    same = {k for k in before if k.startswith("variables") and np.array_equal(before[k], after[k])}
    assert same == {k for k in before if k.startswith("variables") and "backbone" in k}
    unlike = {
        **changes,
        "train.freeze_backbone": False,
        "model.stem_widths": (4,),
        "model.widths": (8,),
    }
    with pytest.raises(UserError, match="No weights"):
        run.train(updated(config, unlike), tmp_path / "unlike")


def test_a_run_that_kept_no_code_says_what_it_needs(config, tmp_path):
    source = shutil.copy(helpers.ROOT / "experiments/my_router.py", tmp_path / "idea.py")
    assert (
        run.train(updated(config, {"model.routing": f"{source}:Tempered"}), tmp_path / "run")[
            "test_accuracy"
        ]
        > 0.6
    )
    record = json.loads((path := tmp_path / "run/config.json").read_text())
    path.write_text(json.dumps(record | {"format_version": 1, "code_hashes": None}))
    moved = shutil.move(source, tmp_path / "moved.py")
    with pytest.raises(UserError, match=r"needs the file idea\.py"):
        widecaps_jax.load(tmp_path / "run")
    assert (
        "sharpness"
        in widecaps_jax.load(tmp_path / "run", routing=f"{moved}:Tempered").variables["params"][
            "classes"
        ]["router"]
    )


def test_the_imagenet_config_steps_on_generated_images(tmp_path):
    for split, count in (("train", 4), ("val", 1)):
        for label, i in np.ndindex(2, count):
            (folder := tmp_path / "data" / split / f"n{label}").mkdir(parents=True, exist_ok=True)
            Image.effect_noise((300, 240 + i), 50).convert("RGB").save(folder / f"{i}.JPEG")
    changes = {
        "data.path": str(tmp_path / "data"),
        "train.batch_size": 4,
        "train.stop_after_steps": 2,
    }
    config = updated(load_config("imagenet"), {**changes, "model.depths": (1, 1, 1)})
    assert run.train(config, tmp_path / "run")["steps"] == 2
    output, _ = shapes(build.build_network(config, 1000), (224, 224, 3))
    assert output.classes.coupling.shape == (1, 392, 1000)
