"""Deep values, bands, and the formats that hold them."""

import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image

from tests.data import writers as w
from tests.data.downloads import refusal
from widecaps_jax.data import decode, inputs, load_dataset, named
from widecaps_jax.data.scale import Scale

DEEP = {
    "12 bits in 16": lambda x: x.astype("u2") * 16,
    "16 bits": lambda x: x.astype("u2") * 257,
    "Hounsfield": lambda x: x.astype("i2") * 8 - 1000,
    "small floats": lambda x: x.astype("f4") / 1e5,
    "from -1 to 1": lambda x: x.astype("f4") / 127.5 - 1,
    "large integers": lambda x: x.astype("i4") * 1000,
}


def files(root, write, suffix, data=w.GREY):
    for split, (images, labels) in data.items():
        for i, (image, label) in enumerate(zip(images, labels, strict=True)):
            (root / split / str(label)).mkdir(parents=True, exist_ok=True)
            write(root / split / str(label) / f"{i}{suffix}", image)
    return root


def assert_scaled(dataset, data=w.GREY, within=0):
    for split, (images, _) in data.items():
        np.testing.assert_allclose(np.rint(dataset.splits[split].images), images, atol=within)


def dicom(path, values, kind="MONOCHROME2", **tags):
    data = pydicom.Dataset()
    data.SOPClassUID, data.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2"
    data.set_pixel_data(values, kind, 12 if values.itemsize == 2 else 8)
    data.update(tags)
    data.save_as(path, enforce_file_format=True)


@pytest.mark.parametrize("kind", DEEP)
def test_deep_arrays_and_files_keep_all_their_levels(kind, tmp_path):
    assert_scaled(load_dataset(w.npz(tmp_path, w.GREY, images=DEEP[kind])))
    root = files(tmp_path / "tiff", lambda p, x: tifffile.imwrite(p, DEEP[kind](x[..., 0])), ".tif")
    assert_scaled(load_dataset(root))
    assert load_dataset(root).scale == load_dataset(tmp_path / "data.npz").scale


@pytest.mark.parametrize("white, stray", [(1, 1.01), (1, 40), (4080, 65535)])
def test_one_stray_pixel_does_not_decide_the_range(white, stray, tmp_path):
    data = {split: (x / 255 * white, y) for split, (x, y) in w.GREY.items()}
    data["train"][0][0, 0, 0] = stray
    expected = {split: (x.copy(), y) for split, (x, y) in w.GREY.items()}
    expected["train"][0][0, 0, 0] = 255
    assert_scaled(load_dataset(w.npz(tmp_path, data)), expected)


def test_only_training_images_decide_the_range(tmp_path):
    (x, y), (x_test, y_test) = w.GREY.values()
    data = {"train": (x * np.int16(4), y), "test": (x_test * np.int16(8), y_test)}
    root = files(tmp_path / "tiff", lambda path, x: tifffile.imwrite(path, x[..., 0]), ".tif", data)
    for dataset in (load_dataset(w.npz(tmp_path, data)), load_dataset(root)):
        assert dataset.scale == Scale((0, 1020), "int16", True, photographs=False)
        np.testing.assert_array_equal(dataset.test.images, np.minimum(x_test * np.int16(2), 255))


@pytest.mark.parametrize("write", [w.npz, w.folder])
def test_a_window_applies_to_8_bits_too(write, tmp_path):
    expected = {s: ((x.astype(int) * 3 - 300).clip(0, 255), y) for s, (x, y) in w.GREY.items()}
    assert_scaled(load_dataset(write(tmp_path, w.GREY), window=(100, 185)), expected)


@pytest.mark.parametrize("bands", [2, 4, 13])
def test_any_number_of_bands(bands, tmp_path):
    data = {s: (np.tile(x, 5)[..., :bands], y) for s, (x, y) in w.COLOUR.items()}
    first = {s: (np.moveaxis(x, -1, 1), y) for s, (x, y) in data.items()}
    for arrays in (data, first):
        assert_scaled(load_dataset(w.npz(tmp_path, arrays)), data)
    assert load_dataset(tmp_path, image_size=9).image_shape == (9, 9, bands)
    for layout, arrays in (("contig", data), ("separate", first)):

        def write(path, x, layout=layout):
            tifffile.imwrite(path, x * np.uint16(9), photometric="minisblack", planarconfig=layout)

        assert_scaled(load_dataset(files(tmp_path / layout, write, ".tif", arrays)), data)


def test_deep_colour_in_tiff_and_png(tmp_path):
    def png(path, x):
        rows = b"".join(b"\0" + row.tobytes() for row in (x * np.uint16(4)).astype(">u2"))
        chunks = [
            b"IHDR" + struct.pack(">II5B", 32, 32, 16, 2, 0, 0, 0),
            b"IDAT" + zlib.compress(rows),
            b"IEND",
        ]
        framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))

    for suffix, write in (
        (".png", png),
        (".tif", lambda p, x: tifffile.imwrite(p, x * np.uint16(4))),
    ):
        assert_scaled(load_dataset(files(tmp_path / suffix[1:], write, suffix, w.COLOUR)), w.COLOUR)


