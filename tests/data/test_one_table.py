"""The same content gives the same data set in every format, and every column is accounted for."""

import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.data import writers as w
from tests.data.downloads import advice, readings, refusal
from widecaps_jax.data import load_dataset


def write_csv(path, columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def as_csv(root, x, columns, masks):
    flat = x.reshape(len(x), -1)
    values = {f"{'pixel' if x.ndim == 3 else 't'}{i}": own for i, own in enumerate(flat.T)}
    packed = {} if masks is None else {"mask": [" ".join(map(str, m.ravel())) for m in masks]}
    write_csv(root / "all.csv", values | columns | packed)


def as_parquet(root, x, columns, masks):
    own = {"image": list(map(w.encoded, x[..., None]))} if x.ndim == 3 else {"signal": x.tolist()}
    own |= {} if masks is None else {"mask": list(map(w.encoded, masks[..., None]))}
    pq.write_table(pa.table(own | columns), root / "all.parquet")


def as_arrays(root, x, columns, masks):
    np.savez(root / "all.npz", x=x, **columns, **({} if masks is None else {"mask": masks}))


def as_files(root, x, columns, masks):
    names = {"file": [f"images/{i}.{'png' if x.ndim == 3 else 'npy'}" for i in range(len(x))]}
    names |= {} if masks is None else {"mask": [f"other/m{i}.png" for i in range(len(x))]}
    for arrays, own in zip((x, masks), names.values(), strict=False):
        for array, name in zip(arrays, own, strict=True):
            (root / name).parent.mkdir(exist_ok=True)
            np.save(root / name, array) if x.ndim == 2 else Image.fromarray(array).save(root / name)
    write_csv(root / "about.csv", names | columns)


def content(dataset):
    def plain(items):
        return [np.asarray(getattr(item, "scaled", item)).tolist() for item in items[:]]

    splits = {
        name: (plain(s.images), plain(s.labels), None if s.groups is None else list(s.groups))
        for name, s in dataset.splits.items()
    }
    return len(dataset.class_names), splits


@pytest.mark.parametrize("target", ["class", "number", "mask", "none"])
@given(
    st.integers(0, 99),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["split", "subset"]),
)
def test_every_format_gives_the_same_data_set(target, seed, is_signal, is_split, is_grouped, title):
    rng, rows = np.random.default_rng(seed), np.arange(24)
    is_signal = is_signal and target != "mask"
    x = (
        rng.normal(size=(24, 20)).astype("f4")
        if is_signal
        else rng.integers(256, size=(24, 6, 6), dtype="u1")
    )
    labels = {"class": np.array([*"ab"])[rows % 2], "number": rng.normal(size=24)}
    columns = {"label": labels[target]} if target in labels else {}
    columns |= {title: np.where(rows < 18, "train", "test")} if is_split else {}
    columns |= {"patient_id": [f"P{i // 2}" for i in rows]} if is_grouped else {}
    columns |= {"remark": [f"no. {i}" for i in rows]}
    masks = (x > 200).astype("u1") if target == "mask" else None
    found = []
    for write in (as_csv, as_parquet, as_arrays, as_files):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), x, columns, masks)
            dataset = load_dataset(folder, target=target)
            found.append(content(dataset))
            assert "Ignored columns (1): remark." in dataset.notes, write.__name__
            assert (dataset.train.groups is not None) == is_grouped
            assert not is_split or len(dataset.test) == 6
    assert all(each == found[0] for each in found)


def signals(count=60, length=40):
    values = np.random.default_rng(0).normal(size=(length, count)).round(3)
    return {f"{400 + 2.5 * i} nm": own for i, own in enumerate(values)}


def test_an_id_is_no_sample_whether_or_not_there_is_a_header(tmp_path):
    columns = {"sample_id": range(60), **signals(), "label": ["a"] * 30 + ["b"] * 30}
    path = write_csv(tmp_path / "a.csv", columns)
    assert load_dataset(path).image_shape == (40, 1)
    path.write_text(path.read_text().partition("\n")[2])
    assert [dataset.image_shape for dataset, _ in readings(path)] == [(40, 1), (41, 1)]


def test_a_header_of_numbers_is_no_example(tmp_path):
    columns = {"kind": [*"ab"] * 30} | dict(enumerate(signals().values(), start=900))
    dataset = load_dataset(write_csv(tmp_path / "a.csv", columns))
    assert dataset.class_names == ["a", "b"] and len(dataset.pooled()) == 60


@pytest.mark.parametrize("title", ["record", "batch_of_the_day"])
def test_a_column_that_repeats_is_a_question_in_every_split_that_is_drawn(title, tmp_path):
    columns = {title: np.arange(60) // 5, **signals(), "label": [*"ab"] * 30}
    grouped, _ = advice(refusal(path := write_csv(tmp_path / "a.csv", columns)))
    assert load_dataset(path, **grouped).pooled().group_count == 12
    write_csv(path, columns | {"split": ["train"] * 50 + ["test"] * 10})
    assert load_dataset(path).train.groups is None
    assert advice(refusal(path, validation_fraction=0.2))[0] == grouped


def test_classes_that_are_named_like_copies_are_all_tested(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(2, 20, 4, 4, 1), dtype="u1")
    for name, images in zip(("black_rot", "crop_copy"), noise, strict=True):
        for i, image in enumerate(images):
            w.put(tmp_path / name / f"{name}_{i:03}.png", w.encoded(image))
    assert np.bincount(load_dataset(tmp_path).test.labels).tolist() == [4, 4]


@pytest.mark.parametrize("spelt", ["1 200", "1\u202f200", "1'200", "1,200.0", "1200,0"])
def test_thousands_are_one_number_and_a_row_with_none_is_noted(spelt, tmp_path):
    columns = {"weight": [spelt, "", "950"] * 20, **signals()}
    dataset = load_dataset(write_csv(tmp_path / "a.csv", columns), target="number")
    assert set(dataset.pooled().labels.flat) == {950, 1200} and dataset.class_names == ["weight"]
    assert "without a label (20)" in " ".join(dataset.notes)


def test_inspect_prints_a_questions_options_as_json(tmp_path, cli):
    write_csv(tmp_path / "a.csv", {"a": [*"xy"] * 30, "b": [*"uvw"] * 20, **signals()})
    status, out, _ = cli("inspect", f"--data={tmp_path}", "--json")
    assert status == 2 and json.loads(out)["options"] == [{"label_column": x} for x in "ab"]


def test_a_row_of_totals_is_no_signal(tmp_path):
    columns = {"label": ["a", "b"] * 29 + ["a", "Total"], **signals()}
    dataset = load_dataset(write_csv(tmp_path / "a.csv", columns))
    assert dataset.class_names == ["a", "b"] and "a.csv line 61" in " ".join(dataset.notes)
