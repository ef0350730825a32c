"""The choice between readings, and the settings that make it."""

import shutil
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

from tests.data import writers as w
from tests.data.downloads import Download, advice, refusal
from widecaps_jax import UserError
from widecaps_jax.data import load_dataset, naming
from widecaps_jax.data.readers import sidecars

PETS = ["cat", "dog"]


@pytest.fixture
def d(tmp_path):
    return Download(tmp_path)


def follow(d, **keywords):
    assert d.questions(**keywords)


def listed(d, header, row, labels=PETS, name="labels.csv"):
    files = d.images("images/{i}.png", labels)
    return d.table(name, [header, *(row(*file, i) for i, file in enumerate(files))])


@pytest.mark.parametrize(
    "train, test",
    [
        ("TrainingSet/{label}", "TestSet/{label}"),
        ("trainset/{label}", "testset/{label}"),
        ("seg_train/seg_train/{label}", "seg_test/seg_test/{label}"),
        ("data/train/images/{label}", "data/holdout/images/{label}"),
        ("{label}/train", "{label}/test"),
        ("first/train/{label}", "second/eval/{label}"),
        ("{label}", "test/{label}"),
        ("train/patient01/{label}", "test/patient02/{label}"),
    ],
)
def test_splits_and_classes_in_folders(train, test, d):
    d.images(train + "/{i}.png", PETS, "train")
    d.images(test + "/{i}.png", PETS, "test")
    d.check(load_dataset(d.root))


def test_a_class_called_train_with_folders_of_its_own(d):
    for day in (1, 2):
        d.images(f"{{label}}/day{day}/{{i}}.png", ["bus", "train"])
    follow(d)


@pytest.mark.parametrize("folder", ["test", "seg_pred/seg_pred", "unlabeled"])
def test_loose_images_beside_the_classes_are_no_class(folder, d):
    d.images("{label}/{i}.png", PETS)
    d.image(f"{folder}/1.png")
    follow(d)


def test_a_class_called_mask_is_kept(tmp_path):
    for i, image in enumerate(w.GREY["train"][0]):
        w.put(tmp_path / ["face", "hat", "mask"][i % 3] / f"{i // 3}.png", w.encoded(image))
    assert load_dataset(tmp_path).class_names == ["face", "hat", "mask"]


def test_parts_of_a_download_are_not_taken_for_classes(d):
    d.images("images_part_{label}/{i}.png", "12")
    assert "does not say what its labels are" in str(refusal(d.root))


def test_two_data_sets_side_by_side(d):
    for split in ("train", "test"):
        d.images(f"large/{split}/{{label}}/{{i}}.png", PETS, split)
        for name in ("oak/1.png", "elm/1.png"):
            d.image(f"small/{split}/{name}")
    follow(d)


def test_every_file_is_read_or_named_in_a_note(d):
    d.images("train/{label}/{i}.png", PETS, "train")
    d.images("test/{label}/{i}.png", PETS, "test")
    others = ["cover.png", "train/cat/0_mask.png", "extra/cat/1.png", "old/a.png"]
    for name in others:
        d.image(name)
    others += [w.put(d.root / name, b"text").name for name in ("LICENSE", ".DS_Store", "a.csv")]
    dataset = load_dataset(d.root, exclude="old,*_mask.png")
    d.check(dataset)
    assert [name for name in others if name not in " ".join(dataset.notes)] == []


def test_a_coordinate_called_y_is_not_the_label(d):
    listed(d, ["file", "x", "y", "species"], lambda name, label, i: [name, 3, i % 3, label])
    follow(d)


def test_of_several_columns_each_is_offered_with_what_it_gives(d):
    listed(d, ["file", "site", "it's kind"], lambda name, label, i: [name, i % 3, label])
    assert "for 8 examples with 2 values: cat, dog" in str(refusal(d.root))
    follow(d)
    d.check(load_dataset(d.root, label_column=3))


def test_one_hot_columns_by_themselves_or_by_name(d):
    listed(d, ["file", *PETS], lambda name, label, i: [name, *(int(label == x) for x in PETS)])
    for columns in (None, "cat,dog", PETS):
        d.check(load_dataset(d.root, label_column=columns))


def test_one_hot_columns_with_a_row_that_has_no_mark(d):
    rows = [(name, *(int(label == x) for x in PETS)) for name, label in d.images("a/{i}.png", PETS)]
    d.table("labels.csv", [("file", *PETS), *rows, (d.image("a/x.png"), 0, 0)])
    follow(d)


