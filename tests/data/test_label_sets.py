"""Several labels an image, in each of the forms that they come in."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

from tests.data import writers as w
from tests.data.downloads import Download, advice, refusal
from widecaps_jax import UserError
from widecaps_jax.analysis.examples import examples_for
from widecaps_jax.config import default_config, updated
from widecaps_jax.data import Dataset, Split, given, load_dataset, named, preview
from widecaps_jax.model import Model
from widecaps_jax.runs import datasets

NAMES = ["edema", "mass", "nodule"]
MARKS = (np.arange(40)[:, None] >> np.arange(3)) % 2  # Every combination, five times.
IMAGES = np.random.default_rng(0).integers(0, 256, (40, 4, 4, 1), np.uint8)
NUMBERS = [np.flatnonzero(row).tolist() for row in MARKS]
LISTS = [[NAMES[n] for n in own[:: 1 if i < 20 else -1]] for i, own in enumerate(NUMBERS)]
ROW = {image.tobytes(): row for row, image in enumerate(IMAGES)}


def table(root, header, rows):
    """`rows` start with their image's number."""
    for i in {row[0] for row in rows}:
        w.put(root / f"{i}.png", w.encoded(IMAGES[i]))
    rows = [(f"{i}.png", *(f'"{cell}"' for cell in cells)) for i, *cells in rows]
    Download(root).table("labels.csv", [("file", *header), *rows])
    return root


def cells(root, separator="|", title="label", lists=LISTS):
    return table(root, [title], [(i, separator.join(own)) for i, own in enumerate(lists)])


