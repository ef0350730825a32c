import json
import socket

import jax
import pytest

from tests.helpers import (
    BARE,
    assert_close,
    finish,
    logged_steps,
    start,
    train_flags,
    wait_for,
    weights,
)
from widecaps_jax.training import hosts

SHORT = {"train.epochs": 1, "augment.mixup": 1.0, "train.accumulation_steps": 2}


def two_hosts(flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        shared = [
            f"--coordinator=127.0.0.1:{probe.getsockname()[1]}",
            "--num_processes=2",
            "--host_timeout=10",
        ]
    return [start([*flags, *shared, f"--process_id={i}"], devices=2) for i in range(2)]


def test_every_layout_trains_to_the_same_weights(data_path, tmp_path, cli):
    """One device; four; and two hosts of two that resume from the four's third step."""
    alone = json.loads(finish(start(train_flags(data_path, tmp_path / "one", SHORT)))[0])
    assert jax.device_count() == 4
    assert cli(*train_flags(data_path, tmp_path / "four", SHORT))[0] == 0
    assert_close(weights(tmp_path / "four"), weights(tmp_path / "one"), 1e-3)

    assert (
        cli(*train_flags(data_path, tmp_path / "hosts", {**SHORT, "train.stop_after_steps": 2}))[0]
        == 0
    )
    processes = two_hosts(train_flags(data_path, tmp_path / "hosts", SHORT))
    try:
        outputs = [finish(process)[0] for process in processes]
    finally:
        processes[1].kill()
    assert_close(weights(tmp_path / "hosts"), weights(tmp_path / "one"), 1e-3)
    together = json.loads((tmp_path / "hosts/result.json").read_text())
    assert (together["test_examples"], together["test_accuracy"]) == (37, alone["test_accuracy"])
    assert ["test_accuracy" in out for out in outputs] == [True, False]
    assert logged_steps(tmp_path / "hosts") == [2, 4, 6]


@pytest.mark.parametrize("victim, how", [(0, "kill"), (1, "kill"), (1, "terminate")])
def test_when_one_host_goes_the_other_exits(victim, how, data_path, tmp_path):
    processes = two_hosts(train_flags(data_path, tmp_path, BARE | {"train.epochs": 100_000}))
    try:
        wait_for(lambda: logged_steps(tmp_path), processes[0])
        getattr(processes[victim], how)()
        _, err = processes[1 - victim].communicate(timeout=90)
        assert processes[1 - victim].returncode != 0
        if how == "terminate":
            assert f"Stopped at step {weights(tmp_path)['step']}" in err
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_slurms_variables_are_used_only_under_srun_with_several_tasks(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **kwargs: calls.append(kwargs))
    monkeypatch.setenv("SLURM_NTASKS", "2")
    hosts.join(None, None, None, 100)
    assert not calls
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    hosts.join(None, None, None, 100)
    assert calls[0]["cluster_detection_method"] == "slurm"