def test_dicom_is_rescaled_and_monochrome1_is_inverted(tmp_path):
    def write(path, x):
        values, way = x[..., 0] * np.uint16(8), int(path.name) % 3
        if way == 0:
            dicom(path, values, RescaleSlope=1, RescaleIntercept=-1024)
        elif way == 1:
            dicom(path, values // 2 + 12, RescaleSlope=2, RescaleIntercept=-1048)
        else:
            dicom(path, 4095 - values, "MONOCHROME1", RescaleSlope=1, RescaleIntercept=-1024)

    dataset = load_dataset(files(tmp_path, write, ""))
    assert_scaled(dataset)
    assert dataset.scale.window == (-1024, 1016)


@pytest.mark.parametrize(
    "suffix, write, within",
    [
        (".heic", lambda p, x: pillow_heif.from_pillow(x).save(p, quality=-1), 1),
        (".avif", lambda p, x: x.save(p, quality=100), 1),
        (".pnm", lambda p, x: x.save(p, "ppm"), 0),
        (".pbm", lambda p, x: x.convert("1").save(p), 0),
    ],
    ids=["heic", "avif", "pnm", "pbm"],
)
def test_other_picture_formats_with_or_without_their_ending(suffix, write, within, tmp_path):
    data = {
        s: (np.where(x[:3] > 127, 255, 0).astype("u1"), [0, 1, 1]) for s, (x, _) in w.GREY.items()
    }
    files(tmp_path, lambda path, x: write(path, Image.fromarray(x[..., 0])), suffix, data)
    (tmp_path / f"train/1/2{suffix}").rename(tmp_path / "train/1/2")
    found = np.asarray(load_dataset(tmp_path).train.images[..., :1], int)
    np.testing.assert_allclose(found, data["train"][0], atol=within)


@pytest.mark.parametrize(
    "write", [dicom, tifffile.imwrite, lambda p, x: tifffile.imwrite(p, x, metadata=None)]
)
def test_a_volume_is_refused(write, tmp_path):
    files(tmp_path, lambda path, x: write(path, x[None, ..., 0].repeat(5, 0)), "")
    assert "it is a volume" in str(refusal(tmp_path))


@pytest.mark.parametrize(
    "library, extra, head",
    [
        ("pydicom", "dicom", bytes(128) + b"DICM"),
        ("tifffile", "tiff", b"II*\0" + bytes(20)),
        ("pillow_heif", "heic", b"\0\0\0\x18ftypheic"),
        ("h5py", "hdf5", b"\x89HDF\0\0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_missing_library_is_named_and_not_skipped(library, extra, head, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    files(tmp_path, lambda path, _: path.write_bytes(head), "")
    assert f"extra [{extra}]" in str(refusal(tmp_path, skip_bad_files=True))


def test_a_file_is_predicted_on_in_the_window_of_training(tmp_path):
    tifffile.imwrite(path := tmp_path / "dark.tif", np.full((4, 4), 200, "u2"))
    for scale, level in ((Scale((0, 1000), "uint16"), 51), (Scale((0, 65535), "uint16", True), 1)):
        assert (decode.decode_chunk([str(path)], (4, 4, 1), scale).pixels == level).all()


def test_floats_are_neither_rounded_nor_darkened_by_a_few_above_one():
    x = np.linspace(0, 1, 128).reshape(2, 8, 8, 1)
    for given, expected in ((x, x * 255), (x * 1.02, x * 260.1), (x * 255, x * 255)):
        found = inputs.scaled(given, inputs.Intake([(8, 8, 1)], Scale()))
        np.testing.assert_allclose(found, expected.clip(0, 255), atol=1e-3)
    grey = inputs.scaled(np.full((1, 5, 5, 3), 0.101), inputs.Intake([(8, 8, 1)], Scale()))
    np.testing.assert_allclose(grey, np.full((1, 8, 8, 1), 25.755), atol=1e-3)


def test_inverted_images_are_told_from_any_one_class():
    dataset = load_dataset(named.fetch(named.SAMPLE))
    known, test = inputs.statistics(dataset.train.images), dataset.test
    batches = [test.images, *(test.images[test.labels == k] for k in range(10))]
    batches += np.split(test.images[:100], 100)
    assert sum(bool(inputs.unlike_training(x, known, 2, Scale())) for x in batches) == 0
    assert all(inputs.unlike_training(255 - x, known, 2, Scale()) for x in batches)


def test_a_table_with_columns_for_red_green_and_blue_holds_colour_images(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (10, 4, 4, 3))
    header = ",".join(["label", *(f"{band}{i}" for band in "bgr" for i in range(16))])
    rows = np.c_[np.arange(10) % 2, images[..., ::-1].transpose(0, 3, 1, 2).reshape(10, -1)]
    np.savetxt(tmp_path / "a.csv", rows, "%d", ",", header=header, comments="")
    assert {x.tobytes() for x in load_dataset(tmp_path).pooled().images[:]} == {
        x.tobytes() for x in images.astype("u1")
    }


def test_a_colour_model_lays_a_fourth_band_on_white():
    half_red = np.full((1, 2, 2, 4), [255, 0, 0, 128], np.uint8)
    found = inputs.scaled(half_red, inputs.Intake([(2, 2, 3)], Scale()))
    assert found[0, 0, 0].tolist() == [255, 127, 127]
