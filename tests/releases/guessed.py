"""Data that the third release read by guessing, and networks whose defaults have changed since.

Each case writes its data into a folder, and gives the config's changes and some inputs to predict.
"""

import csv

import nibabel
import numpy as np
from PIL import Image

_OPEN = dict.fromkeys(("augment.shift", "augment.min_crop_area", "model.share_votes"))
_MASKS = {
    "data.target": "mask",
    "data.patch_size": 8,
    "model.network": "unet",
    "model.network_options.widths": (4, 4, 4, 4),
    "train.batch_size": 4,
}


def _noise(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def _save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def _table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def label_and_groups(folder):
    """Neither `dx` nor `lesion_code` was named."""
    for i, image in enumerate(images := _noise(60, 8, 8)):
        _save(folder / f"images/{i}.png", image)
    rows = [(f"{i}.png", f"L{i // 3}", "ab"[i // 30], "mf"[i % 2]) for i in range(60)]
    _table(folder / "about.csv", [("file", "lesion_code", "dx", "sex"), *rows[::-1]])
    return {"model.routing": "em"}, images[:4, ..., None]


def groups_in_names(folder):
    for i, image in enumerate(images := _noise(60, 8, 8, 3)):
        _save(folder / f"{'ab'[i // 30]}/{i // 3:04}_{i % 3}.png", image)
    return {"model.routing": "self", "data.validation_fraction": 0.2}, images[:4]


def signals(folder):
    """The running number was taken for the first sample, and crops were the default."""
    values = np.random.default_rng(0).normal(size=(60, 70)).round(3)
    header = ["sample_id", *(f"{400 + 2.5 * k} nm" for k in range(70)), "label"]
    _table(folder / "a.csv", [header, *([i, *x, "ab"[i % 2]] for i, x in enumerate(values))])
    return _OPEN, np.hstack([np.arange(4)[:, None], values[:4]])[..., None]


def volumes(folder):
    """Each was scaled by its own values."""
    values = _noise(40, 6, 6, 6) * np.geomspace(1, 1000, 40)[:, None, None, None]
    np.savez(folder / "a.npz", x=values.astype("f4"), y=np.linspace(0.5, 9, 40))
    return {"data.target": "number"}, values[:4, ..., None]


def masks_with_no_zero(folder):
    for i, image in enumerate(images := _noise(12, 16, 16)):
        _save(folder / f"images/{i}.png", image)
        _save(folder / f"masks/{i}.png", 1 + image // 100)
    return _MASKS, images[:2, ..., None]


def scans_in_metres(folder):
    for i, scan in enumerate(scans := _noise(10, 8, 8, 8)):
        for name, values in (("images", scan.astype("i2") * 9), ("masks", scan // 200)):
            (folder / name).mkdir(exist_ok=True)
            image = nibabel.Nifti1Image(values, np.diag([0.001, 0.001, 0.001, 1]))
            image.header.set_xyzt_units("meter")
            nibabel.save(image, folder / f"{name}/{i}.nii.gz")
    return _MASKS, scans[:2, ..., None] * 9.0


def bytes_among_deep_scans(folder):
    scans = _noise(20, 8, 8, 8)
    for i, scan in enumerate(scans):
        (folder / "ab"[i % 2]).mkdir(exist_ok=True)
        values = scan // 4 if i < 4 else scan.astype("f4") * 2**i
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), folder / f"{'ab'[i % 2]}/{i}.nii")
    return {"train.batch_size": 4}, scans[:2, ..., None] * 9.0


CASES = (
    *(label_and_groups, groups_in_names, signals, volumes),
    *(masks_with_no_zero, scans_in_metres, bytes_among_deep_scans),
)


def written(case, folder):
    """The case's flags, and its inputs."""
    (folder / f"{case.__name__}_data").mkdir()
    changes, inputs = case(folder / f"{case.__name__}_data")
    changes = {"data.path": f"{case.__name__}_data", "train.epochs": 2, **changes}
    return [f"--config.{key}={value}" for key, value in changes.items()], inputs
