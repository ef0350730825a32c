"""What each release made public still exists, and what it stored still opens."""

import csv
import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import widecaps_jax
from tests import helpers
from tests.releases import guessed, record
from widecaps_jax.data import table
from widecaps_jax.studies import results

FIXTURES = helpers.ROOT / "tests/fixtures"
DATA = FIXTURES / "format1/stripes.npz"
CHANGELOG = (helpers.ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
CHANGED = {
    "widecaps_jax.data.Dataset",
    "widecaps_jax.models.CapsuleNetwork",
    "widecaps_jax.ops.add",
    "widecaps_jax.ops.relu",
}  # Each must have its upgrade step in the changelog.
surface = functools.cache(record.surface)


@pytest.fixture(params=sorted(path.name for path in FIXTURES.glob("format*")))
def release(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / "release")


@pytest.fixture
def second(tmp_path, monkeypatch):
    """The second release's things, in the folder that their relative paths start from."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / "format2_released", tmp_path / "release"))
    return Path.cwd()


def test_every_public_name_key_flag_and_command_is_still_there(release):
    then, now = json.loads((release / "surface.json").read_text()), surface()
    for kind in then:
        assert then[kind] and set(then[kind]) - CHANGED <= set(now[kind]), kind
    for name, arguments in then["names"].items():
        if name in CHANGED:
            assert f"`{name.removeprefix('widecaps_jax.')}`" in CHANGELOG, name
            continue
        count = arguments.index("*") if arguments else 0
        assert now["names"][name][:count] == arguments[:count], name
        assert set(arguments) <= set(now["names"][name]), name


def test_a_run_with_its_own_router_predicts_the_same_and_resumes(release, cli):
    images, expected = np.load(DATA)["x_test"], np.load(release / "own.npy")
    for source in (release / "own", *release.glob("*.safetensors")):
        found = widecaps_jax.load(source, trust_code=True).predict(images)
        np.testing.assert_allclose(found, expected, atol=1e-4)
    changes = {"model.routing": f"{release}/own/router.py:route", "train.stop_after_steps": 7}
    status, out, err = cli(*helpers.train_flags(DATA, release / "own", changes))
    assert status == 0 and json.loads(out)["steps"] == 7 and "Resuming from step 6" in err


@pytest.mark.parametrize("with_folders", [True, False])
def test_a_sweeps_rows_still_count(with_folders, release, tmp_path, cli):
    sweep = release / "sweep"
    if with_folders:
        (release / "sweep_runs").rename(sweep / "runs")
        other = helpers.write_stripes(tmp_path / "other.npz", ["a", "b", "c"])
        status, _, err = cli("sweep", *helpers.train_flags(other, sweep), *record.SWEEP)
        assert status == 2 and "other data" in err
    before = results.read_rows(sweep / "results.csv")
    status, out, err = cli("sweep", *helpers.train_flags(DATA, sweep), *record.SWEEP)
    assert status == 0 and "Run 1" not in err and results.read_rows(sweep / "results.csv") == before
    assert f"{100 * float(before[0]['test_accuracy']):.2f}" in out


def test_a_cross_validation_opens_and_goes_on_in_its_own_folds(second, cli):
    def answers():
        with open("crossval/predictions.csv", newline="") as file:
            return [(row["path"], row["fold"], row["group"]) for row in csv.DictReader(file)]

    stored, before = json.loads(Path("crossval/result.json").read_text()), answers()
    assert cli("report", "--workdir=crossval")[0] == 0
    again = json.loads(Path("crossval/result.json").read_text())
    assert (again["by_fold"], again["test_accuracy"]) == (
        stored["by_fold"],
        stored["test_accuracy"],
    )
    shutil.rmtree("crossval/fold-1")
    assert cli("crossval", *helpers.train_flags("patients.npz", "crossval"), *record.FOLDS)[0] == 0
    assert answers() == before


def test_an_older_model_is_not_scored_on_what_it_or_its_source_has_seen(second, cli):
    for run, path in (
        ("own", DATA),
        ("crossval/fold-0", "patients.npz"),
        ("tuned", "patients.npz"),
    ):
        stored = json.loads((config := Path(run, "config.json")).read_text())
        stored["config"]["data"]["path"] = (
            str(second / path) if run != "crossval/fold-0" else "gone"
        )
        config.write_text(json.dumps(stored))
    scored = json.loads(cli("eval", "--model=crossval/fold-0", "--data=patients.npz", "--json")[1])
    result = json.loads(Path("crossval/fold-0/result.json").read_text())
    assert (scored["examples"], scored["accuracy"]) == (
        result["test_examples"],
        result["test_accuracy"],
    )
    status, _, err = cli("eval", "--model=tuned")  # Its data is what `own` was trained on.
    assert status == 2 and "leaves none" in err and "step 2 of 4" in err
    flags = [*helpers.train_flags("patients.npz", "tuned"), *record.TUNED]
    status, out, err = cli(*flags, "--config.data.score_seen=True")
    assert status == 0 and "Resuming from step 2" in err
    assert json.loads(out)["seen_examples"] == json.loads(out)["test_examples"] > 0


@pytest.fixture
def third(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return FIXTURES / "format3"


@pytest.mark.parametrize("case", guessed.CASES, ids=lambda case: case.__name__)
def test_a_run_on_guessed_data_predicts_the_same_and_resumes_on_its_examples(case, third, cli):
    run, (flags, inputs) = (
        shutil.copytree(third / case.__name__, "run"),
        guessed.written(case, Path()),
    )
    expected, before = np.load(third / f"{case.__name__}.npy"), table.read(Path(run))
    np.testing.assert_allclose(widecaps_jax.load(run).logits(inputs), expected, atol=1e-4)
    for _ in range(2):  # The second time, the folder has today's format.
        status, _, err = cli(f"--config={helpers.MICRO}", *flags, "--workdir=run")
        assert status == 0, err
    after = table.read(Path(run))
    for column in ("name", "split", "group", "target"):
        np.testing.assert_array_equal(getattr(after, column), getattr(before, column))
    assert cli("eval", "--model=run")[0] == 0


def test_folds_and_other_data_keep_the_groups_that_a_release_found(third, cli):
    guessed.written(guessed.groups_in_names, Path())
    folder, path = Path(shutil.copytree(third / "found_folds", "folds")), "groups_in_names_data"
    before = table.read(folder / "fold-1")
    shutil.rmtree(folder / "fold-1")
    assert cli("crossval", *helpers.train_flags(path, folder), *record.FOLDS[:2])[0] == 0
    after = table.read(folder / "fold-1")
    assert {*after.name[after.split == "test"]} == {*before.name[before.split == "test"]}
    for file in Path(path).glob("*/*.png"):  # New images of the same patients.
        Image.fromarray(255 - np.asarray(Image.open(file))).save(file)
    found = json.loads(cli("eval", "--model=folds/fold-0", f"--data={path}", "--json")[1])
    assert found["left_out_examples"] == 30


def test_weights_of_a_run_on_guessed_data_still_know_their_test_split(third, cli):
    guessed.written(case := guessed.bytes_among_deep_scans, Path())
    widecaps_jax.load(third / case.__name__).export("a.safetensors")
    found = json.loads(
        cli("eval", "--model=a.safetensors", f"--data={case.__name__}_data", "--json")[1]
    )
    assert (found["examples"], found["seen_examples"]) == (4, 0)
