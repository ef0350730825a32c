"""Masks as nnU-Net, challenges and drawing programs store them."""

import io
import json

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.data.downloads import advice, refusal
from tests.data.test_values import dicom
from tests.tasks.test_masks import config_for, example, write
from widecaps_jax import UserError
from widecaps_jax.data import load_dataset, predicting
from widecaps_jax.data.inputs import Intake
from widecaps_jax.data.masks import scans
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.runs import datasets


def masks_of(root, **keywords):
    return load_dataset(root, target="mask", **keywords)


def nifti(path, values, spacing=1.0, unit="mm"):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nibabel.Nifti1Image(values, np.diag([spacing] * 3 + [1]))
    image.header.set_xyzt_units(unit)
    image.header["descrip"] = b"Jane Roe"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"Jane Roe"))
    nibabel.save(image, path)


def cases(root, channels, mask, **options):
    for i in range(6):
        image, classes = example(i, 3)
        for k, name in enumerate(channels):
            nifti(root / name.format(i), image // (k + 1), **options)
        nifti(root / mask.format(i), classes, **options)
    return root


def test_nnunets_channels_regions_and_ignore_under_any_case_name(tmp_path):
    channels = [f"imagesTr/seg_mask_{{}}_0000_{k:04}.nii.gz" for k in range(2)]
    cases(tmp_path, channels, "labelsTr/seg_mask_{}_0000.nii.gz")
    described = {"channel_names": {"0": "CT", "1": "CT"}}
    for labels, names, regions in (
        ({"background": 0, "organ": 1, "ignore": 2}, ["background", "organ"], {}),
        (
            {"background": 0, "all": [1, 2], "core": 2},
            ["background", "all", "core"],
            {"all": [1, 2], "core": [2]},
        ),
    ):
        (tmp_path / "dataset.json").write_text(json.dumps(described | {"labels": labels}))
        dataset = masks_of(tmp_path)
        assert (dataset.class_names, dataset.coding["regions"]) == (names, regions)
        assert dataset.image_shape[-1] == 2 and len(dataset.pooled()) == 6
        assert (dataset.train.labels[0] < 0).any() == ("ignore" in labels)


@pytest.mark.parametrize(
    ("channels", "mask"),
    [
        (["c{0}/c{0}_t2.nii.gz", "c{0}/c{0}_flair.nii.gz"], "c{0}/c{0}_seg.nii.gz"),
        (["case_{}/imaging.nii.gz"], "case_{}/segmentation.nii.gz"),
    ],
)
def test_a_folder_for_each_case_is_read_for_training_and_for_prediction(channels, mask, tmp_path):
    dataset = masks_of(cases(tmp_path, channels, mask))
    assert len(dataset.pooled()) == 6 and dataset.image_shape[-1] == len(channels)
    if names := dataset.coding["channels"]:
        found = predicting.examples_in(
            [str(tmp_path)], Intake([(8, 8, 8, 2)], dataset.scale), ReadOptions()
        )
        first = next(predicting.joined_channels(found, names))
        values = scans.read(first.item).values
        assert first.stem == "c0/c0" and (values[..., 0] == values[..., 1] // 2).all()


def blurred(mask):
    colours = np.uint8([[0, 0, 0], [255, 0, 0], [255, 255, 0]])[mask]
    large = Image.fromarray(colours).resize((50, 50), Image.Resampling.NEAREST)
    return large.resize(mask.shape[::-1], Image.Resampling.BILINEAR)


@pytest.mark.parametrize(
    "encode",
    [
        lambda mask: Image.fromarray(mask + 1),
        lambda mask: Image.fromarray(np.uint8([255, 0, 128])[mask]),
        blurred,
    ],
    ids=["no 0", "0 is rare", "blurred"],
)
def test_doubtful_values_are_a_question_whose_first_answer_has_the_background_first(
    encode, tmp_path
):
    first, *others = advice(refusal(write(tmp_path, encode=encode), target="mask"))
    whole = masks_of(tmp_path, **first).pooled()
    for scan, mask in zip(whole.images[:], whole.labels, strict=True):
        assert np.mean(scan.scaled[..., 0] // 90 == mask) > 0.97
    assert all(masks_of(tmp_path, **option).class_names for option in others)


def test_a_number_for_each_object_is_a_question(tmp_path):
    def numbered(mask):
        return Image.fromarray(np.uint16(np.arange(mask.size).reshape(mask.shape) * (mask > 0)))

    options = advice(refusal(write(tmp_path, encode=numbered), target="mask"))
    assert {"mask_values": "nonzero"} in options
    whole = masks_of(tmp_path, mask_values="nonzero").pooled()
    assert np.mean(whole.labels[0] == (whole.images[0].scaled[..., 0] >= 90)) > 0.99


@pytest.mark.parametrize("colour", [0, 255])
def test_what_is_transparent_is_background(colour, tmp_path):
    def drawn(mask):
        return Image.fromarray(np.uint8([[255, 9, 9, 0], [colour, 0, 0, 255]])[np.sign(mask)])

    whole = masks_of(write(tmp_path, encode=drawn)).pooled()
    np.testing.assert_array_equal(whole.labels[0], whole.images[0].scaled[..., 0] >= 90)


def test_minus_one_is_unlabelled(tmp_path):
    root = write(
        tmp_path,
        mask_name="masks/{}.tif",
        encode=lambda m: Image.fromarray(np.int32([0, 1, -1])[m]),
    )
    dataset = masks_of(root)
    assert len(dataset.class_names) == 2 and dataset.train.labels[0].min() == -1


def test_mirrored_twins_stay_in_one_split(tmp_path):
    for i in range(40):
        for folder, values in zip(("images", "masks"), example(i // 2), strict=True):
            (tmp_path / folder).mkdir(exist_ok=True)
            twin = np.rot90(values[:, ::-1]) if i % 2 else values
            Image.fromarray(twin).save(tmp_path / folder / f"{i}.png")
    dataset = masks_of(tmp_path, validation_fraction=0.2)
    pairs = [{int(name[7:-4]) // 2 for name in split.names} for split in dataset.splits.values()]
    assert sum(map(len, pairs)) == 20


def test_dicom_gives_patients_and_spacing(tmp_path):
    write(tmp_path)
    for i, path in enumerate(sorted(tmp_path.glob("images/*"))):
        dicom(
            path.with_suffix(".dcm"),
            example(i)[0],
            PatientID=f"X{i // 2}",
            PixelSpacing=[0.25, 0.5],
        )
        path.unlink()
    dataset = masks_of(tmp_path)
    assert dataset.pooled().group_count == 3 and dataset.train.images[0].spacing == (0.25, 0.5)


def test_metres_are_converted_and_an_absurd_spacing_is_refused(tmp_path):
    cases(tmp_path, ["images/{}.nii"], "masks/{}.nii", spacing=0.002, unit="meter")
    assert datasets.load_for(config_for(tmp_path))[1].target_details["spacing"] == pytest.approx(
        [2] * 3
    )
    for folder, values in zip(("images", "masks"), example(0, 3), strict=True):
        nifti(tmp_path / folder / "0.nii", values, spacing=2000)
    with pytest.raises(UserError, match=r"images/0\.nii: its spacing of 2e\+03"):
        datasets.load_for(config_for(tmp_path))


def test_a_written_mask_has_its_inputs_geometry_and_none_of_its_text(tmp_path):
    nifti(tmp_path / "a.nii", example(0, 3)[0], spacing=0.002, unit="meter")
    _, content = scans.encoded(example(0, 3)[1], scans.read(str(tmp_path / "a.nii")), None)
    (tmp_path / "b.nii.gz").write_bytes(content)
    scan, mask = (nibabel.load(tmp_path / name) for name in ("a.nii", "b.nii.gz"))
    assert (scan.affine == mask.affine).all() and mask.header.get_xyzt_units()[0] == "meter"
    assert b"Jane" not in mask.to_bytes()

    tags = [(33550, "d", 3, (30, 30, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0))]
    tifffile.imwrite(tmp_path / "a.tif", example(0)[0], description="Jane Roe", extratags=tags)
    suffix, content = scans.encoded(example(0)[1], scans.read(str(tmp_path / "a.tif")), None)
    page = tifffile.TiffFile(io.BytesIO(content)).pages[0]
    assert suffix == ".tif" and b"Jane" not in content
    assert [page.tags[tag[0]].value for tag in tags] == [tag[3] for tag in tags]


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_a_palette_mask_is_turned_as_its_image_is(tmp_path, orientation):
    indices = np.random.default_rng(0).integers(0, 3, (6, 9), np.uint8)
    picture = Image.fromarray(indices)
    picture.save(tmp_path / "image.tif", tiffinfo={274: orientation})
    picture.putpalette([0, 0, 0, 200, 10, 10, 10, 200, 10])
    picture.save(tmp_path / "mask.tif", tiffinfo={274: orientation})
    image = scans.read(str(tmp_path / "image.tif")).values[..., 0]
    np.testing.assert_array_equal(scans.read_mask(str(tmp_path / "mask.tif")).values, image)
