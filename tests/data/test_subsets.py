"""Folds, shots and limits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from widecaps_jax import UserError
from widecaps_jax.config import default_config, updated
from widecaps_jax.data import Dataset, Split, dataset, load_dataset, splitting
from widecaps_jax.reports import scarcity
from widecaps_jax.runs import datasets
from widecaps_jax.runs.run_folder import Record


def numbered(counts, start=0):
    """Each image holds its own number."""
    labels = np.repeat(np.arange(len(counts)), counts)
    numbers = np.arange(start, start + len(labels), dtype="<u4")
    return Split(numbers.view("u1").reshape(-1, 1, 1, 4), labels)


def numbers(split):
    return np.asarray(split.images).reshape(-1, 4).view("<u4").ravel().tolist()


DATA = Dataset(list("abc"), numbered([1600, 380, 20]), None, numbered([80, 15, 5], 2000))


def prepared(data=DATA, stored=None, seed=0, **keys):
    changes = {f"data.{key}": value for key, value in keys.items()} | {"seed": seed}
    return datasets.prepared(data, updated(default_config(), changes), stored)


@pytest.mark.parametrize("copy_limit", [2**20, 0])
def test_every_image_is_tested_on_once_under_its_own_name(copy_limit, monkeypatch):
    monkeypatch.setattr(dataset, "_COPY_LIMIT", copy_limit)
    tested = []
    for fold in range(5):
        data, _ = prepared(folds=5, fold=fold, validation_fraction=0.1)
        assert np.bincount(data.test.labels).tolist() == [336, 79, 5]
        assert sorted(n for s in data.splits.values() for n in numbers(s)) == list(range(2100))
        for split in data.splits.values():
            names = [f"train[{n}]" if n < 2000 else f"test[{n - 2000}]" for n in numbers(split)]
            assert split.names.tolist() == names
        tested += numbers(data.test)
    assert sorted(tested) == list(range(2100))
    assert numbers(prepared(folds=5, shots=2)[0].test) == tested[:420]
    assert numbers(prepared(folds=5, seed=1)[0].test) != tested[:420]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"folds": 7}, "6 images are too few for 7 folds"),
        ({"folds": 3, "fold": 3}, "counts from 0"),
        ({"fold": 1}, "needs data.folds"),
        ({"folds": 2, "test_limit": 2}, "test_limit does not apply"),
    ],
)
def test_bad_folds(keys, message):
    with pytest.raises(UserError, match=message):
        prepared(Dataset(list("ab"), numbered([2, 2]), None, numbered([1, 1])), **keys)


def test_shots_and_limits_go_by_class_and_shorten_validation():
    data, info = prepared(shots=15, test_limit=20, validation_fraction=0.5)
    assert np.bincount(data.train.labels).tolist() == [15, 15, 10]
    assert np.bincount(data.test.labels).tolist() == [16, 3, 1]
    assert np.bincount(data.validation.labels).tolist() == [160, 38, 2]
    assert list(scarcity.warnings(data)) == [
        "data.shots=15 is more than some classes have: 'c' has 10."
    ]
    assert np.bincount(prepared(train_limit=20)[0].train.labels).tolist() == [15, 4, 1]
    assert len(prepared(validation_fraction=0.5)[0].validation) == 1000
    assert (
        len(prepared(shots=1, validation_fraction=0.5, validation_limit=900)[0].validation) == 900
    )
    assert not prepared(stored=info, shots=15, test_limit=20, validation_fraction=0.5)[
        1
    ].changes_from(info, None)


def test_a_run_from_before_keeps_its_subsets():
    keys = {"train_limit": 20, "test_limit": 10, "validation_fraction": 0.5}
    record = prepared(**keys)[1].to_json() | {"config": default_config().to_dict()}
    _, info = prepared(stored=Record.from_json(record, 2).info, **keys)
    assert info.fingerprint == "423879ede2434487d976fa6de1d34549"
    assert info.examples == {"train": 20, "validation": 1000, "test": 10}


@given(st.integers(0, 99), st.integers(2, 12), st.floats(0.001, 0.9), st.booleans())
def test_held_out_groups_are_whole_and_leave_every_class(seed, count, fraction, several):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, count, 30).astype(str)
    labels = rng.integers(0, 2, (30, 4)) if several else rng.integers(0, 4, 30)
    held, kinds = splitting.held_out(labels, fraction, seed, groups), splitting.strata(labels)
    assert set(groups[held]).isdisjoint(groups[~held]) and set(kinds[~held]) == set(kinds)


def test_a_height_and_a_width(data_path):
    assert load_dataset(data_path, (4, 12)).image_shape == (4, 12, 1)
    changes = {"data.name": "cifar10", "data.image_size": (2, 4), "data.canvas_size": 5}
    _, info = datasets.load_for(updated(default_config(), changes), download=False)
    assert (info.image_shape, info.input_shape) == ((2, 4, 3), (5, 5, 3))
    for size in ((1, 2, 3), (0, 4), 2.5):
        with pytest.raises(
            UserError, match=r"data\.image_size must be|does not fit data with 2 axes"
        ):
            load_dataset(data_path, size)


def test_the_files_that_are_named_are_the_test_split(tmp_path):
    for i in range(12):
        (folder := tmp_path / "ab"[i % 2]).mkdir(exist_ok=True)
        Image.new("L", (4, 4), 20 * i).save(folder / f"{i}.png")
    found = load_dataset(tmp_path, test_files="1?.png,3.png")
    assert sorted(found.test.files) == ["a/10.png", "b/11.png", "b/3.png"]
    for split in (found.train, found.test):
        assert [f"{x // 20}.png" for x in split.images[:, 0, 0, 0]] == [x[2:] for x in split.files]
    with pytest.raises(UserError, match="must match some of the files and not all"):
        load_dataset(tmp_path, test_files="*.jpg")
