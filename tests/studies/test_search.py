import math

import pytest

from tests import helpers
from widecaps_jax import UserError
from widecaps_jax.studies import results, runner
from widecaps_jax.studies.grid import Cell
from widecaps_jax.studies.search import Search, best_of


@pytest.mark.parametrize("peak", [0.0003, 0.01, 0.03, 0.1, 1.0])
def test_the_grid_widens_until_the_best_rate_is_inside(peak):
    scores = {}
    while (rate := Search().next_rate(scores)) is not None:
        scores[rate] = -math.inf if rate > 5 * peak else -abs(math.log(rate / peak))
    assert min(scores) < best_of(scores) == peak < max(scores)


def test_a_search_never_goes_by_the_test():
    with pytest.raises(UserError, match="validation score"):
        Search(by="test_accuracy")


def test_a_sweep_trains_each_seed_at_the_rate_that_validated_best(
    cli, data_path, tmp_path, monkeypatch
):
    def train(config, _):
        fit = -abs(math.log10(config.optimizer.learning_rate / 0.3))
        split = "test" if config.train.evaluate_test else "validation"
        trained.append((split, config.optimizer.learning_rate, config.train.epochs))
        return {"status": "done", f"{split}_accuracy": str(fit), "parameters": "1", "seconds": "1"}

    trained, path = [], tmp_path / "sweep.py"
    monkeypatch.setattr("widecaps_jax.studies.runner._trained", lambda c, f, _: train(c.config, f))
    path.write_text("OVER = {'seed': [0, 1]}\nSEARCH = {'changes': {'train.epochs': 1}}")
    for _ in range(2):
        assert cli("sweep", f"--sweep={path}", *helpers.train_flags(data_path, tmp_path))[0] == 0
    searched = [("validation", rate, 1) for rate in (0.01, 0.03, 0.1, 0.3, 1)]
    assert trained == [*searched, ("test", 0.3, 4), ("test", 0.3, 4)]
    assert [row["rate"] for row in results.read_rows(tmp_path / "results.csv")] == ["0.3"] * 2


@pytest.mark.reports
def test_a_run_has_its_report_and_a_trial_has_one_on_request(cli, data_path, tmp_path):
    cell = Cell({"seed": "0"}, helpers.micro(data_path, {"train.epochs": 1}))
    trial = Search().trial(cell, 0.05)
    assert runner.run_cells([cell, trial], tmp_path) == 0
    assert [path.parent.name for path in tmp_path.glob("runs/*/report.html")] == [cell.name]
    assert cli("report", f"--workdir={tmp_path / 'runs' / trial.name}")[0] == 0
    assert (tmp_path / "runs" / trial.name / "report.html").exists()
