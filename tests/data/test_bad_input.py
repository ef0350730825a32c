import os
import pickle
import shutil
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest

from tests.data import fuzz
from tests.data import writers as w
from widecaps_jax import UserError
from widecaps_jax.data import limits, load_dataset


def cut(root, name, keep=-9):
    (root / name).write_bytes((root / name).read_bytes()[:keep])
    return root


def add(root, name, content):
    w.put(root / name, content)
    return root


def escaping_zip(root):
    with zipfile.ZipFile(root / "a.zip", "w") as archive:
        archive.writestr("../escaped.png", b"x")
    return root


def escaping_link(root):
    link = tarfile.TarInfo("a/b.png")
    link.type, link.linkname = tarfile.SYMTYPE, "../../elsewhere"
    with tarfile.open(root / "a.tar", "w") as archive:
        archive.addfile(link)
    return root


def huge_png():
    content = bytearray(w.encoded(w.GREY["test"][0][0]))
    content[16:24] = struct.pack(">II", 20000, 20000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


def empty_test_folder(root):
    (w.folder(root, w.GREY, ["train"]) / "test/0").mkdir(parents=True)
    return root


def two_data_sets(root):
    w.idx(root / "a", w.GREY)
    w.idx(root / "b", {split: (255 - x, y) for split, (x, y) in w.GREY.items()})
    return root


CASES = {
    "does not exist": lambda r: r / "missing",
    "no data in a known format": lambda r: add(r, "notes.txt", b"hello"),
    "t10k-images.*promises": lambda r: cut(w.idx(r, w.GREY), "t10k-images-idx3-ubyte"),
    "t10k-images.*cannot be read": lambda r: cut(
        w.idx(r, w.GREY, zipped=True), "t10k-images-idx3-ubyte"
    ),
    "promises 79,228,162": lambda r: add(r, "train", b"\0\0\x08\x03" + b"\xff" * 12),
    "12 examples but 11 labels": lambda r: w.npz(r, w.GREY, labels=lambda y: y[1:]),
    "no labels file": lambda r: add(r, "train-images", w.idx_bytes(w.GREY["train"][0][..., 0])),
    "only one class": lambda r: w.npz(r, w.GREY, labels=np.zeros_like),
    "data.npz has no examples": lambda r: w.npz(
        r, {**w.GREY, "test": tuple(a[:0] for a in w.GREY["test"])}
    ),
    "test split is empty": empty_test_folder,
    "training lacks: 'dog'": lambda r: add(
        w.folder(r, w.GREY), "test/dog/1.png", w.encoded(w.GREY["test"][0][0])
    ),
    "NaN": lambda r: w.npz(r, w.GREY, images=lambda x: x * np.nan),
    "data.axes=NDHW": lambda r: w.npz(r, w.GREY, images=lambda x: x.repeat(30, -1)),
    "volumes: a/1.nrrd": lambda r: add(r, "a/1.nrrd", b"\x5c\1\0\0"),
    "member that points outside": escaping_zip,
    "link that points outside": escaping_link,
    "cannot be unpacked": lambda r: cut(
        w.archived(w.folder, "zip")(r, w.GREY).parent, "download", 3000
    ),
    "big.png.*250,000,000 pixels": lambda r: add(
        w.folder(r, w.GREY), "train/0/big.png", huge_png()
    ),
    "not allowed": lambda r: add(r, "data_batch_1", pickle.dumps({b"data": os.getcwd})),
    "test_batch.bin is not a whole": lambda r: cut(
        w.cifar_binary(r, w.COLOUR), "cifar-10-batches-bin/test_batch.bin"
    ),
    "test_32x32.mat is not a whole": lambda r: cut(w.svhn(r, w.COLOUR), "test_32x32.mat", 500),
    "not a whole Parquet": lambda r: cut(
        w.parquet(r, w.COLOUR), "data/test-00000-of-00002.parquet"
    ),
    "mnist_test.csv line 7 has": lambda r: cut(w.pixel_csv(r, w.GREY), "mnist_test.csv", -100),
    "gone.png: No such file": lambda r: add(
        w.label_table(r, w.GREY), "test.csv", b"file,label\n0.png,0\ngone.png,1\n"
    ),
    "no data in a known format.*a.csv": lambda r: add(
        r, "a.csv", b"label,pixel0,pixel1,pixel2,pixel3\n"
    ),
    "line 2 has a value that is missing": lambda r: add(
        r, "a.csv", b"label,t1,t2,t3,t4,t5\n1,5,nan,7,9,3\n0,5,6,7,9,3\n"
    ),
    "test.csv is not plain text.*data.exclude=/test.csv": lambda r: add(
        w.label_table(r, w.GREY), "test.csv", b"file,label\n0.png,0\n\1\2\3\4\5\6,1\n"
    ),
    "has no labels": lambda r: add(r, "1.png", w.encoded(w.GREY["test"][0][0])),
    "different data sets": two_data_sets,
    "Did you mean 'mnist'": lambda r: "tfds:mnsit",
    "not prepared.*tfds": lambda r: "tfds:mnist",
}


@pytest.mark.parametrize("message", CASES)
def test_bad_input_names_its_cause(message, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    with pytest.raises(UserError, match=f"(?s){message}") as caught:
        load_dataset(CASES[message](tmp_path))
    assert str(caught.value).count("\n") == len(caught.value.options)


def test_unreadable_images_are_all_named_or_skipped(tmp_path):
    cut(w.folder(tmp_path, w.GREY), "train/1/5.png", 200)
    for i in range(21):
        w.put(tmp_path / f"test/0/bad{i}.jpg", b"")
    with pytest.raises(UserError, match=r"22 of the examples.*5\.png.*bad18\.jpg.* and 2 more"):
        load_dataset(tmp_path)
    dataset = load_dataset(tmp_path, skip_bad_files=True)
    for found, whole in zip(
        (dataset.train.images, dataset.train.labels), w.GREY["train"], strict=True
    ):
        np.testing.assert_array_equal(found, np.delete(whole, 5, axis=0))
    assert len(dataset.test) == 6 and "Skipped 22" in dataset.notes[-1]


@pytest.mark.parametrize(
    "limit, kind", [("ARCHIVE_BYTES", "zip"), ("ARCHIVE_MEMBERS", "tar"), ("CLASSES", "zip")]
)
def test_limits(limit, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(UserError, match="limit"):
        load_dataset(shutil.make_archive(tmp_path / "a", kind, w.folder(tmp_path / "in", w.GREY)))


@pytest.mark.parametrize("name", fuzz.FORMATS)
def test_damaged_files_give_arrays_or_our_own_error(name, tmp_path):
    outcomes = fuzz.fuzz(name, tmp_path, rounds=60)
    assert outcomes["refused"] > 0 and outcomes.total() == 60


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_value_beyond_float32_is_refused_with_its_line(tmp_path):
    add(tmp_path, "a.csv", b"label,t1,t2,t3,t4,t5\n1,5,6,7,9,3\n0,5,1e39,7,9,3\n")
    with pytest.raises(UserError, match=r"line 3 .* in float32"):
        load_dataset(tmp_path)
