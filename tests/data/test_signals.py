"""Signals keep their time axis, in every form that they are stored in."""

import csv
import io

import jax
import numpy as np
import pytest
from scipy.io import wavfile

import widecaps_jax
from tests import helpers
from tests.data.downloads import advice, refusal
from tests.data.test_one_table import write_csv
from widecaps_jax import UserError
from widecaps_jax.config import adapt, load_config
from widecaps_jax.data import description, load_dataset, recordings
from widecaps_jax.tasks import Classes, LabelSets
from widecaps_jax.training import augment


def wave(i, length, channels=1):
    """Slow for an even number, and fast for an odd one."""
    rng = np.random.default_rng([i, length])
    phases = (0.3 + i % 2) * np.arange(length)[:, None] + rng.uniform(0, 6, channels)
    return (np.sin(phases) / 2 + rng.normal(0, 0.05, phases.shape)).round(3).astype("f4")


SIGNALS = [wave(i, 40 + 3 * i, 2) for i in range(20)]


def as_ts(root):
    lines = (
        ":".join([*(",".join(map(str, c)) for c in x.T), "ab"[i % 2]])
        for i, x in enumerate(SIGNALS)
    )
    (root / "a.ts").write_text(
        "#A remark\n@problemName A\n@classLabel true a b\n@data\n" + "\n".join(lines)
    )


def side_by_side(root):
    values = recordings.padded(SIGNALS).astype(object)
    values[values != values] = ""
    columns = {
        f"{name}{t}": values[:, t, c] for c, name in enumerate("xy") for t in range(values.shape[1])
    }
    write_csv(root / "a.csv", columns | {"label": [*"ab"] * 10})
    return advice(refusal(root))[0]


def as_array(root):
    np.savez(root / "a.npz", x=recordings.padded(SIGNALS), y=[*"ab"] * 10)


def in_folders(suffix, save):
    def write(root):
        for i, signal in enumerate(SIGNALS):
            (root / "ab"[i % 2]).mkdir(exist_ok=True)
            save(root / "ab"[i % 2] / f"{i}{suffix}", signal)

    return write


FORMS = {
    "ts": as_ts,
    "side by side": side_by_side,
    "padded array": as_array,
    "wav": in_folders(".wav", lambda path, x: wavfile.write(path, 8000, np.int16(x * 2**15))),
    "npy": in_folders(".npy", np.save),
    "csv": in_folders(
        ".csv", lambda path, x: write_csv(path, {"time": range(len(x)), "u": x[:, 0], "v": x[:, 1]})
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_signals_at_their_own_lengths(form, tmp_path):
    dataset = load_dataset(tmp_path, **FORMS[form](tmp_path) or {}, window=(-1, 1))
    whole = dataset.pooled()
    assert len(whole) == 20 and dataset.class_names == ["a", "b"] and dataset.noun == "signals"
    for scan, label in zip(whole.images[:], whole.labels, strict=True):
        i = (len(scan.scaled) - 40) // 3
        np.testing.assert_allclose(dataset.scale.values(scan.scaled), SIGNALS[i], atol=1e-4)
        assert label == i % 2


def test_recordings_at_two_rates_are_not_mixed(tmp_path):
    FORMS["wav"](tmp_path)
    wavfile.write(tmp_path / "b/1.wav", 16000, SIGNALS[1])
    assert "b/1.wav is sampled at 16,000 Hz" in str(refusal(tmp_path))


def test_by_default_a_signal_is_neither_stretched_nor_moved():
    chosen = adapt.adapted(load_config("custom"), (1000, 1), 500, 1)
    assert (chosen.augment.min_crop_area, chosen.augment.shift) == (1, 0)


def test_a_crop_of_a_signal_needs_memory_in_proportion_to_its_length():
    draws, ramp = np.float32([0, 0, 0, 1]), np.arange(16000.0)[:, None]
    crop = jax.jit(lambda x: augment.resized_crop(x, 0.5, draws))
    assert crop.lower(ramp).compile().memory_analysis().temp_size_in_bytes < 2**21
    np.testing.assert_allclose(crop(ramp)[[0, 8000], 0], [7999.75, 11999.75], atol=0.01)


def test_smooth_signals_are_no_near_copies(tmp_path):
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 150)
    x = np.exp(-(((time - rng.uniform(0.3, 0.7, (300, 1))) / 0.15) ** 2))
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(300) % 2)
    assert description.leak_warnings(load_dataset(tmp_path)) == []


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    root = tmp_path_factory.mktemp("sounds")
    (root / "data").mkdir()
    FORMS["wav"](root / "data")
    changes = {"data.patch_size": 24, "augment.flip": False, "train.batch_size": 8}
    changes |= {"optimizer.name": "adamw", "optimizer.learning_rate": 0.03, **helpers.LONGER}
    config = helpers.micro(root / "data", changes | {"data.validation_fraction": 0.2})
    assert widecaps_jax.train_and_evaluate(config, root / "run")["test_accuracy"] == 1
    assert (root / "run/report.html").exists()
    return root


