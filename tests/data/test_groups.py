"""Groups stay in one split, and data that needs them draws a warning."""

import dataclasses
import re

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from PIL import Image

from tests import helpers
from tests.data import writers as w
from tests.data.downloads import Download, advice, refusal
from widecaps_jax import UserError, reports
from widecaps_jax.config import default_config, updated
from widecaps_jax.data import Dataset, Split, description, given, load_dataset
from widecaps_jax.reports import scarcity
from widecaps_jax.runs import datasets, stored_preview
from widecaps_jax.tasks.classes import Classes

_rng = np.random.default_rng(0)
PATIENT = np.repeat(np.arange(30), 4)
LABELS = _rng.permutation(np.arange(30) % 2)[PATIENT]
IMAGES = (
    _rng.integers(0, 240, (30, 8, 8, 1))[PATIENT] + _rng.integers(0, 9, (120, 8, 8, 1))
).astype("u1")
IDS = [f"p{patient:02}" for patient in PATIENT]
WHOSE = {image.tobytes(): name for image, name in zip(IMAGES, IDS, strict=True)}


def table(root, name="{i}.png", **columns):
    names = [name.format(i=i, id=IDS[i]) for i in range(120)]
    for file, image in zip(names, IMAGES, strict=True):
        w.put(root / file, w.encoded(image))
    rows = zip(names, LABELS, *columns.values(), strict=True)
    Download(root).table("labels.csv", [("file", "label", *columns), *rows])
    return root


def pixel_csv(root):
    rows = [(p, y, *x.ravel()) for p, y, x in zip(IDS, LABELS, IMAGES, strict=True)]
    Download(root).table("a.csv", [("who", "kind", *(f"pixel{i}" for i in range(64))), *rows])


def parquet(root):
    pq.write_table(
        pa.table({"image": list(map(w.encoded, IMAGES)), "kind": LABELS, "who": IDS}),
        root / "a.parquet",
    )


def hdf5(root):
    with h5py.File(root / "a.h5", "w") as file:
        file.update(images=IMAGES, kind=LABELS, who=np.array(IDS, "S"))


def one_image_a_file(root):
    for i, image in enumerate(IMAGES):
        record = {"image": image[..., 0], "label": LABELS[i], "who": IDS[i]}
        scipy.io.savemat(root / f"{i}.mat", {"record": record})


def npy(root):
    for name, array in {"images": IMAGES, "labels": LABELS, "who": IDS}.items():
        np.save(root / name, array)


def prepared(dataset, **keys):
    changes = {f"data.{key}": value for key, value in keys.items()}
    return datasets.prepared(dataset, updated(default_config(), changes))[0]


def assert_apart(dataset):
    owners = [[WHOSE[x.tobytes()] for x in split.images] for split in dataset.splits.values()]
    assert owners == [list(split.groups) for split in dataset.splits.values()]
    assert sum(len(set(own)) for own in owners) == 30 and sum(map(len, owners)) == 120


@pytest.mark.parametrize(
    "write",
    [
        lambda root: table(root, Who=IDS),
        lambda root: np.savez(root / "a.npz", x=IMAGES, y=LABELS, who=IDS),
        *(pixel_csv, parquet, hdf5, npy, one_image_a_file),
    ],
)
def test_a_group_stays_in_one_split(write, tmp_path):
    write(tmp_path)
    dataset = prepared(load_dataset(tmp_path, group_by="who"), validation_fraction=0.25)
    assert_apart(dataset)
    assert [np.bincount(s.labels).tolist() for s in dataset.splits.values()] == [
        [36, 36],
        [12, 12],
        [12, 12],
    ]
    assert "(24 images in 6 groups)" in dataset.split_method and "by who" in dataset.split_method
    assert description.leak_warnings(dataset) == []


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("{i}.png", {"patient_id": IDS, "sex": PATIENT % 2, "Patient Age": 20 + PATIENT}),
        ("{i}.png", {"source": IDS, "site_id": PATIENT % 10}),
        ("{id}_slice{i}.png", {}),
        ("scans/{id}/{i}.png", {}),
    ],
)
def test_what_repeats_as_groups_do_is_kept_whole_or_asked_about(name, columns, tmp_path):
    table(tmp_path, name, **columns)
    answer = {} if "patient_id" in columns else advice(refusal(tmp_path))[0]
    assert_apart(load_dataset(tmp_path, **answer))
    [near] = description.leak_warnings(load_dataset(tmp_path, group_by=""))
    assert near.startswith("24 of 24 test images have a near-copy")
    table(tmp_path, name, **columns, split=["train", "train", "train", "test"] * 30)
    assert_apart(load_dataset(tmp_path, **advice(refusal(tmp_path))[0]))


