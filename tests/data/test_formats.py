from functools import partial

import numpy as np
import pytest
from PIL import Image

from tests.data import writers as w
from widecaps_jax.data import decode, description, load_dataset
from widecaps_jax.reports import scarcity

GREY_FORMS = {
    "idx": w.idx,
    "idx, gzipped in secret": partial(w.idx, pattern="{split}-{kind}.idx{rank}-ubyte", zipped=True),
    "idx, not gzipped after all": partial(w.idx, pattern="{split}-{kind}.gz"),
    "idx, each in its folder": partial(
        w.idx, pattern="{split}-{kind}-idx{rank}-ubyte/{split}-{kind}-idx{rank}-ubyte"
    ),
    "idx, both forms": w.torchvision_idx,
    "idx, one file named": lambda root, data: w.idx(root, data) / "train-images-idx3-ubyte",
    "affnist": w.affnist,
    "npz, no channel axis": partial(w.npz, images=lambda x: x[..., 0]),
    "csv, from a spreadsheet": partial(w.pixel_csv, **w.EXCEL),
    "csv, UTF-16, label last": partial(
        w.pixel_csv, label_last=True, separator="\t", encoding="utf-16"
    ),
    "csv, zipped": w.archived(w.pixel_csv, "zip"),
    "folder, grey": w.folder,
}
COLOUR_FORMS = {
    "cifar": w.cifar_python,
    "cifar, protocol 4": partial(w.cifar_python, protocol=4),
    "cifar-100, protocol 5": partial(w.cifar_python, fine=True, protocol=5),
    "cifar, tar.gz": w.archived(w.cifar_python, "gztar"),
    "cifar, binary": w.cifar_binary,
    "cifar-100, binary": partial(w.cifar_binary, fine=True),
    "cifar, binary, folder of a tar.gz": lambda root, data: (
        w.archived(w.cifar_binary, "gztar")(root, data).parent
    ),
    "svhn": w.svhn,
    "npz": w.npz,
    "npz, medmnist": partial(w.npz, labels=lambda y: y[:, None], keys=("{}_images", "{}_labels")),
    "npz, floats, channels first": partial(w.npz, images=lambda x: x.transpose(0, 3, 1, 2) / 255),
    "npz, one-hot": partial(w.npz, labels=lambda y: np.eye(3)[y]),
    "npz, strings": partial(w.npz, labels=lambda y: y.astype(str)),
    "parquet": w.parquet,
    "parquet, other columns": partial(w.parquet, image="image", label="fine_label"),
    "csv": w.pixel_csv,
    "folder, littered": partial(w.folder, litter=True),
    "folder, capitals": partial(w.folder, splits=("Train", "TEST"), suffix=".BMP", kind="bmp"),
    "folder, val for test": partial(
        w.folder, splits=("a/seg_train/seg_train", "a/val"), suffix=".webp", kind="webp"
    ),
    "folder, no extensions": partial(w.folder, suffix="", kind="tiff"),
    "folder, zipped": w.archived(w.folder, "zip", litter=True),
    "table": w.label_table,
    "table, bare": partial(w.label_table, suffix="", header=False),
    "table, from a spreadsheet": partial(w.label_table, split_column=True, **w.EXCEL),
    "table, named itself": lambda root, data: (
        w.label_table(root, data, split_column=True) / "labels.csv"
    ),
    "tfds, by its folder": partial(w.tfds, file_format="array_record"),
}


def assert_holds(dataset, data, names=w.NAMES):
    assert dataset.class_names == names and dataset.validation is None
    for split, (images, labels) in data.items():
        np.testing.assert_array_equal(np.asarray(dataset.splits[split].images), images, strict=True)
        np.testing.assert_array_equal(dataset.splits[split].labels, labels)


@pytest.mark.parametrize("form", GREY_FORMS | COLOUR_FORMS)
def test_every_form_gives_the_same_arrays(form, tmp_path):
    data = w.GREY if form in GREY_FORMS else w.COLOUR
    assert_holds(load_dataset((GREY_FORMS | COLOUR_FORMS)[form](tmp_path, data)), data)


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record", "parquet"])
def test_tfds_by_name(file_format, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(w.tfds(tmp_path, w.COLOUR, file_format)))
    assert_holds(load_dataset("tfds:stripes"), w.COLOUR)


def test_tfrecord_framing_is_tensorboards(tmp_path):
    from tensorboardX.record_writer import RecordWriter

    writer = RecordWriter(str(tmp_path / "records"))
    writer.write(b"some bytes")
    writer.close()
    assert (tmp_path / "records").read_bytes() == w.frame(b"some bytes")