def columns(root, marks=MARKS):
    return table(root, [*NAMES, "patient"], [(i, *row, i // 2) for i, row in enumerate(marks)])


def parquet(root, feature=None, **labels):
    metadata = {"huggingface": json.dumps({"info": {"features": {"labels": feature}}})}
    whole = pa.table({"image": list(map(w.encoded, IMAGES)), **labels}, metadata=metadata)
    pq.write_table(whole.slice(3), root / "train.parquet")
    pq.write_table(whole.slice(0, 3), root / "test.parquet")  # None of these has two labels.


def pixels(root, header, labels):
    rows = [(*own, *image.ravel()) for own, image in zip(labels, IMAGES, strict=True)]
    Download(root).table("a.csv", [(*header, *(f"pixel{i}" for i in range(16))), *rows])


def arrays(root):
    """Its test labels happen to be one-hot."""
    rest = np.delete(np.arange(40), [1, 2])
    splits = {"x_train": IMAGES[rest], "y_train": MARKS[rest], "x_test": IMAGES[1:3]}
    np.savez(root / "a.npz", **splits, y_test=MARKS[1:3], class_names=NAMES)


def check(dataset, marks=MARKS):
    assert dataset.multilabel and dataset.class_names in (NAMES, ["0", "1", "2"])
    rows = [ROW[image.tobytes()] for split in dataset.splits.values() for image in split.images]
    assert sorted(rows) == list(range(40))
    assert (np.concatenate([s.labels for s in dataset.splits.values()]) == marks[rows]).all()


BY_NAME = {"label_column": NAMES}
FORMS = {
    "bars": (cells, {}),
    "bars and spaces, in a column of any name": (lambda r: cells(r, " | ", "Findings"), {}),
    "numbers and commas": (
        lambda r: cells(r, ",", lists=[list(map(str, own[::-1])) for own in NUMBERS]),
        {"label_separator": ","},
    ),
    "Python's lists": (lambda r: table(r, ["labels"], list(enumerate(LISTS))), {}),
    "lists of marks": (lambda r: table(r, ["labels"], list(enumerate(MARKS.tolist()))), {}),
    "a row a label": (
        lambda r: table(
            r, ["finding"], [(i, x) for i, own in enumerate(LISTS) for x in own or [""]]
        ),
        {"label_separator": "|"},
    ),
    "columns": (columns, BY_NAME),
    "columns with blanks": (lambda r: columns(r, np.where(MARKS, "1.0", "")), BY_NAME),
    "pixels, bars": (lambda r: pixels(r, ["label"], [["|".join(x)] for x in LISTS]), {}),
    "pixels, columns": (lambda r: pixels(r, NAMES, MARKS), BY_NAME),
    "npz": (arrays, {}),
    "MATLAB": (
        lambda r: scipy.io.savemat(r / "a.mat", {"x": np.moveaxis(IMAGES, 0, -1), "y": MARKS.T}),
        {},
    ),
    "Parquet, numbers": (lambda r: parquet(r, {"feature": {"names": NAMES}}, labels=NUMBERS), {}),
    "Parquet, names": (lambda r: parquet(r, labels=LISTS), {}),
    "Parquet, marks": (lambda r: parquet(r, labels=(MARKS * 1.0).tolist()), {}),
    "Parquet, columns": (lambda r: parquet(r, **dict(zip(NAMES, MARKS.T, strict=True))), BY_NAME),
    "TFDS": (lambda r: w.tfds(r, {"train": (IMAGES, NUMBERS)}, "parquet", lists=True), {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_marks(form, tmp_path):
    write, keywords = FORMS[form]
    write(tmp_path)
    check(load_dataset(tmp_path, **keywords))


@pytest.mark.parametrize("sign", [";", ", ", " ", "+"])
def test_other_separators_are_a_question(sign, tmp_path):
    split, whole = advice(refusal(cells(tmp_path, sign)))
    check(load_dataset(tmp_path, **split))
    assert sign.join(NAMES) in load_dataset(tmp_path, **whole).class_names


def test_names_of_several_words_are_one_class(tmp_path):
    names = ["no tumor", "tumor", "very mild dementia", "mild dementia", "tench, Tinca tinca"]
    dataset = load_dataset(cells(tmp_path, lists=[[name] for name in names * 8]))
    assert dataset.class_names == sorted(names) and "lists" not in " ".join(dataset.notes)


def test_minus_one_is_a_question(tmp_path):
    marks = np.where(np.arange(40)[:, None] < 4, 2 * MARKS - 1, MARKS)
    np.savez(tmp_path / "a.npz", x=IMAGES, y=marks)
    for path, keywords in ((tmp_path / "a.npz", {}), (columns(tmp_path / "t", marks), BY_NAME)):
        absent, present = advice(refusal(path, **keywords))
        check(load_dataset(path, **keywords, **absent))
        check(load_dataset(path, **keywords, **present), marks != 0)
    assert advice(refusal(tmp_path / "t"))[0] == {"label_column": tuple(NAMES)}


def test_one_stray_row_is_a_mistake_until_the_user_says(tmp_path):
    table(tmp_path, ["label"], [*((i, NAMES[i % 3]) for i in range(40)), (0, "mass")])
    assert load_dataset(tmp_path, **advice(refusal(tmp_path))[0]).multilabel


def test_marks_about_images_in_class_folders_are_not_their_classes(tmp_path):
    d = Download(tmp_path)
    images = d.images("{label}/{i}.png", ["benign", "malignant"])
    rows = [(name, i % 2, int(i < 4)) for i, (name, _) in enumerate(images)]
    d.table("about.csv", [("file", "malignant", "ruler"), *rows])
    d.check(load_dataset(tmp_path))


def test_from_python_with_folds_shots_and_a_preview():
    def built(marks):
        return given.checked(
            Dataset(NAMES, Split(IMAGES[8:], marks[8:]), None, Split(IMAGES[:8], marks[:8]))
        )

    config = updated(default_config(), {"data.folds": 4})
    dataset, info = datasets.prepared(built(MARKS.astype(bool)), config)
    check(dataset)
    assert info.multilabel and dataset.test.labels.any(0).all()
    shown = preview.of(dataset)
    assert all(MARKS[ROW[x.tobytes()], c] for x, c in zip(shown.images, shown.labels, strict=True))
    few = datasets.prepared(built(MARKS), updated(config, {"data.shots": 2}))[0].train
    assert few.labels.sum(0).min() >= 2 and len(few) <= 8
    assert not built(np.eye(3)[np.arange(40) % 3]).multilabel
    with pytest.raises(UserError, match="must be 0 or 1"):
        built(2 * MARKS)


ALL = {"data.score_seen": True}


def model_of(path, stored=None, **keys):
    """All that `examples_for` needs of one."""
    changes = {"data.path": path and str(path)} | {f"data.{k}": value for k, value in keys.items()}
    config = updated(default_config(), changes)
    info = datasets.load_for(config, stored=stored)[1]
    return Model(config, info)


def test_a_run_that_read_a_cell_as_one_class_still_does(tmp_path):
    info = model_of(cells(tmp_path), label_separator="").info
    model = model_of(tmp_path, info, label_separator="")
    assert "mass|edema" in model.class_names and not model.info.changes_from(info, None)
    assert len(examples_for(model, None)) == info.examples["test"]
    found = examples_for(model, str(tmp_path), ALL).labels
    assert [model.class_names[i] for i in found] == ["|".join(own) for own in LISTS if own]


def test_other_data_is_matched_by_name_and_keeps_its_groups(tmp_path, caplog):
    several, single = (
        columns(tmp_path / "a"),
        cells(tmp_path / "b", lists=[["nodule"], ["mass"], []] * 3),
    )
    model = model_of(several, group_by="patient", label_column=tuple(NAMES))
    assert examples_for(model, str(several), ALL).group_count == 20
    found = examples_for(model, str(single), ALL)
    assert found.labels[:3].tolist() == [[0, 0, 1], [0, 1, 0], [0, 0, 0]] and found.groups is None
    assert "never names 'edema'" in caplog.text and "strangers" in caplog.text
    assert examples_for(model, str(single), ALL | {"data.group_by": r"(\d)"}).group_count == 9
    with pytest.raises(UserError, match="several classes or none"):
        examples_for(
            model_of(cells(tmp_path / "c", lists=[[n] for n in NAMES * 3])),
            str(several),
            {"data.label_column": tuple(NAMES)},
        )


def test_named_data_must_be_the_same_unless_the_model_came_from_a_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(named, "fetch", lambda *_: tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", x=IMAGES, y=MARKS[:, 0])
    model, from_copy = model_of(None, name="mnist"), model_of(tmp_path, name="mnist")
    from_copy.config.data.path = None  # As in a weights file.
    np.savez(tmp_path / "a.npz", x=255 - IMAGES, y=MARKS[:, 0])
    assert len(examples_for(from_copy, None)) == 8
    with pytest.raises(UserError, match="mnist has changed"):
        examples_for(model, None)