def test_near_copies_need_no_column_and_look_alikes_are_none(tmp_path, data_path):
    np.savez(tmp_path / "a.npz", x=IMAGES, y=LABELS)
    [near] = description.leak_warnings(load_dataset(tmp_path))
    rows = [int(row) for row in re.findall(r"data\[(\d+)]", near)]
    assert IDS[rows[0]] == IDS[rows[1]] and "--config.data.group_by" in near
    assert description.leak_warnings(load_dataset(data_path)) == []


def test_near_copies_in_a_few_large_groups(tmp_path):
    rows = np.repeat(np.arange(0, 32, 4), 60)
    noise = np.random.default_rng(0).integers(0, 7, (len(rows), 8, 8, 1), "u1")
    np.savez(tmp_path / "a.npz", x=IMAGES[rows] + noise, y=rows // 4 % 2)
    [near] = description.leak_warnings(load_dataset(tmp_path))
    assert near.startswith("96 of 96 test images have a near-copy")


def test_given_splits_that_share_groups_are_refused_unless_pooled(tmp_path):
    table(tmp_path, who=IDS, split=["train", "train", "train", "test"] * 30)
    assert "share 30 of its groups" in str(refusal(tmp_path, group_by="who"))
    pooled, ungrouped = advice(refusal(tmp_path, group_by="who"))
    assert_apart(load_dataset(tmp_path, group_by="who", **pooled))
    assert len(load_dataset(tmp_path, **ungrouped).test) == 30
    assert_apart(load_dataset(tmp_path, group_by="who", folds=5, validation_fraction=0.1))


@pytest.mark.parametrize(
    ("group_by", "message"),
    [
        ("whom", "no column 'whom'. Its columns are file, label, gap, one"),
        ("(", "no regular expression"),
        (r"\d+", "needs parentheses"),
        (r"^(1\d*)", "no group to 89 of 120"),
        ("one", "1 group (a) cannot give a test split"),
    ],
)
def test_bad_groups(group_by, message, tmp_path):
    table(tmp_path, gap=["", *IDS[1:]], one="a" * 120)
    assert message in str(refusal(tmp_path, group_by=group_by))


def test_examples_with_no_group_are_counted(tmp_path):
    table(tmp_path, gap=["", *IDS[1:]])
    assert "1 images have no group" in load_dataset(tmp_path, group_by="gap").split_method


def test_a_class_in_one_group_is_trained_on_and_named(tmp_path):
    np.savez(tmp_path / "a.npz", x=IMAGES, y=np.where(PATIENT == 3, 2, LABELS), who=IDS)
    dataset = prepared(load_dataset(tmp_path, group_by="who"), validation_fraction=0.5)
    assert (dataset.train.labels == 2).sum() == 4
    [warning] = scarcity.warnings(dataset)
    assert "one group each" in warning and "'2'" in warning


def test_groups_of_a_dataset_from_python():
    def built(**extra):
        whole = Split(IMAGES, LABELS, **extra)
        return Dataset(["a", "b"], whole.take(np.arange(80)), None, whole.take(np.arange(80, 120)))

    by_column = given.checked(built(columns={"who": np.array(IDS)}))
    assert_apart(prepared(by_column, group_by="who", validation_fraction=0.2))
    assert_apart(prepared(given.checked(dataset := built(groups=np.array(IDS))), folds=3))
    for groups in (None, [1, 2], [None] * 40):
        with pytest.raises(UserError, match="test split"):
            given.checked(
                dataclasses.replace(dataset, test=Split(IMAGES[80:], LABELS[80:], groups=groups))
            )


def test_a_run_keeps_the_warnings_and_the_method(tmp_path, data_path):
    dataset = load_dataset(data_path)
    for warnings in ([], ["Mind this."]):
        stored_preview.save(tmp_path, dataset, reports.of(Classes(dataset.class_names)), warnings)
        stored = stored_preview.load(tmp_path)
        assert (stored.warnings, stored.split_method) == (warnings, dataset.split_method)
    older = stored_preview.load(helpers.ROOT / "tests/fixtures/format2/own")
    assert older.lines and (older.warnings, older.split_method) == ([], "")


def test_files_that_are_mostly_named_after_their_class_are_no_groups_and_no_masks(tmp_path):
    rng = np.random.default_rng(0)
    for label in range(6):
        (tmp_path / f"n{label}").mkdir()
        names = [f"n{label}_{i}" for i in range(40)] + [f"val2012_{label}", f"masked_n{label}_7"]
        for name in names:
            image = Image.fromarray(rng.integers(256, size=(8, 8), dtype=np.uint8))
            image.save(tmp_path / f"n{label}/{name}.png")
    whole = load_dataset(tmp_path).pooled()
    assert len(whole) == 252 and whole.groups is None