@pytest.mark.parametrize("zipped", [False, True])
def test_smallnorb_and_its_viewpoints(zipped, tmp_path):
    names = ["animal", "human", "airplane", "truck", "car"]
    assert_holds(load_dataset(w.norb(tmp_path, w.GREY, zipped)), w.GREY, names)
    halves = {split: (x[i::2], y[i::2]) for i, (split, (x, y)) in enumerate(w.GREY.items())}
    for axis in ("azimuth", "elevation"):
        assert_holds(load_dataset(tmp_path, norb_viewpoints=axis), halves, names)


def test_svhn_extra_only_on_request(tmp_path):
    assert len(load_dataset(w.svhn(tmp_path, w.COLOUR), svhn_extra=True).train) == 18


def test_labels_that_start_at_one(tmp_path):
    assert_holds(
        load_dataset(w.npz(tmp_path, w.GREY, labels=lambda y: y + 1)), w.GREY, ["1", "2", "3"]
    )


def test_classes_sort_as_numbers_then_text_and_may_miss_a_split(tmp_path):
    x, y = w.GREY["test"]
    w.folder(
        tmp_path,
        {"train": w.GREY["train"], "test": (x[2:], y[2:])},
        names=["10", "cafe\u0301 au lait", "2"],
    )
    w.folder(tmp_path, w.GREY, ["valid"], ["10", "caf\u00e9 au lait", "2"])
    dataset = load_dataset(tmp_path)
    assert dataset.class_names == ["2", "10", "caf\u00e9 au lait"]
    assert set(dataset.test.labels) == {0, 2} and len(dataset.validation) == 12


def test_class_folders_alone_get_a_stratified_split_and_a_class_may_be_called_train(tmp_path):
    w.folder(tmp_path, w.GREY, ["vehicles"], ["car", "test tube", "train"])
    w.put(tmp_path / "preview.png", w.encoded(w.GREY["test"][0][0]))
    dataset = load_dataset(tmp_path)
    assert dataset.class_names == ["car", "test tube", "train"] and list(dataset.test.labels) == [
        0,
        1,
        2,
    ]
    assert not any("identical" in doubt for doubt in description.leak_warnings(dataset))
    np.testing.assert_array_equal(load_dataset(tmp_path).test.images, dataset.test.images)
    assert "preview.png" in " ".join(description.describe(dataset))


def test_pixel_csv_with_a_remarks_column_and_labels_as_spreadsheets_write_them(tmp_path):
    labels = ["0", "0.0", "0.00E+00", "\uff11", "1", "1", "l", "L"]
    rows = [
        ["label", "pixel1", "pixel2", "pixel3", "pixel4", "remark"],
        *([y, 9, 2, 3, 4, "ok" * (y == "1")] for y in labels),
    ]
    dataset = load_dataset(w.put(tmp_path / "a.csv", w.csv_bytes(rows)))
    assert dataset.class_names == ["0", "1", "L", "l"] and dataset.image_shape == (2, 2, 1)
    assert [text.partition(": ")[2] for text in scarcity.warnings(dataset)] == [
        "'L' and 'l'.",
        "'L', 'l'.",
    ]


@pytest.mark.parametrize(
    "image, kind, expected",
    [
        (Image.new("RGBA", (5, 3), (255, 0, 0, 0)), "png", (255, 255, 255)),
        (Image.new("LA", (5, 3), (0, 128)), "png", (127, 127, 127)),
        (Image.new("CMYK", (5, 3), (255, 0, 0, 0)), "tiff", (0, 255, 255)),
        (Image.new("1", (5, 3), 1), "png", (255, 255, 255)),
        (Image.new("I;16", (5, 3), 100 * 257), "png", (100, 100, 100)),
        (Image.new("F", (5, 3), 0.2), "tiff", (51, 51, 51)),
        (Image.new("RGB", (5, 3), (0, 51, 255)).convert("P"), "png", (0, 51, 255)),
    ],
    ids=lambda x: getattr(x, "mode", ""),
)
def test_image_modes(image, kind, expected):
    decoded = decode.decode_chunk([decode.Stored("x", w.encoded(image, kind))], (4, 4, 3))
    np.testing.assert_array_equal(decoded.pixels, np.full((1, 4, 4, 3), expected))


@pytest.mark.parametrize("kind", ["png", "tiff", "webp"])
def test_exif_orientation_is_applied(kind):
    exif, image = Image.Exif(), w.COLOUR["train"][0][0]
    exif[0x0112] = 6
    content = w.encoded(np.rot90(image), kind, exif=exif, lossless=True)
    np.testing.assert_array_equal(
        decode.decode_chunk([decode.Stored("x", content)], image.shape).pixels[0], image
    )
