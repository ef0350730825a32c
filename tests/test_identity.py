"""A stored result belongs to what made it."""

import dataclasses
import shutil

import numpy as np
import pytest

from tests import helpers
from tests.helpers import CLASS_NAMES, train_flags
from widecaps_jax import UserError
from widecaps_jax.config import schema
from widecaps_jax.data import Split
from widecaps_jax.experiment import resolve as experiment
from widecaps_jax.runs import migrate
from widecaps_jax.runs.run_folder import RunFolder
from widecaps_jax.studies import grid, protocol, results, reuse


@pytest.fixture
def other_data(data_path, tmp_path):
    """One pixel differs."""
    arrays = dict(np.load(data_path))
    arrays["x_train"][5, 0, 0] += 1
    np.savez(tmp_path / "other.npz", **arrays)
    return tmp_path / "other.npz"


@pytest.fixture
def swapped_names(tmp_path):
    return helpers.write_stripes(tmp_path / "swapped.npz", CLASS_NAMES[::-1])


def test_a_run_is_refused_for_any_pixel_or_name(
    config, other_data, swapped_names, tmp_path, cli, monkeypatch
):
    monkeypatch.setattr(Split, "sample", lambda self, _: self.images[::10])  # As for large data.
    run = tmp_path / "run"
    assert cli(*train_flags(config.data.path, run, {"train.stop_after_steps": 1}))[0] == 0
    before = helpers.snapshot(run)
    for path, message in (
        (other_data, "other images"),
        (swapped_names, "'<script>' is now '=1+1'"),
    ):
        status, _, err = cli(*train_flags(path, run))
        assert status == 2 and message in err
    assert helpers.snapshot(run) == before


def test_a_sweep_never_mixes_data_and_measures_what_its_rows_lack(
    data_path, other_data, swapped_names, tmp_path, cli
):
    folder = tmp_path / "sweep"

    def sweep(path, seeds, *more, epochs=1):
        flags = train_flags(path, folder, {"train.epochs": epochs})
        return cli("sweep", *flags, f"--over=seed={seeds}", *more)

    assert sweep(data_path, "0")[0] == 0
    [before] = results.read_rows(folder / "results.csv")
    for (status, _, err), message in (
        (sweep(other_data, "0,1"), "other images"),
        (sweep(other_data, "1"), "other images"),
        (sweep(swapped_names, "0,1"), "other class names"),
        (sweep(tmp_path / "nowhere.npz", "0"), "nowhere.npz"),
        (sweep(data_path, "1", epochs=2), "another config"),
    ):
        assert status == 2 and message in err
    assert "Pose R²" in sweep(data_path, "0", "--equivariance")[1]
    [after] = results.read_rows(folder / "results.csv")
    assert before.items() < after.items()


@pytest.fixture
def rows_only(monkeypatch):
    """A sweep's runs are prepared and recorded, but neither trained nor plotted."""

    def train(config, folder):
        prepared = experiment.prepare(config)
        RunFolder(folder).write_record(prepared.config, prepared.info, {})
        return {"parameters": 1, "seconds": 1}, None

    monkeypatch.setattr("widecaps_jax.studies.runner.train_and_hold", train)
    monkeypatch.setattr("widecaps_jax.studies.runner.costs", lambda _: {})


@pytest.mark.parametrize("named", [False, True])
def test_a_sweeps_rows_differ_only_in_what_is_swept(
    named, rows_only, data_path, other_data, tmp_path, cli
):
    def sweep(rate, epochs=4, path=data_path):
        over = f"--over=optimizer.learning_rate={rate}"
        if named:
            variants = {f"at {rate}": {"optimizer.learning_rate": rate}}
            (tmp_path / "sweep.py").write_text(f"VARIANTS = {variants}")
            over = f"--sweep={tmp_path / 'sweep.py'}"
        return cli("sweep", *train_flags(path, tmp_path / "sweep", {"train.epochs": epochs}), over)

    assert sweep(0.05)[0] == 0
    for (status, _, err), message in (
        (sweep(0.1, epochs=12), "more than the swept keys"),
        (sweep(0.1, path=other_data), "other images"),
    ):
        assert status == 2 and message in err
    assert sweep(0.1)[0] == 0 and len(results.read_rows(tmp_path / "sweep/results.csv")) == 2


def test_an_older_sweeps_row_is_held_to_the_same_rule(data_path, tmp_path):
    def cells(rate, epochs):
        over = {"optimizer.learning_rate": [rate]}
        fixed = {"data.path": str(data_path), "train.epochs": epochs}
        return grid.Grid(str(helpers.MICRO), over, fixed=fixed).cells({})

    [cell] = cells(0.05, 1)
    digest = f"c{grid.digest(migrate.differences(cell.config, grid._IGNORED))}"
    row = {"run": cell.name, **cell.keys, "status": "done", "config_digest": digest}
    row["format_version"] = "1"
    results.add_row(tmp_path / "results.csv", row)
    reuse.check(cells(0.1, 1), tmp_path, reuse.Infos())
    with pytest.raises(UserError, match="more than the swept keys"):
        reuse.check(cells(0.1, 12), tmp_path, reuse.Infos())


def test_a_changed_default_does_not_match_stored_rows(data_path, monkeypatch):
    def cell():
        return grid.Grid(str(helpers.MICRO), {"seed": [0]}).cells({"data.path": str(data_path)})[0]

    old = f"c{grid.digest(migrate.differences(cell().config, grid._IGNORED))}"
    rows = [
        {"format_version": v, "config_digest": d}
        for v, d in (("1", old), ("2", cell().config_digest))
    ]
    assert all(map(cell().made, rows))
    option = dataclasses.replace(schema.OPTIONS["optimizer.momentum"], default=0.5)
    monkeypatch.setitem(schema.OPTIONS, "optimizer.momentum", option)
    assert not any(map(cell().made, rows))


def test_corrected_groups_or_replaced_first_weights_are_refused(rows_only, run_copy, tmp_path, cli):
    def write(patients):
        (x, y), (x_test, y_test) = helpers.stripes(96, 3), helpers.stripes(37, 4)
        groups = {"patient_train": np.arange(96) // 2, "patient_test": 100 + patients}
        np.savez(tmp_path / "a.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test, **groups)

    changes = {"data.group_by": "patient", "train.init_from": run_copy}
    sweep = (
        "sweep",
        *train_flags(tmp_path / "a.npz", tmp_path / "sweep", changes),
        "--over=seed=0",
    )
    write(np.arange(37))
    assert cli(*sweep)[0] == 0
    [folder] = (tmp_path / "sweep/runs").iterdir()
    write(np.arange(37) // 10)
    for command in (sweep, train_flags(tmp_path / "a.npz", folder, changes)):  # As a fold resumes.
        status, _, err = cli(*command)
        assert status == 2 and "other groups" in err
    write(np.arange(37))
    shutil.rmtree(max((run_copy / "checkpoints").iterdir(), key=lambda path: int(path.name)))
    status, _, err = cli(*sweep)
    assert status == 2 and "train.init_from has changed" in err


def test_compare_refuses_other_data_under_a_benchmarks_name(data_path, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(protocol, "run", lambda *_: pytest.fail("It began to train."))
    for name in ("mnist", "fashion_mnist"):
        (tmp_path / name).mkdir()
        shutil.copy(data_path, tmp_path / name)
    status, _, err = cli(
        "compare", "--router=fm", f"--data={tmp_path}", f"--workdir={tmp_path}/out"
    )
    assert status == 2 and "is not the mnist" in err