def test_a_row_with_two_marks_is_refused_where_one_class_is_asked_for(d):
    listed(d, ["file", "a", "b"], lambda name, label, i: [name, label, int(i < 3)], "01")
    error = refusal(d.root, label_column="a,b", label_separator="")
    assert "1.png marks both 'a' and 'b'" in str(error)
    d.check(load_dataset(d.root, label_column="a"))


def test_a_table_and_folders_that_disagree_are_both_shown(d):
    files = d.images("{label}/{i}.png", PETS)
    d.table(
        "about.csv", [("file", "camera"), *((n, "AB"[i < 3]) for i, (n, _) in enumerate(files))]
    )
    follow(d)
    assert load_dataset(d.root, label_column="camera").class_names == ["A", "B"]


def test_folders_win_over_a_table_that_leaves_most_of_their_images_out(d):
    files = d.images("{label}/{i}.png", PETS)
    d.table("checked.csv", [("file", "label"), *files[:3]])
    d.check(load_dataset(d.root))


def test_a_table_of_patients_beside_class_folders_is_kept_with_each_example(d):
    files = d.images("{label}/{i}.png", PETS)
    d.table(
        "about.csv", [("file", "patient_id"), *((name, int(name[0]) // 4) for name, _ in files)]
    )
    dataset = load_dataset(d.root)
    d.check(dataset)
    for split in (dataset.train.limited(3, seed=0), dataset.test):
        rows = zip(split.files, split.labels, split.columns["patient_id"], strict=True)
        for file, label, patient in rows:
            assert (file[:3], int(file[4]) // 4) == (PETS[label], int(patient))


def test_a_table_that_labels_each_patients_folder(d):
    for i in range(4):
        d.images(f"scans/patient{i}/{{i}}.png", [PETS[i % 2]], each=3)
    d.table("clinic.csv", [("patient", "label"), *((f"patient{i}", PETS[i % 2]) for i in range(4))])
    d.check(load_dataset(d.root))


@pytest.mark.parametrize("labels", [["-1", "1"], ["Nan", "INF"], ["nan", "null", "x"]], ids=str)
def test_labels_that_look_like_missing_values_are_kept(labels, d):
    listed(d, ["file", "label"], lambda name, label, i: [name, label], labels)
    d.check(load_dataset(d.root))


def test_missing_values_among_numbers_and_an_unlabelled_test_table(d):
    files = d.images("a/{i}.png", "01")
    blank = [(d.image(f"a/x{i}.png"), mark) for i, mark in enumerate(["nan", "", "#N/A", "NA"])]
    d.table("train.csv", [("file", "label"), *files, *blank])
    d.table("test.csv", [("file", "label"), (d.image("a/t.png"), -1)])
    d.check(load_dataset(d.root))


def test_minus_one_in_parquet_with_no_class_names(d):
    cells = [w.encoded(d.pixels(label)[..., None]) for label in [-1, 1] * 4]
    pq.write_table(pa.table({"scan": cells, "a": [-1, 1] * 4, "b": range(8)}), d.root / "x.parquet")
    d.check(load_dataset(d.root))


def test_a_row_of_units_and_a_total(d):
    files = d.images("images/{i}.png", PETS)
    rows = [("file", "mass", "label"), ("-", "kg", "text"), *((n, 3, x) for n, x in files)]
    d.table("labels.csv", [*rows, ("Total", 24, 8)])
    dataset = load_dataset(d.root)
    d.check(dataset)
    assert "labels.csv line 11" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    "content, cause",
    [
        ("", "Ignored other files (1): labels.csv"),
        ("file,label\n", "Ignored other files (1): labels.csv"),
        ("file,label\n0.png,\n1.png,\n", "has no labels. Labels: 'label'"),
        ("file,label\n" + "x0,a\nx1,b\n" * 4, "labels.csv names none of the files"),
    ],
)
def test_a_table_with_no_labels_is_named_as_the_cause(content, cause, d):
    d.images("scans/{i}.png", PETS)
    w.put(d.root / "labels.csv", content.encode())
    assert cause in str(refusal(d.root))


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
def test_encodings(encoding, d):
    path = listed(d, ["file", "label"], lambda name, label, i: [name, label], ["café", "€5"])
    path.write_bytes(path.read_text(encoding="utf-8").encode(encoding))
    d.check(load_dataset(d.root))


def test_names_in_a_zip_that_does_not_state_their_encoding(tmp_path):
    d = Download(tmp_path / "in")
    d.images("{label}/{i}.png", ["café", "tea"])
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for path in d.root.rglob("*.png"):
            archive.write(path, f"{path.parent.name.replace('é', '@@')}/{path.name}")
    w.put(tmp_path / "a.zip", (tmp_path / "a.zip").read_bytes().replace(b"caf@@", "café".encode()))
    d.check(load_dataset(tmp_path / "a.zip"))


def test_lists_of_two_classes_with_no_header(d):
    for split in ("train", "test"):
        d.table(f"{split}_split.txt", d.images(f"all/{split[1]} {{i}}.png", "01", split), " ")
    d.check(load_dataset(d.root))


def test_file_column_and_split_column(d):
    rows = [("left", "right", "label", "part")]
    for i, (label, split) in enumerate(zip(PETS * 4, ["train"] * 6 + ["test"] * 2, strict=True)):
        pair = d.image(f"all/l{i}.png"), d.image(f"all/r{i}.png", label, split)
        rows.append((*pair, label, f"{split} run"))
    d.table("pairs.csv", rows)
    follow(d, split_column="part")


def test_a_split_column_that_means_something_else_can_be_turned_off(d):
    listed(d, ["file", "label", "subset"], lambda name, label, i: [name, label, "AB"[i < 4]])
    follow(d)


def test_the_path_may_name_a_table_in_a_folder_beside_the_images(d):
    path = listed(d, ["file", "label"], lambda name, label, i: [name, label], name="meta/new.csv")
    d.table("meta/old.csv", [("file", "label"), ("0.png", "dog"), (d.image("images/x.png"), "cat")])
    d.check(load_dataset(path))
    follow(d)


def test_one_name_in_two_folders(d):
    listed(d, ["file", "label"], lambda name, label, i: [name, label])
    for i in range(8):
        d.image(f"thumbnails/{i}.png")
    follow(d)


@pytest.mark.parametrize(
    "keywords",
    [
        {"include": "*.png"},
        {"include": ["images/?.png"]},
        {"exclude": "**/*.jpg"},
        {"exclude": "a*.jpg, b*.jpg"},
    ],
    ids=str,
)
def test_globs_drop_images_and_their_rows(keywords, d):
    files = d.images("images/{i}.png", PETS) + [(d.image(f"images/{x}.jpg"), "cat") for x in "ab"]
    d.table("labels.csv", [("file", "label"), *files])
    d.check(load_dataset(d.root, **keywords))


def test_several_archives_are_read_together_or_one_is_chosen(tmp_path):
    d = Download(tmp_path / "in")
    d.images("{label}/{i}.png", PETS)
    for name in PETS:
        shutil.make_archive(tmp_path / "out" / name, "zip", d.root / name)
    d.check(load_dataset(tmp_path / "out"))
    shutil.make_archive(tmp_path / "out/both", "gztar", d.root)
    d.check(load_dataset(tmp_path / "out", include="both.tar.gz"))


@pytest.mark.parametrize("spell", ["pixel{}".format, str], ids=["pixel10", "10"])
def test_pixel_columns_are_read_by_name(spell, d):
    order = sorted(range(64), key=str)
    rows = [[label, *d.pixels(label).ravel()[order]] for label in PETS * 4]
    d.table("a.csv", [["label", *map(spell, order)], *rows])
    assert d.questions() == (spell is str)


def test_one_hot_columns_beside_pixels(d):
    rows = [[*(int(label == x) for x in PETS), *d.pixels(label).flat] for label in PETS * 4]
    d.table("a.csv", [[*PETS, *(f"{r}x{c}" for r, c in np.ndindex(8, 8))], *rows])
    d.check(load_dataset(d.root))


@pytest.mark.parametrize("cell", ["{folder}/{name}", "{name}"])
def test_the_work_on_a_table_grows_as_its_rows_though_names_repeat(cell, tmp_path, monkeypatch):
    """Counted in paths looked at."""
    work, image = [], w.encoded(w.GREY["test"][0][0][:2, :2])

    def key(name, plain=sidecars._key):
        work[-1] += 1
        return plain(name)

    def split_on(name, plain=naming.split_on):
        work[-1] += 1
        return plain(name)

    monkeypatch.setattr(sidecars, "_key", key)
    monkeypatch.setattr(naming, "split_on", split_on)
    for count in (20, 200):
        d, rows = Download(tmp_path / str(count)), [("file", "folder", "label")]
        for k, i in np.ndindex(count, 3):
            w.put(d.root / f"f{k}/{i}.png", image)
            rows.append((cell.format(folder=f"f{k}", name=f"{i}.png"), f"f{k}", k % 2))
        work.append(0)
        assert len(load_dataset(d.table("labels.csv", rows), group_by="").train) == 12 * count // 5
    assert work[1] < 11 * work[0]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.transpose(1, 2, 0),
        lambda x: x.transpose(1, 2, 0)[:, :, None],
        lambda x: x,
        lambda x: x.reshape(len(x), -1),
    ],
    ids=["H W N", "H W 1 N", "N H W", "N pixels"],
)
def test_only_svhn_takes_10_for_0(arrange, d):
    labels = np.arange(30) % 10 + 1
    scipy.io.savemat(d.root / "train.mat", {"X": arrange(d.stack(labels)), "y": labels})
    assert d.questions() == (arrange(np.ones((3, 8, 8))).ndim == 2)


@pytest.mark.parametrize(
    "folders",
    [
        ["training", "validation", "training_and_validation"],
        ["validation", "training_and_validation"],
    ],
)
def test_affnist_gives_each_image_once(folders, d):
    labels, has_own = np.arange(6) % 2, "training" in folders
    images = {"training": d.stack(labels, "train")}
    images["validation"] = d.stack(labels, "validation" if has_own else "train")
    images["training_and_validation"] = np.concatenate(list(images.values()))
    images["test"] = d.stack(labels, "test")
    for name in [*folders, "test"]:
        y = np.arange(len(images[name])) % 2
        fields = {
            "image": images[name].reshape(len(y), -1).T,
            "label_int": y,
            "label_one_of_n": np.eye(2)[y].T,
        }
        (d.root / f"{name}_batches").mkdir()
        scipy.io.savemat(d.root / f"{name}_batches/1.mat", {"affNISTdata": fields})
    d.check(load_dataset(d.root))


def test_npy_pairs_also_by_one_of_their_files(d):
    for split in ("train", "test"):
        np.save(d.root / f"X_{split}.npy", d.stack(PETS * 3, split))
        np.save(d.root / f"y_{split}.npy", PETS * 3)
    d.check(load_dataset(d.root))
    d.check(load_dataset(d.root / "X_train.npy"))


def test_a_npy_file_a_class(d):
    for name in PETS:
        np.save(d.root / f"{name}.npy", d.stack([name] * 5).reshape(5, -1))
    follow(d)


def test_hdf5_with_groups_names_and_two_kinds_of_label(d):
    with h5py.File(d.root / "a.h5", "w") as file:
        for split in ("train", "test"):
            file[f"{split}/data"] = d.stack(PETS * 3, split)
            file[f"{split}/coarse_labels"], file[f"{split}/fine_labels"] = [0] * 6, [0, 1] * 3
        file["class_names"] = PETS
    follow(d)


def test_files_of_different_data_sets_are_not_joined_unasked(d):
    np.savez(d.root / "a.npz", x=d.stack([0, 1] * 3), y=[0, 1] * 3)
    np.savez(d.root / "b.npz", x=d.stack([0, 1] * 3), y=[0, 1] * 3)
    follow(d)
    assert len(load_dataset(d.root, **advice(refusal(d.root))[0]).train) == 4


def test_a_format_beside_labelled_images_is_a_question(d):
    d.images("png/{label}/{i}.png", PETS, each=6)
    w.idx(d.root / "raw", w.GREY)
    follow(d)
    assert load_dataset(d.root, **advice(refusal(d.root))[0]).format == "IDX"


def test_cifar_100s_coarse_labels(tmp_path):
    error = refusal(w.cifar_binary(tmp_path, w.COLOUR, fine=True), label_column="coarse_labels")
    assert "only one class to train on, '7'" in str(error)


def test_tfds_applies_viewpoints_and_extra_images(tmp_path, monkeypatch):
    angles = {"label_azimuth": (18, [15, 3]), "label_elevation": (9, [3, 2])}
    data = {**w.GREY, "extra": w.GREY["test"]}
    monkeypatch.setenv("TFDS_DATA_DIR", str(w.tfds(tmp_path, data, "array_record", angles)))
    for axis, first in (("azimuth", 0), ("elevation", 1)):
        dataset = load_dataset("tfds:stripes", norb_viewpoints=axis)
        np.testing.assert_array_equal(dataset.train.images, w.GREY["train"][0][first::2])
        np.testing.assert_array_equal(dataset.test.images, w.GREY["test"][0][1 - first :: 2])
    assert [len(load_dataset("tfds:stripes", svhn_extra=x).train) for x in (False, True)] == [
        12,
        18,
    ]


@pytest.mark.parametrize(
    "write", [w.idx, w.npz, w.parquet, w.pixel_csv, w.folder, w.label_table, w.norb]
)
@pytest.mark.parametrize(
    "key, value",
    [("svhn_extra", True), ("label_column", "zz"), ("file_column", "zz"), ("split_column", "zz")],
)
def test_no_reader_ignores_an_option(write, key, value, tmp_path):
    with pytest.raises(UserError, match=f"data.{key}"):
        load_dataset(write(tmp_path, w.GREY), **{key: value})


@pytest.mark.parametrize(
    "keywords, cause",
    [
        ({"norb_viewpoints": "azimuth"}, "data.norb_viewpoints does not apply"),
        ({"label_pattern": "(a"}, "no regular expression"),
        ({"label_pattern": "(zebra)"}, "matches no file's name"),
        ({"label_pattern": "a", "label_column": "b"}, "not both"),
        ({"include": "zebra"}, "data.include"),
        ({"window": (5, 5)}, "LOW,HIGH"),
        ({"window": 5}, "LOW,HIGH"),
    ],
)
def test_settings_that_cannot_work(keywords, cause, tmp_path):
    assert cause in str(refusal(w.folder(tmp_path, w.GREY), **keywords))


def test_two_formats_in_one_folder_are_a_question_unless_one_is_the_original(d):
    np.savez(d.root / "a.npz", x=d.stack([0, 1] * 3), y=[0, 1] * 3)
    d.table("losses.csv", [[0.5, 0.4, 0.3, 0.2, 0.1]] * 2)
    d.check(load_dataset(d.root))
    w.pixel_csv(d.root, w.GREY)
    follow(d)
    assert load_dataset(w.idx(d.root, w.GREY)).format == "IDX"


def test_a_named_table_may_give_whole_paths(d):
    rows = [(d.root / "far" / name, label) for name, label in d.images("far/{i}.png", PETS)]
    d.check(load_dataset(d.table("near/a.csv", rows)))


def test_a_class_that_is_zipped_beside_others_is_named(d):
    d.images("{label}/{i}.png", PETS)
    shutil.make_archive(d.root / "bird", "zip", d.root / "cat")
    assert "not unpacked (1): bird.zip" in " ".join(load_dataset(d.root).notes)


def test_one_of_two_prepared_tfds_sets(tmp_path):
    shutil.copytree(w.tfds(tmp_path, w.GREY, "array_record") / "stripes", tmp_path / "others")
    assert len(load_dataset(tmp_path, **advice(refusal(tmp_path))[0]).train) == 12


def test_class_names_beside_labels_that_count_from_one(d):
    arrays = {"X": d.stack(PETS * 3), "y": [1, 2] * 3, "class_names": np.array(PETS, object)}
    scipy.io.savemat(d.root / "a.mat", arrays)
    d.check(load_dataset(d.root))


def test_a_table_of_predictions_does_not_replace_the_folders_classes(d):
    rows = [
        (name, "dog" if name == "0.png" else x) for name, x in d.images("{label}/{i}.png", PETS)
    ]
    d.table("predicted.csv", [("path", "label"), *rows])
    follow(d)


def test_arrays_that_go_with_image_files_are_no_examples(d):
    for name, label in d.images("{label}/{i}.png", PETS, each=6):
        np.save(d.root / label / name[:-4], d.pixels())
    d.check(load_dataset(d.root))


def test_a_npy_file_an_image(d):
    for i, label in enumerate(PETS * 4):
        (d.root / label).mkdir(exist_ok=True)
        np.save(d.root / label / f"{i}.npy", d.pixels(label)[None].repeat(5, 0) / 9)
    dataset = load_dataset(d.root)
    d.check(dataset)
    assert dataset.image_shape == (8, 8, 5)


def test_a_networks_weights_beside_a_few_images_are_no_data(d):
    d.images("{label}/{i}.png", PETS)
    with h5py.File(d.root / "model.h5", "w") as file:
        file["kernel"], file["bias"], file["dense"] = np.ones((3, 3, 3, 8)), range(8), np.eye(8)
    d.check(load_dataset(d.root))


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_named_label_columns_that_disagree_are_asked_about_and_never_read_as_values(form, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8)
    labels = {"class": [*"ab"] * 6, "target": [*"xyz"] * 4}
    path = tmp_path / f"table.{form}"
    if form == "csv":
        rows = zip(*labels.values(), *images.reshape(12, -1).T, strict=True)
        lines = [[*labels, *(f"pixel{i}" for i in range(64))], *rows]
        path.write_text("\n".join(",".join(map(str, line)) for line in lines))
    else:
        table = pa.table({"image": [w.encoded(image) for image in images], **labels})
        pq.write_table(table, path)
    with pytest.raises(UserError, match=r"label_column=target"):
        load_dataset(path)
    dataset = load_dataset(path, label_column="target")
    assert (dataset.class_names, dataset.image_shape) == ([*"xyz"], (8, 8, 1))
