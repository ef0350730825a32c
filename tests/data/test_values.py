"""Deep data stays deep, every format gives the same picture, and axes are never guessed."""

import io
import struct
import zlib

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from tests.data.downloads import refusal
from widecaps_jax import UserError
from widecaps_jax.data import axes, decode, load_dataset, tables
from widecaps_jax.data.scale import Scale

RNG = np.random.default_rng(0)
NOISE = np.random.default_rng(1).random((24, 8, 8), np.float32)


def paths(root, suffix):
    for i in range(len(NOISE)):
        (path := root / "ab"[i % 2] / f"{'xy'[i % 2]}{i}{suffix}").parent.mkdir(exist_ok=True)
        yield i, path


def pixels(path):
    return np.asarray(decode.open_image(str(path)))


def dicom(path, stored, bits=12, look="MONOCHROME2", preamble=True, **tags):
    file = pydicom.Dataset()
    file.set_pixel_data(stored.astype(np.uint16), look, bits)
    file.update({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.1", "Modality": "CR", **tags})
    if preamble:
        file.save_as(path, enforce_file_format=True)
    else:
        del file.file_meta
        file.save_as(path, implicit_vr=True, little_endian=True)
    return path


def test_each_band_has_its_own_scale_and_nothing_is_rounded(tmp_path):
    x = np.stack([4000 * NOISE] * 4 + [2 * NOISE - 1], -1)
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(24) % 2)
    images = load_dataset(tmp_path / "a.npz").train.images
    np.testing.assert_allclose(images[..., 4], images[..., 0], atol=0.01)
    assert np.ptp(images[..., 4]) > 250 and len(np.unique(images[..., 4])) > 1000


def test_floats_that_are_bytes_stay_bytes_in_memory(tmp_path):
    np.savez(tmp_path / "a.npz", x=(255 * NOISE).round() / 255, y=np.arange(24) % 2)
    assert load_dataset(tmp_path / "a.npz").train.images.dtype == np.uint8


def test_the_window_each_scales_every_example_by_itself(tmp_path):
    np.savez(
        tmp_path / "a.npz", x=NOISE * np.logspace(0, 6, 24)[:, None, None], y=np.arange(24) % 2
    )
    images = load_dataset(tmp_path / "a.npz", window="each").train.images
    np.testing.assert_allclose(np.ptp(images, (1, 2, 3)), 255, atol=1e-3)


def test_a_declared_no_data_value_has_no_say_in_the_scale(tmp_path):
    for i, path in paths(tmp_path, ".tif"):
        values = np.where(np.eye(8) * (i % 3 == 0), -9999, 0.6 * NOISE[i]).astype("f4")
        tifffile.imwrite(path, values, extratags=[(42113, "s", 0, "-9999", True)])
    np.testing.assert_allclose(load_dataset(tmp_path).scale.window, (0, 0.6), atol=0.01)


def test_dicom_files_of_different_depths_are_equally_bright(tmp_path):
    for i, path in paths(tmp_path, ".dcm"):
        bits = (10, 12, 16)[i % 3]
        dicom(path, (2**bits - 1) * NOISE[i], bits, WindowCenter=2**bits // 2, WindowWidth=2**bits)
    assert np.abs(load_dataset(tmp_path).train.images.mean((1, 2, 3)) - 128).max() < 40


def test_dicom_takes_the_standards_steps_in_order(tmp_path):
    stored, table, step, group = np.arange(4).reshape(2, 2), *(pydicom.Dataset() for _ in "abc")
    table.add_new("LUTDescriptor", "US", [4, 0, 16])
    table.add_new("LUTData", "US", [0, 1, 10, 100])
    path = dicom(tmp_path / "a.dcm", stored, 2, "MONOCHROME1", ModalityLUTSequence=[table])
    assert pixels(path).ravel().tolist() == [100, 99, 90, 0]
    step.RescaleSlope, step.RescaleIntercept = 2, -1000
    group.PixelValueTransformationSequence = [step]
    path = dicom(tmp_path / "b.dcm", stored, SharedFunctionalGroupsSequence=[group])
    assert pixels(path).ravel().tolist() == [-1000, -998, -996, -994]
    assert pixels(dicom(tmp_path / "c.dcm", stored, preamble=False)).ravel().tolist() == [
        0,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize(("kind", "bands"), [(4, 2), (6, 4)])
def test_a_deep_png_with_alpha_keeps_its_low_bytes(kind, bands):
    values = RNG.integers(0, 2**16, (3, 5, bands)).astype(">u2")
    values[..., -1], values[0, 0, -1] = 65535, 0
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 5, 3, 16, kind, 0, 0, 0), b"IDAT" + rows, b"IEND"]
    content = b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )
    values[0, 0] = 65535
    found = decode.open_image(decode.Stored("x", b"\x89PNG\r\n\x1a\n" + content))
    np.testing.assert_array_equal(found, values[..., :-1])