def test_a_long_recording_gets_the_mean_of_its_windows(listener):
    model, mixed = widecaps_jax.load(listener / "run"), np.vstack([wave(0, 24, 2), wave(1, 18, 2)])
    halves = model.predict(np.stack([mixed[:24], mixed[18:]]))
    np.testing.assert_allclose(model.predict(mixed[None])[0], halves.mean(0), atol=1e-5)
    long = [wave(i, 500 + 100 * i, 2) for i in range(4)]
    assert model.predict(long).argmax(1).tolist() == [0, 1, 0, 1]
    assert model.evaluate(long, [*"abab"])["accuracy"] == 1
    with pytest.raises(UserError, match="2 channel"):
        model.predict([wave(0, 30), wave(0, 40)])


def test_recordings_in_other_units_draw_a_warning(listener, caplog):
    model, long = widecaps_jax.load(listener / "run"), [wave(i, 90 + 9 * i, 2) for i in range(4)]
    model.predict(long)
    assert "unlike" not in caplog.text
    model.predict([x / 1000 for x in long])
    assert "unlike the training signals: their deviation" in caplog.text


@pytest.mark.parametrize("form", FORMS)
def test_predict_and_eval_take_what_training_would(form, listener, tmp_path, cli):
    flags = [
        f"--config.data.input_columns={','.join(x)}" for x in (FORMS[form](tmp_path) or {}).values()
    ]
    status, out, err = cli("predict", f"--model={listener}/run", tmp_path, *flags)
    labels = [row["label"] for row in csv.DictReader(io.StringIO(out))]
    assert status == 0 and sorted(labels) == ["a"] * 10 + ["b"] * 10, err
    flags += ["--config.data.score_seen=True", f"--data={tmp_path}"]
    assert "Accuracy 100.00% on 20 signals" in cli("eval", f"--model={listener}/run", *flags)[1]


def test_ucrs_tables_have_their_label_first(tmp_path):
    rows = np.array([[1 + i % 2, *wave(i, 36)[:, 0]] for i in range(14)])
    np.savetxt(tmp_path / "Waves_TRAIN.tsv", rows[:8], "%g", "\t")
    np.savetxt(tmp_path / "Waves_TEST.tsv", rows[8:], "%g", "\t")
    found = load_dataset(tmp_path)
    assert (found.class_names, found.test.images.shape) == (["1", "2"], (6, 36, 1))
    np.testing.assert_allclose(
        found.scale.values(found.train.images)[..., 0], rows[:8, 1:], 0, 1e-4
    )


def test_a_recordings_channels_are_the_columns_that_are_named(tmp_path):
    np.savetxt(path := tmp_path / "a.csv", wave(0, 20, 3), "%g", ",", header="x,y,z", comments="")
    np.testing.assert_array_equal(
        recordings.read_table(path, ["z", "x"]), wave(0, 20, 3)[:, [2, 0]]
    )


@pytest.mark.parametrize("task", [Classes("abc"), LabelSets("abc")])
def test_the_windows_of_a_signal_give_the_mean_of_their_probabilities(task):
    logits = helpers.normal(5, 3) * 3
    helpers.assert_close(task.outputs(task.mean_logits(logits)), task.outputs(logits).mean(0))
