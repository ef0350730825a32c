"""Groups are kept whole or asked about, and copies are kept together or counted."""

import json

import numpy as np
import pytest
from PIL import Image

from tests import helpers
from tests.data.downloads import advice, refusal
from tests.data.test_values import dicom
from widecaps_jax.data import load_dataset
from widecaps_jax.runs import datasets

NOISE = np.random.default_rng(0).integers(0, 256, (120, 8, 8), np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def sides(dataset, owner):
    """For each owner, the splits that it is in."""
    found = {}
    for name, split in dataset.splits.items():
        for file in split.names:
            found.setdefault(owner[file], set()).add(name)
    return found.values()


@pytest.mark.parametrize(
    "name",
    [
        lambda who, i: f"patient{who}_{i}.png",
        lambda who, i: f"{'Pp'[i % 2]}{who:03}_{i}.png",
        lambda who, i: f"img{who}{('', '_flipped', '_rot90', ' - Copy')[i]}.png",
        lambda who, i: f"{who}{'LR'[i % 2]}{('', '_aug1')[i // 2]}.png",
    ],
)
def test_names_that_show_groups_keep_them_whole(name, tmp_path):
    owner = {f"{'ab'[n // 4 % 2]}/{name(n // 4, n % 4)}": n // 4 for n in range(120)}
    for file, pixels in zip(owner, NOISE, strict=True):
        save(tmp_path / file, pixels)
    keywords = {} if "patient" in name(0, 0) else advice(refusal(tmp_path))[0]
    dataset = load_dataset(tmp_path, validation_fraction=0.2, **keywords)
    assert (
        all(len(own) == 1 for own in sides(dataset, owner))
        and "Each group by" in dataset.split_method
    )
    assert any(len(own) > 1 for own in sides(load_dataset(tmp_path, group_by=""), owner))


@pytest.mark.parametrize("group_by", [None, "PatientID"])
def test_dicom_files_are_grouped_by_their_patient(group_by, tmp_path):
    owner = {f"{'ab'[n // 4 % 2]}/{n}.dcm": n // 4 for n in range(48)}
    for (file, who), pixels in zip(owner.items(), NOISE, strict=False):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        dicom(tmp_path / file, pixels, PatientID=f"X{who}")
    dataset = load_dataset(tmp_path, group_by=group_by)
    assert (
        all(len(own) == 1 for own in sides(dataset, owner)) and "PatientID" in dataset.split_method
    )


def test_numbered_files_and_classes_in_names_are_no_groups(tmp_path):
    for n, pixels in enumerate(NOISE):
        save(tmp_path / f"n0{n % 3}" / f"n0{n % 3}_{n}.png", pixels)
    assert load_dataset(tmp_path).train.groups is None


def test_turned_copies_stay_together_under_any_name(tmp_path):
    x = np.concatenate([NOISE[:40], NOISE[:40, :, ::-1], np.rot90(NOISE[:40], 1, (1, 2))])
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(120) % 2)
    config = helpers.micro(tmp_path / "a.npz", {"data.validation_fraction": 0.2})
    owner = {f"data[{n}]": n % 40 for n in range(120)}
    assert all(len(own) == 1 for own in sides(datasets.load_for(config)[0], owner))


def test_overlaps_and_conflicting_labels_are_counted(tmp_path, cli):
    x, y = NOISE[:60].copy(), np.arange(60) % 2
    x[1], x[40:43], x[50] = x[0], x[2:5], x[44]
    parts = {"train": slice(40), "val": slice(40, 50), "test": slice(50, 60)}
    np.savez(
        tmp_path / "a.npz",
        **{f"{k}_{s}": v[r] for k, v in (("x", x), ("y", y)) for s, r in parts.items()},
    )
    found = json.loads(cli("inspect", f"--data={tmp_path}", "--json")[1])
    assert (found["overlapping_examples"], found["conflicting_examples"]) == (4, 2)
    assert "3 validation examples are identical to train examples." in found["warnings"]