@pytest.mark.parametrize("look", ["minisblack", "miniswhite", "palette"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_a_tiff_is_the_same_picture_at_every_depth(look, orientation):
    grey, found = (255 * NOISE[0, :4]).astype("u1"), []
    for values in (grey, grey.astype("u2") * 257):
        ramp = np.linspace(65535, 0, 256**values.itemsize).round().astype("u2")
        options = {"colormap": np.stack([ramp] * 3)} if look == "palette" else {}
        tags = [(274, "H", 1, orientation, True)]
        tifffile.imwrite(file := io.BytesIO(), values, photometric=look, extratags=tags, **options)
        shape = (*((8, 4) if orientation > 4 else (4, 8)), 1)
        item = decode.Stored("x", file.getvalue())
        found.append(decode.decode_chunk([item], shape, Scale((0, 65535), "uint16")).pixels[0])
    np.testing.assert_allclose(*found, atol=1)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((427,), (427, 1)),
        ((500, 3), (500, 3)),
        ((12, 1000), (1000, 12)),
        ((1, 2048), (2048, 1)),
        ((28, 28), (28, 28, 1)),
        ((3, 20, 30), (20, 30, 3)),
        ((12, 12, 12), (12, 12, 12, 1)),
        ((1, 10, 12, 14), (10, 12, 14, 1)),
    ],
)
def test_a_shape_that_leaves_no_doubt_needs_no_axes(shape, expected):
    assert axes.arranged(RNG.normal(size=(2, *shape)), "x").shape[1:] == expected


@pytest.mark.parametrize(
    ("shape", "readings"),
    [
        ((1024,), {"NL": (1024, 1), "NHW": (32, 32, 1)}),
        ((25, 25, 30), {"NHWC": (25, 25, 30), "NDHW": (25, 25, 30, 1)}),
        ((22, 400), {"NCL": (400, 22), "NHW": (22, 400, 1)}),
    ],
)
def test_a_doubtful_shape_asks_for_its_axes(shape, readings, tmp_path):
    np.savez(path := tmp_path / "a.npz", x=RNG.normal(size=(10, *shape)), y=np.arange(10) % 2)
    with pytest.raises(UserError) as error:
        load_dataset(path)
    for order, expected in readings.items():
        assert f"--config.data.axes={order} " in str(error.value)
        assert load_dataset(path, axes=order).image_shape == expected


@pytest.mark.parametrize("length", [50, 63, 64])
@pytest.mark.parametrize("place", [0, -1])
def test_a_table_of_signals_has_its_class_first_or_last(length, place, tmp_path):
    x, y = RNG.normal(size=(20, length)).round(4), np.arange(20) % 2 + 1
    np.savetxt(
        tmp_path / "a.tsv", np.column_stack([y, x] if place == 0 else [x, y]), delimiter="\t"
    )
    dataset = load_dataset(tmp_path / "a.tsv", axes="NL" if length == 64 else None)
    assert (dataset.class_names, dataset.image_shape) == (["1", "2"], (length, 1))


