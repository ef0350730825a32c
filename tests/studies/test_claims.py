"""The tasks, the attacks and the common protocol."""

import numpy as np
import pytest
import scipy.stats

import widecaps_jax
from tests import helpers
from widecaps_jax.data import Dataset, Split, variants
from widecaps_jax.studies import comparison, paired, protocol, results, summary


def dots(count):
    """Each class is one bright pixel, at a place of its own."""
    labels, images = np.arange(count) % 4, np.zeros((count, 8, 8, 1), np.uint8)
    images[np.arange(count), 2 + 3 * (labels // 2), 2 + 3 * (labels % 2)] = 200
    return Split(images, labels)


def test_overlapping_images_are_sums_of_two_classes():
    split = dots(40)
    pairs = variants.overlaid(split, 4, 0)
    assert (pairs.labels.sum(1) == 2).all() and pairs.labels[np.arange(40), split.labels].all()
    np.testing.assert_array_equal(pairs.images, np.tensordot(pairs.labels, split.images[:4], 1))
    assert set(np.unique(variants.overlaid(dots(400), 4, 2).images)) == {0, 200, 255}


def test_rotated_images_keep_their_radius_and_lie_in_one_split_each():
    turned = variants.rotated(Dataset([*"abcd"], dots(600), None, dots(100)))
    assert [len(split) for split in turned.splits.values()] == [100, 20, 580]
    spots = np.array([np.unravel_index(x.argmax(), (8, 8)) for x in turned.test.images]) - 3.5
    assert np.abs(np.hypot(*spots.T) - 2.1).max() < 0.8 and len(np.unique(spots, axis=0)) > 8


@pytest.mark.reports
def test_a_run_on_pairs_finds_both_and_rebuilds_each_apart(config, tmp_path):
    changes = {"data.task": "overlap", "augment.shift": 0, "augment.flip": False}
    changes |= {"model.decoder_widths": (32,), "loss.reconstruction_weight": 0.3}
    changes |= {"optimizer.name": "adamw", "optimizer.learning_rate": 0.03, **helpers.LONGER}
    dimmer = Split(dots(24).images.clip(0, 199), dots(24).labels)  # Copies would not be scored.
    data = Dataset([*"abcd"], dots(160), None, dimmer)
    result = widecaps_jax.train_and_evaluate(
        helpers.updated(config, changes), tmp_path, dataset=data
    )
    assert result["test_all_labels_found"] == 1
    output = widecaps_jax.load(tmp_path).capsules(data.test.images[:1] + data.test.images[3:4])
    brightest = {int(part.argmax()) for part in output.reconstruction[0]}
    assert brightest == {2 * 8 + 2, 5 * 8 + 5}
    assert "Reconstructions" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_difference_is_scipys_paired_interval_at_the_corrected_level():
    a, b = [91, 93, 92.5, 94], [90, 92.5, 91, 93]
    gap = paired.difference(dict(enumerate(a)), dict(enumerate([*b, 0])))
    expected = scipy.stats.ttest_rel(a, b).confidence_interval(0.99)
    assert (gap.mean - gap.radius(5), gap.mean + gap.radius(5)) == pytest.approx(expected)
    marks = [comparison.shown(dict(enumerate(a)), dict(enumerate(b)), n)[-1] for n in (5, 1)]
    assert marks == [")", "*"] and comparison.shown({0: 1, 1: 2}, {0: 0, 1: 0}, 1) == "–"


def test_a_row_is_set_against_the_control_with_its_loss():
    def runs(**scores):
        rows = [
            {"variant": name, "seed": str(seed), "test_accuracy": str(x + seed * x / 1000)}
            for name, x in scores.items()
            for seed in range(3)
        ]
        return {task: rows if task == "upright" else [] for task in protocol.TASKS}

    ours = comparison.Comparison(runs(**{"CNN": 0.5, "CNN, margin": 0.7, "uniform": 0.6}), {})
    *_, control, uniform = ours.with_rows(["new"], runs(new=0.8), "margin").overview("new")
    assert control[1].startswith("+10.01") and uniform[1].startswith("+20.02")


@pytest.mark.parametrize("task", protocol.TASKS)
def test_the_stored_rows_are_of_todays_protocol_and_their_rates_were_bracketed(task):
    folder, cells = protocol.STORED / task, protocol.cells(task, protocol.rows_for(task))
    stored = {row["run"]: row for row in results.read_rows(folder / "results.csv")}
    settled = protocol.search_of(task).settled([c for c in cells if c.name in stored], folder)
    assert {cell.name for cell in settled if cell.made(stored[cell.name])} == stored.keys()


@pytest.mark.parametrize("key", sorted(comparison.SCORES))
def test_a_stored_score_has_all_seeds_of_each_of_its_rows_and_plots_no_other(key):
    stored, score = comparison.Comparison.stored(), comparison.SCORES[key]
    seeds = {name: len(stored.by_seed(name, score)) for name in protocol.rows_for(score.task)}
    assert min(seeds.values()) >= (5 if score.task in protocol.WHOLE else 3)
    assert [label.get_text() for label in stored.plot([key]).axes[0].get_yticklabels()] == [*seeds]


def test_compare_refuses_what_would_make_it_unfair_before_it_trains(cli, tmp_path):
    for flags, message in (
        (["--router=fm", "--config.train.epochs=99"], "fixes train.epochs"),
        (["--router=fm", "--quick", "--smoke"], "not both"),
        (["--router=dynamik"], "dynamic"),
        (["--router=fm", f"--data={tmp_path}"], "must hold mnist"),
    ):
        status, _, error = cli("compare", f"--workdir={tmp_path / 'out'}", *flags)
        assert status == 2 and message in error
    assert not (tmp_path / "out").exists()


def test_a_quick_comparison_says_where_it_is_and_uses_the_short_rows(cli, tmp_path, monkeypatch):
    def as_good_as_uniform(task, cells, workdir, smoke):
        [stored] = [
            row
            for row in protocol.finished(protocol.STORED, ["uniform"])[task]
            if row["seed"] == str(cells[0].config.seed)
        ]
        (workdir / task).mkdir(parents=True, exist_ok=True)
        results.add_row(
            workdir / task / "results.csv", stored | cells[0].keys | {"run": cells[0].name}
        )
        return 0

    monkeypatch.setattr(protocol, "run", as_good_as_uniform)
    status, table, error = cli("compare", "--router=uniform", "--quick", f"--workdir={tmp_path}")
    assert status == 0 and "Task 2 of 3 (short_rotated), run 5 of 6, with about" in error
    assert "not run" not in table and "p4" not in table and "FGSM" not in table
    uniform, flat = table.split("yours − uniform")[1].split("yours − itself, flat")
    assert uniform.count("+0.00") == flat.count("+0.00") == 3


@pytest.mark.parametrize("gains", [[1.4, 1.4], [1.4, 1.41], [1.4, 1.4, 1.4]])
def test_two_seeds_or_tied_ones_support_no_interval_and_no_p_value(gains):
    rows = [
        {
            "run": "",
            "variant": name,
            "seed": str(seed),
            "status": "done",
            "test_accuracy": str(x / 100),
        }
        for seed, gain in enumerate(gains)
        for name, x in (("a", 90 + seed), ("b", 90 + seed + gain))
    ]
    header, _, line = summary.table(rows, ["test_accuracy"], "a")
    assert len(line[header.index("Difference")]) == 5 and line[header.index("p")] == "–"
