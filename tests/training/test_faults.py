"""Each fault is caused for real."""

import json
import os
import shutil
import signal
import subprocess
import sys

import chex
import numpy as np
import pytest

import widecaps_jax
from tests import helpers
from tests.helpers import STEPS, finish, logged_steps, start, train_flags, wait_for, weights
from widecaps_jax.config import updated
from widecaps_jax.experiment import run
from widecaps_jax.runs import checkpoints
from widecaps_jax.runs.run_folder import RunFolder

ENDLESS = {
    "train.epochs": 100_000,
    "train.checkpoint_every_steps": 10**6,
    "train.log_every_steps": 7,
}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Uses prlimit or setpriv.")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_current_step_and_a_second_process_is_refused(
    number, data_path, tmp_path, cli
):
    flags = train_flags(data_path, tmp_path, helpers.BARE | ENDLESS)
    process = start(flags)
    try:
        wait_for(lambda: logged_steps(tmp_path), process)
        status, _, err = cli(*flags)
        assert status == 2 and "Another process" in err
    finally:
        process.send_signal(number)
    _, err = finish(process, 128 + number)
    [step] = checkpoints.Checkpoints(tmp_path).steps()
    assert f"Stopped at step {step}" in err and "same command" in err and "Traceback" not in err
    assert logged_steps(tmp_path)[-1] == step


@pytest.mark.slow
def test_killed_runs_end_with_the_unbroken_runs_weights(data_path, tmp_path):
    flags = train_flags(data_path, tmp_path, helpers.BARE | {"train.epochs": 8})
    command = [sys.executable, "-m", "experiments.kill_and_resume", "--kills=2", *flags]
    done = subprocess.run(
        command,
        cwd=helpers.ROOT,
        env={**os.environ, "JAX_NUM_CPU_DEVICES": "1"},
        capture_output=True,
        text=True,
    )
    assert (
        done.returncode == 0 and "bit for bit" in done.stdout and "during a save" in done.stdout
    ), done.stdout + done.stderr


def flip_a_byte(folder):
    path = max(
        (p for p in folder.rglob("*") if p.is_file() and "/d/" in str(p)),
        key=lambda p: p.stat().st_size,
    )
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x10
    path.write_bytes(content)


def truncate(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:20])


@pytest.mark.parametrize("damage", [flip_a_byte, truncate])
def test_a_damaged_checkpoint_is_never_used_and_is_set_aside(
    damage, run_copy, trained, data_path, cli
):
    damage(run_copy / "checkpoints" / str(STEPS))
    status, out, err = cli("eval", f"--workdir={run_copy}")
    assert (status, out) == (2, "") and "damaged" in err
    with (run_copy / "metrics.jsonl").open("a") as file:
        file.write('{"step": 2')
    status, _, err = cli(*train_flags(data_path, run_copy))
    assert status == 0 and "set aside" in err and "Resuming from step 16" in err
    assert list((run_copy / "checkpoints").glob(f"damaged-{STEPS}-1/*"))
    chex.assert_trees_all_equal(weights(run_copy), weights(trained))
    assert logged_steps(run_copy) == logged_steps(trained)


@linux_only
def test_a_write_that_runs_out_of_room_leaves_earlier_checkpoints_whole(
    run_copy, trained, data_path
):
    flags = train_flags(data_path, run_copy, {"train.epochs": 5})
    _, err = finish(
        start(flags, prefix=["prlimit", "--fsize=20000"], JAX_ENABLE_COMPILATION_CACHE="0"), 2
    )
    assert "Cannot write to the run folder" in err and "Traceback" not in err
    chex.assert_trees_all_equal(weights(run_copy), weights(trained))


@linux_only
def test_a_read_only_folder(run_copy, data_path):
    run_copy.chmod(0o555)
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    _, err = finish(
        start(train_flags(data_path, run_copy, {"train.epochs": 5}), prefix=unprivileged), 2
    )
    assert "Cannot write to the run folder" in err and "Permission denied" in err


@pytest.mark.parametrize(
    "error", [OSError("libtorch.so: cannot open"), PermissionError(13, "Denied", "/data/scan.png")]
)
def test_the_run_folder_is_not_blamed_for_an_error_elsewhere(tmp_path, error):
    with pytest.raises(OSError) as raised, RunFolder(tmp_path).writing():
        raise error
    assert raised.value is error


@linux_only
def test_running_out_of_memory_names_the_switches(data_path, tmp_path):
    huge = {
        "data.image_size": 512,
        "model.stem_widths": 1024,
        "model.share_votes": True,
        "train.batch_size": 96,
    }
    _, err = finish(
        start(train_flags(data_path, tmp_path, huge), prefix=["prlimit", f"--as={16 * 2**30}"]), 2
    )
    assert "train.remat" in err and "train.accumulation_steps" in err and "Traceback" not in err


def test_divergence_exits_with_3_and_saves_nothing_bad(data_path, tmp_path, cli):
    changes = {"optimizer.learning_rate": 1e9, "train.checkpoint_every_steps": 1}
    status, _, err = cli(*train_flags(data_path, tmp_path, changes))
    saved = checkpoints.Checkpoints(tmp_path)
    assert (
        status == 3
        and f"diverged at step {saved.steps()[-1] + 1}" in err
        and "learning_rate" in err
    )
    chex.assert_tree_all_finite([saved.read(step) for step in saved.steps()])


def test_a_newer_format_is_refused_by_name(run_copy, data_path, cli):
    stored = json.loads((run_copy / "config.json").read_text())
    (run_copy / "config.json").write_text(json.dumps({**stored, "format_version": 99}))
    for arguments in (train_flags(data_path, run_copy), ["report", f"--workdir={run_copy}"]):
        status, _, err = cli(*arguments)
        assert status == 2 and "format version 99" in err


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_run_folders_of_format_1_load_and_resume(optimizer, tmp_path):
    """Never make these folders again: they stand for the ones that users have."""
    fixtures = helpers.ROOT / "tests/fixtures/format1"
    workdir = shutil.copytree(fixtures / optimizer, tmp_path / "run")
    model, data = widecaps_jax.load(workdir), np.load(fixtures / "stripes.npz")
    np.testing.assert_allclose(
        model.predict(data["x_test"]), np.load(fixtures / f"{optimizer}.npy"), atol=1e-4
    )
    before = logged_steps(workdir)
    changes = {
        "data.path": str(fixtures / "stripes.npz"),
        "train.epochs": 3,
        "train.stop_after_steps": 14,
    }
    assert run.train(updated(model.config, changes), workdir)["steps"] == 14
    assert logged_steps(workdir) == [*before, 14]


@linux_only
@pytest.mark.slow
def test_memory_stays_flat_over_5000_steps(data_path, tmp_path):
    process = start(
        train_flags(
            data_path,
            tmp_path,
            {**ENDLESS, "train.log_every_steps": 100, "train.checkpoint_every_steps": 500},
        )
    )
    resident = []
    try:
        for step in (1200, 1300, 1400, 6200, 6300, 6400):
            wait_for(lambda step=step: step in logged_steps(tmp_path), process)
            with open(f"/proc/{process.pid}/statm") as file:
                resident.append(int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
    finally:
        process.kill()
        process.communicate()
    # Single readings wander by a few megabytes.
    assert np.median(resident[3:]) - np.median(resident[:3]) < 15 * 2**20
