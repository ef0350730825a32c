import numpy as np
import pytest
import scipy.stats

from experiments import write_results
from tests import helpers
from widecaps_jax import UserError
from widecaps_jax.commands import sweep
from widecaps_jax.studies import grid, results, runner, summary


def test_a_cell_is_left_alone_until_its_row_is_written(data_path, tmp_path, monkeypatch):
    def with_a_second_sweep_meanwhile(cell, *_):
        taken.append(cell.keys["seed"])
        if len(taken) == 1:
            assert runner.run_cells(cells, tmp_path) == 0
        return {"status": results.DONE}

    taken = []
    cells = [grid.Cell({"seed": str(n)}, helpers.micro(data_path, {"seed": n})) for n in (0, 1)]
    monkeypatch.setattr(runner, "_trained", with_a_second_sweep_meanwhile)
    assert runner.run_cells(cells, tmp_path) == 0
    assert taken == ["0", "1"] and len(results.read_rows(tmp_path / "results.csv")) == 2


def test_a_killed_sweep_finishes_without_repeats_and_records_a_failure(cli, data_path, tmp_path):
    flags = [
        "sweep",
        *helpers.train_flags(data_path, tmp_path, helpers.BARE),
        "--over=train.batch_size=16,1000",
        "--over=seed=0,1",
    ]
    path, process = tmp_path / "results.csv", helpers.start(flags, devices=4)
    try:
        helpers.wait_for(path.exists, process)
    finally:
        process.kill()
        process.communicate()
    first = results.read_rows(path)[0]
    before = helpers.snapshot(tmp_path / "runs" / first["run"])
    status, out, _ = cli(*flags)
    rows = results.read_rows(path)
    assert (
        status == 1
        and "±" in out
        and sorted(row["status"] for row in rows) == ["done"] * 2 + ["failed"] * 2
    )
    assert (
        first.items() <= rows[0].items()
        and helpers.snapshot(tmp_path / "runs" / first["run"]) == before
    )
    assert all(
        row["commit"] and row["hardware"] and (row["seconds"] or "96 training" in row["error"])
        for row in rows
    )
    assert all((tmp_path / name).exists() for name in ("table.md", "table.tex", "plot.png"))
    status, _, err = cli(*flags, "--config.train.epochs=9")
    assert status == 2 and "another config" in err


def row(name, seed, accuracy):
    fields = {"test_accuracy": str(accuracy), "parameters": "1000", "seconds": "2"}
    return {"run": f"{name}{seed}", "variant": name, "seed": str(seed), "status": "done", **fields}


def test_the_table_marks_what_is_within_noise_and_keeps_text_as_text(tmp_path):
    scores = {
        "=a_b|$": [0.90, 0.92, 0.94],
        "near": [0.91, 0.89, 0.93],
        "far": [0.5, 0.51, 0.52],
        "alone": [0.1],
    }
    for name, values in scores.items():
        for seed, value in enumerate(values):
            results.add_row(tmp_path / "results.csv", row(name, seed, value))
    assert ",'=a_b|$," in (tmp_path / "results.csv").read_text()
    lines = summary.table(results.read_rows(tmp_path / "results.csv"))
    assert [line[1] for line in lines] == [
        "Test %",
        "92.00 ± 2.00",
        "91.00 ± 2.00 ≈",
        "51.00 ± 1.00",
        "10.00",
    ]
    assert r"| =a_b\|\$ |" in summary.write(tmp_path)
    latex = (tmp_path / "table.tex").read_text(encoding="utf-8")
    assert r"=a\_b\textbar{}\$ & {\fontseries{b}\selectfont 92.00 $\pm$ 2.00}" in latex
    assert "{lrr}\n\\toprule" in latex and "% In every row, Parameters is 1,000." in latex


def test_differences_from_the_baseline_are_paired_and_corrected(tmp_path):
    base = np.array([0.80, 0.85, 0.90, 0.95])
    scores = {"a": base + np.array([0.01, 0.02, 0.015, 0.03]), "base": base, "b": base[::-1] + 0.01}
    for name, values in scores.items():
        for seed, value in enumerate(values):
            results.add_row(tmp_path / "results.csv", row(name, seed, value) | {"warnings": "Odd."})
    _, a, same, _ = summary.table(results.read_rows(tmp_path / "results.csv"), baseline="base")
    test = scipy.stats.ttest_rel(100 * scores["a"], 100 * base)
    low, high = test.confidence_interval()
    assert (
        a[2:4] == [f"+1.88 ({low:+.2f} to {high:+.2f})", f"{2 * test.pvalue:.3f}"] and not same[2]
    )
    assert "Warning: In a0 and 11 more: Odd." in summary.write(tmp_path, "base")
    assert (tmp_path / "plot.pdf").exists()


def test_a_terminal_gets_every_column_within_its_width(tmp_path, monkeypatch):
    for name, value in {"a_|b": 0.9, "\x1b[2J": 0.5}.items():
        results.add_row(tmp_path / "results.csv", row(name, 0, value) | {"warnings": "Odd\x07."})
    markdown = summary.write(tmp_path)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "28")
    first, second, _, warning = summary.write(tmp_path).split("\n\n")
    assert first.splitlines() == [
        "variant  Test %  Seeds",
        "a_|b      90.00      1",
        r"\x1b[2J   50.00      1",
    ]
    assert second.splitlines()[:2] == [
        "variant  Parameters  Seconds",
        "a_|b          1,000        2",
    ]
    assert warning.endswith("Odd\\x07.\n")
    assert (tmp_path / "table.md").read_text(encoding="utf-8") == markdown


def test_the_table_names_the_losses_where_they_differ():
    def table(*losses):
        rows = [row(name, 0, 0.5) | {"loss": loss} for name, loss in zip("ab", losses, strict=True)]
        return [line[2] for line in summary.table(rows)]

    assert table("margin", "spread") == ["Loss", "margin", "spread"]
    assert table("margin", "margin") == ["Seeds", "1", "1"]


def test_folds_are_averaged_and_a_single_run_shows_its_interval():
    auc = {"test_auc": "0.9", "test_auc_low": "0.85", "test_auc_high": "0.93"}
    runs = [("a", 0), ("b", 0), ("b", 1)]
    rows = [{"run": "", "data.fold": str(i)} | row(name, 0, 0.5) | auc for name, i in runs]
    assert [line[2:4] for line in summary.table(rows)] == [
        ["AUC", "Runs"],
        ["0.900 (0.850 to 0.930)", "1"],
        ["0.900 ± 0.000", "2"],
    ]


def test_results_of_a_newer_format_are_refused(tmp_path):
    (tmp_path / "results.csv").write_text("run,status,format_version\na,done,9\n")
    with pytest.raises(UserError, match="format version '9'"):
        results.read_rows(tmp_path / "results.csv")


def test_values_with_commas_and_shares_of_a_sweep(tmp_path):
    assert grid.parse_over("model.depths=(1,2),[3, 4]") == ("model.depths", [(1, 2), (3, 4)])
    assert list(range(7))[sweep.part_of("1/3", tmp_path)] == [1, 4]


@pytest.mark.parametrize(
    "path", sorted((helpers.ROOT / "experiments/sweeps").glob("*.py")), ids=lambda p: p.stem
)
def test_the_committed_sweeps_define_the_runs_that_their_results_hold(path):
    rows = results.read_rows(helpers.ROOT / "experiments/results" / path.stem / "results.csv")
    assert rows and len(write_results.rows_of(path.stem)) == len(rows)
