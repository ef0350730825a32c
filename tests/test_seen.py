"""A model is never scored on what it was trained on, and a result carries its warnings."""

import csv
import dataclasses
import json
import pickle
import shutil

import jax
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import widecaps_jax
from tests import helpers
from tests.data import writers
from tests.data import writers as w
from tests.helpers import micro, train_flags
from widecaps_jax import UserError
from widecaps_jax.data import load_dataset
from widecaps_jax.experiment import run
from widecaps_jax.experiment.resolve import prepare
from widecaps_jax.runs import datasets

SHORT = {"train.epochs": 1, "data.validation_fraction": 0.1}


def add_noise(folder, numbers):
    for i in numbers:
        pixels = np.random.default_rng(i).integers(0, 256, (8, 8), np.uint8)
        w.put(folder / "abc"[i % 3] / f"{i}.png", w.encoded(pixels))
    return folder


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A run on 90 images with no splits, 18 of which it tested on. They have since moved."""
    top = tmp_path_factory.mktemp("noise")
    run.train(micro(add_noise(top / "was", range(90)), SHORT), top / "run")
    (top / "was").rename(top / "moved")
    return top / "run"


@pytest.fixture
def noise(first, tmp_path):
    return shutil.copytree(first.with_name("moved"), tmp_path / "noise")


def names_in(path):
    with open(path, newline="") as file:
        return {row["path"] for row in csv.DictReader(file)}


def evaluated(cli, model, data, *more):
    status, out, err = cli("eval", f"--model={model}", f"--data={data}", "--json", *more)
    assert status == 0, err
    return json.loads(out)


def test_eval_leaves_out_what_was_seen_under_any_name_or_format(cli, first, noise):
    for path in list(noise.rglob("*.png")):
        Image.open(path).save(path.with_name(f"other{path.stem[::-1]}.bmp"))
        path.unlink()
    scored, own = evaluated(cli, first, noise), json.loads((first / "result.json").read_text())
    assert (scored["examples"], scored["accuracy"]) == (18, own["test_accuracy"])
    assert scored["left_out_examples"] == 72 and "72 of the 90" in scored["warnings"][0]


def test_with_none_left_eval_refuses_unless_it_is_meant(cli, first, noise):
    for name in names_in(first / "predictions.csv"):
        (noise / name).unlink()
    status, _, err = cli("eval", f"--model={first}", f"--data={noise}")
    assert status == 2 and "--config.data.score_seen=True" in err
    scored = evaluated(cli, first, noise, "--config.data.score_seen=True")
    assert scored["examples"] == scored["seen_examples"] == 72


def test_a_weights_file_lists_no_example_but_knows_its_data_as_a_whole(cli, first, noise, tmp_path):
    shared = tmp_path / "shared.safetensors"
    assert cli("export", f"--model={first}", f"--out={shared}")[0] == 0
    assert evaluated(cli, shared, noise)["examples"] == 18
    assert b".png" not in shared.read_bytes() and widecaps_jax.load(shared).info.table is None
    tuned = prepare(micro(noise, {"train.init_from": str(shared), "data.folds": 2}))
    assert set(tuned.dataset.test.names) < names_in(first / "predictions.csv")
    for path in list(noise.rglob("*.png")):  # The split can no longer be drawn again.
        path.rename(path.with_name(f"x{path.stem[::-1]}.png"))
    status, _, err = cli("eval", f"--model={shared}", f"--data={noise}")
    assert status == 2 and "leaves none" in err


@pytest.mark.parametrize("size", [None, 10])
def test_fine_tuning_on_more_images_keeps_each_on_its_side(size, first, noise):
    changes = SHORT | {"train.init_from": str(first), "data.image_size": size}
    tuned = prepare(micro(add_noise(noise, (100, 101, 102)), changes)).dataset
    new = {f"{'abc'[i % 3]}/{i}.png" for i in (100, 101, 102)}
    assert set(tuned.test.names) - new == names_in(first / "predictions.csv")
    table = widecaps_jax.load(first).info.table
    assert set(tuned.validation.names) - new == set(table.name[table.split == "validation"])


def test_a_run_inherits_from_every_run_before_it_even_if_they_are_gone(cli, first, noise, tmp_path):
    source, other = shutil.copytree(first, tmp_path / "source"), tmp_path / "other"
    changes = SHORT | {"train.init_from": str(source)}
    run.train(micro(add_noise(other, range(200, 290)), changes), tmp_path / "second")
    shutil.rmtree(source)
    assert evaluated(cli, tmp_path / "second", noise)["examples"] == 18
    third = prepare(micro(noise, {"train.init_from": str(tmp_path / "second"), "data.folds": 3}))
    assert set(third.dataset.test.names) < names_in(first / "predictions.csv")


def test_folds_test_only_on_what_the_first_weights_have_not_seen(cli, first, noise, tmp_path):
    source = shutil.copytree(first, tmp_path / "source")
    flags = train_flags(noise, tmp_path / "folds", SHORT | {"train.init_from": source})
    status, _, err = cli("crossval", "--folds=19", *flags)
    assert status == 2 and "72 images" in err
    status, out, _ = cli("crossval", "--folds=2", *flags)
    assert status == 0 and "Another 72 had been seen" in out
    assert names_in(tmp_path / "folds/predictions.csv") == names_in(first / "predictions.csv")
    shutil.rmtree(source)
    shutil.copytree(tmp_path / "folds/fold-0", source)
    status, _, err = cli("crossval", "--folds=2", *flags)
    assert status == 2 and "train.init_from holds other weights" in err


def test_a_run_keeps_its_splits_when_its_files_are_renamed(first, noise):
    model = widecaps_jax.load(first)
    for path in list(noise.rglob("*.png")):
        path.rename(path.with_name(f"x{path.stem[::-1]}.png"))
    model.config.data.path = str(noise)
    dataset, info = datasets.load_for(model.config, stored=model.info)
    assert not info.changes_from(model.info, None)
    tested = {f"{name[:2]}{name[3:-4][::-1]}.png" for name in dataset.test.names}
    assert tested == names_in(first / "predictions.csv")


def test_a_damaged_table_is_named_and_does_not_stop_predictions(cli, run_copy):
    (table := run_copy / "examples.parquet").write_bytes(table.read_bytes()[:-9])
    status, _, err = cli("eval", f"--model={run_copy}")
    assert status == 2 and "examples.parquet is damaged" in err
    assert widecaps_jax.load(run_copy).predict(helpers.stripes(2, 0)[0]).shape == (2, 3)
    table.unlink()
    assert cli("eval", f"--model={run_copy}")[0] == 0


def with_copies(data_path, tmp_path, count):
    arrays = dict(np.load(data_path))
    arrays["x_test"][:count] = arrays["x_train"][:count]
    np.savez(tmp_path / "copies.npz", **arrays)
    return tmp_path / "copies.npz"


@pytest.mark.reports
def test_a_users_test_split_loses_even_a_few_copies_and_every_output_says_so(
    cli, data_path, tmp_path
):
    flags = train_flags(
        with_copies(data_path, tmp_path, 2), tmp_path / "sweep", {"train.epochs": 1}
    )
    assert cli("sweep", *flags, "--over=seed=0")[0] == 0
    [folder] = (tmp_path / "sweep/runs").iterdir()
    result = json.loads((folder / "result.json").read_text())
    assert (result["test_examples"], result["seen_examples"]) == (35, 0)
    counted, warning = result["warnings"]
    assert counted == "2 test examples are identical to train examples."
    assert warning.startswith(said := "2 of the 37 examples")
    for name in ("../../results.csv", "../../table.md", "report.html"):
        assert said in (folder / name).read_text(encoding="utf-8"), name


def test_a_benchmarks_test_split_stays_whole_with_a_few_copies(data_path, tmp_path):
    arrays = np.load(with_copies(data_path, tmp_path, 2))
    splits = {name: (arrays[f"x_{name}"], arrays[f"y_{name}"]) for name in ("train", "test")}
    found = prepare(micro(writers.idx(tmp_path / "idx", splits)))
    assert (len(found.dataset.test), found.counts["seen_examples"]) == (37, 2)


def test_a_pickle_remembers_what_it_has_seen_and_a_weights_file_says_that_it_cannot_tell(
    trained, data_path, tmp_path, cli
):
    arrays, model = np.load(data_path), pickle.loads(pickle.dumps(widecaps_jax.load(trained)))
    x, y = (np.concatenate([arrays[f"{k}_train"][:9], arrays[f"{k}_test"]]) for k in "xy")
    assert model.evaluate(x, y)["left_out_examples"] == 9
    model.export(weights := tmp_path / "a.safetensors")
    np.savez(tmp_path / "part.npz", x=x, y=y, class_names=arrays["class_names"])
    part, whole = (
        json.loads(cli("eval", f"--model={weights}", f"--data={path}", "--json")[1])
        for path in (tmp_path / "part.npz", data_path)
    )
    assert part["seen_examples"] is None and "cannot be told" in part["warnings"][0]
    assert whole["seen_examples"] == 0 and not whole["warnings"]
    assert widecaps_jax.load(weights).evaluate(x, y)["seen_examples"] is None


@pytest.mark.parametrize("title", ["patient_id", "record"])
def test_a_model_applies_the_rule_of_its_groups_to_new_data(title, tmp_path, cli):
    for name, seed, first in (("old", 0, 0), ("new", 1, 20)):
        x, y = helpers.stripes(120, seed)
        np.savez(tmp_path / f"{name}.npz", x=x, y=y, **{title: first + np.arange(120) // 3})
    changes = {"train.epochs": 1, "data.group_by": None if title == "patient_id" else title}
    widecaps_jax.train_and_evaluate(micro(tmp_path / "old.npz", changes), tmp_path / "run")
    table = widecaps_jax.load(tmp_path / "run").info.table
    trained = {int(group) for group in table.group[table.split == "train"]}
    found = json.loads(
        cli("eval", f"--model={tmp_path}/run", f"--data={tmp_path}/new.npz", "--json")[1]
    )
    assert found["left_out_examples"] == 3 * len(trained & set(range(20, 60))) > 0


def test_many_copies_are_left_out_and_a_split_of_ours_keeps_them_together(
    data_path, noise, tmp_path
):
    many = prepare(micro(with_copies(data_path, tmp_path, 12)))
    assert len(many.dataset.test) == 25 and many.counts["left_out_examples"] == 12
    with pytest.raises(UserError, match="leaves none"):
        prepare(micro(with_copies(data_path, tmp_path, 37)))
    for path in list(noise.rglob("*.png")):
        shutil.copy(path, path.with_name(f"copy{path.name}"))
    for changes in ({}, {"data.folds": 3}):
        dataset = prepare(micro(noise, SHORT | changes)).dataset
        train, validation, test = ({x.tobytes() for x in s.images} for s in dataset.splits.values())
        assert not (train & validation or train & test or validation & test)
        assert len(dataset.test) == 2 * len(test) >= 36


def test_a_test_split_may_serve_for_validation_unless_that_chooses_the_weights(config):
    data = load_dataset(config.data.path)
    data = dataclasses.replace(data, validation=data.test)
    assert prepare(config, dataset=data).counts["seen_examples"] == 37
    with pytest.raises(UserError, match="leaves none"):
        prepare(helpers.updated(config, {"train.select_by": "loss"}), dataset=data)


def test_a_new_image_of_a_trained_group_is_left_out(cli, tmp_path):
    def scans(name, seed):
        images, labels = helpers.stripes(120, seed)
        np.savez(tmp_path / name, x=images, y=labels, patient=np.arange(120) // 3)
        return tmp_path / name

    changes = {"data.group_by": "patient", "train.stop_after_steps": 1}
    run.train(micro(scans("a.npz", 0), changes), tmp_path / "run")
    scored = evaluated(cli, tmp_path / "run", scans("b.npz", 1))
    assert (scored["examples"], scored["groups"]) == (24, 8)


def test_an_unfinished_run_says_so_in_every_output(cli, config, noise, tmp_path):
    run.train(helpers.updated(config, {"train.stop_after_steps": 2}), tmp_path / "run")
    model, said = f"--model={tmp_path / 'run'}", f"stopped at step 2 of {helpers.STEPS}"
    assert said in cli("eval", model, "--json", f"--out={tmp_path / 'a.csv'}")[1]
    assert said in cli("eval", model)[1] and said in (tmp_path / "a.csv").read_text()
    for name in ("a.safetensors", "a.stablehlo"):
        assert said in cli("export", model, f"--out={tmp_path / name}")[1]
    assert said in jax.export.deserialize(bytearray((tmp_path / name).read_bytes())).fun_name
    assert said in cli("predict", f"--model={tmp_path / 'a.safetensors'}", noise / "a/0.png")[2]


def test_two_classes_of_one_name_score_alike_with_and_without_data(cli, tmp_path):
    features = {"label": {"_type": "ClassLabel", "names": ["crane", "heron", "crane"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    (data := tmp_path / "data").mkdir()
    for split, (images, labels) in (
        ("train", helpers.stripes(96, 0)),
        ("test", helpers.stripes(37, 1)),
    ):
        cells = [{"bytes": w.encoded(image), "path": None} for image in images]
        table = pyarrow.table({"image": cells, "label": labels}, metadata=metadata)
        pyarrow.parquet.write_table(table, data / f"{split}-00000-of-00001.parquet")
    result = run.train(micro(data), tmp_path / "run")
    assert evaluated(cli, tmp_path / "run", data)["accuracy"] == result["test_accuracy"] > 0.9
    assert load_dataset(data).class_names == ["crane (0)", "heron", "crane (2)"]