def test_nifti_files_in_class_folders_are_volumes_in_one_orientation(tmp_path):
    volume = RNG.random((4, 5, 6), np.float32)
    for i, path in paths(tmp_path, ".nii.gz"):
        image = nibabel.Nifti1Image(volume + i / 100, np.eye(4))
        nibabel.save(image.as_reoriented([[2, -1], [0, 1], [1, -1]]) if i % 3 else image, path)
    images = load_dataset(tmp_path, window="each").train.images
    assert images.shape[1:] == (4, 5, 6, 1) and np.ptp(images, 0).max() < 0.01


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("utf-8", ["benign"] * 30_000 + ["mélanome"]),
        ("gbk", ["良性肿瘤", "恶性肿瘤", "正常组织"] * 20),
        ("cp1251", ["здоровый", "больной", "неизвестно"] * 20),
    ],
)
def test_a_tables_encoding_is_told_from_all_of_it(encoding, words, tmp_path):
    lines = "".join(f"{i}.png,{word}\n" for i, word in enumerate(words))
    (tmp_path / "a.csv").write_bytes(lines.encode(encoding))
    assert [cells[1] for _, cells in tables.read_rows(tmp_path / "a.csv")] == words


def test_hdf5_with_a_user_block_and_matlabs_text_are_read(tmp_path):
    names = ["cat", "mouse"] * 12
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=1024) as file:
        file["x"], file["y"] = NOISE, names
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["x"], file["y"] = NOISE.T, np.array([[*map(ord, n.ljust(5))] for n in names], "u2").T
        file["y"].attrs["MATLAB_class"] = np.bytes_("char")
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    for name in ("a.h5", "a.mat"):
        assert load_dataset(tmp_path / name).class_names == ["cat", "mouse"]


def test_a_mask_under_its_photographs_name_is_no_example(tmp_path):
    for i, path in paths(tmp_path, ".jpg"):
        Image.fromarray((255 * NOISE[i]).astype("u1")).save(path)
        Image.fromarray(NOISE[i] > 0.5).save(path.with_suffix(".png"))
    without_masks = load_dataset(tmp_path, **refusal(tmp_path).options[0])
    assert all(name.endswith(".jpg") for name in without_masks.pooled().files)


def test_ids_find_their_files_without_leading_zeros_or_else_the_table_is_not_dropped(tmp_path):
    for i, path in paths(tmp_path, ".png"):
        Image.fromarray((255 * NOISE[i]).astype("u1")).save(path.with_name(f"{i:03}.png"))
    table = tmp_path / "labels.csv"
    table.write_text("id,label\n" + "".join(f"{i},{'uvw'[i % 3]}\n" for i in range(24)))
    dataset = load_dataset(tmp_path, label_column="label")
    assert dataset.class_names == ["u", "v", "w"] and len(dataset.pooled()) == 24
    table.write_text("id,label\n" + "".join(f"scan{i},{'uvw'[i % 3]}\n" for i in range(24)))
    with pytest.raises(UserError, match="names none of the files"):
        load_dataset(tmp_path)


def test_a_table_of_signals_is_read_as_spreadsheets_write_it_and_a_stray_word_is_no_label(tmp_path):
    signals = np.random.default_rng(0).normal(size=(12, 70))
    plain = "".join(
        f"{i % 2}," + ",".join(f"{x:.3f}" for x in row) + "\n" for i, row in enumerate(signals)
    )

    def read(content):
        (tmp_path / "signals.csv").write_text(content, "utf-8")
        return load_dataset(tmp_path / "signals.csv").train.images

    european = plain.replace(",", ";").replace(".", ",").replace("-", "−")
    np.testing.assert_array_equal(read(european), read(plain))
    with pytest.raises(UserError, match="line 1: 'about"):
        read(plain.replace("0,", "0,about ", 1))
