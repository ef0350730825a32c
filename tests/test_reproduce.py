import time

import pytest

from experiments import reproduce
from experiments.benchmark import windows
from tests import helpers
from widecaps_jax.studies import results


@pytest.mark.slow
def test_a_smoke_run_of_one_row_writes_its_results(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    assert reproduce.main(["--smoke", "--only", "starcaps_mnist", f"--workdir={tmp_path}"]) == 0
    assert "starcaps_mnist: done" in capsys.readouterr().out
    [folder] = tmp_path.iterdir()
    [row] = results.read_rows(folder / "results.csv")
    assert (row["variant"], row["steps"]) == ("starcaps_mnist", "4")
    assert len(next(folder.glob("curve-*.csv")).read_text().splitlines()) == 2


@pytest.mark.unshared
def test_the_benchmark_times_a_step_on_its_noise(capsys):
    windows.run(["uniform"], rounds=1, batch=12)
    name, *figures = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert name == "uniform" and len(figures) == 5 and float(figures[-1]) > 0


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--only", "cifar10:fats"], "'cifar10:fast'"),
        (["--data", "cifar10", "nowhere"], "nowhere"),
        (["--data", "cifra10", "."], "'cifar10'"),
        ([], "--smoke"),
    ],
)
def test_mistakes_show_before_anything_runs(arguments, message, tmp_path, capsys):
    assert reproduce.main([*arguments, f"--workdir={tmp_path}"]) == 2
    assert message in capsys.readouterr().err and not list((tmp_path / "runs").iterdir())


def test_a_failure_spares_the_rest_and_the_deadline_leaves_a_checkpoint(
    data_path, tmp_path, monkeypatch
):
    (tmp_path / "runs").mkdir()
    run = tmp_path / "run"
    endless = helpers.BARE | {"train.epochs": 10**6, "train.checkpoint_every_steps": 10**8}
    stages = [
        reproduce.Stage("bad", ["no_such_module"], tmp_path / "bad.txt"),
        reproduce.Stage("good", ["platform"], tmp_path / "good.txt"),
        reproduce.Stage(
            "long", ["widecaps_jax.main", *helpers.train_flags(data_path, run, endless)]
        ),
        reproduce.Stage("late", ["platform"]),
    ]
    clock, deadline = time.monotonic, time.monotonic() + 240
    log = run / "metrics.jsonl"
    monkeypatch.setattr(
        time, "monotonic", lambda: clock() + 240 * bool(log.exists() and log.stat().st_size)
    )
    outcomes = reproduce.run_stages(stages, tmp_path, 1, deadline)
    assert list(outcomes.values()) == ["failed", "done", "not finished", "not finished"]
    assert [path.name for path in tmp_path.glob("*.txt")] == ["good.txt"]
    assert helpers.weights(run)["step"] >= 2
