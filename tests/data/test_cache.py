import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.data import writers as w
from widecaps_jax.data import cache, dataset, load_dataset


def test_files_are_decoded_once_and_again_when_they_or_the_size_change(tmp_path, monkeypatch):
    first = load_dataset(w.folder(tmp_path, w.GREY))
    assert isinstance(first.train.images, np.memmap)
    with monkeypatch.context() as patch:
        patch.setattr(cache, "_decode_all", lambda *_: pytest.fail("Decoded again."))
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, image_size=12).image_shape == (12, 12, 1)
    Image.new("L", (50, 20), 9).save(tmp_path / "train/0/0.png")
    assert (load_dataset(tmp_path).train.images[0] == 9).all()
    np.testing.assert_array_equal(
        first.train.images, w.GREY["train"][0]
    )  # Still mapped, and whole.


def test_class_folders_that_swap_names_give_the_new_pixels(tmp_path):
    for level, i in np.ndindex(2, 3):
        w.put(
            path := tmp_path / "ab"[level] / f"{i}.bmp",
            w.encoded(Image.new("L", (8, 8), 9 * level), "bmp"),
        )
        os.utime(path, (0, 0))
    assert load_dataset(tmp_path).train.images[0].max() == 0
    for old, new in ("ac", "ba", "cb"):
        (tmp_path / old).rename(tmp_path / new)
    assert load_dataset(tmp_path).train.images[0].max() == 9


def test_a_truncated_cache_is_rebuilt(tmp_path):
    Path(load_dataset(w.folder(tmp_path, w.GREY)).train.images.filename).write_bytes(b"short")
    np.testing.assert_array_equal(load_dataset(tmp_path).train.images, w.GREY["train"][0])


def test_workers_keep_the_order_and_find_colour_that_the_sample_missed(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PARALLEL_FROM_PIXELS", 0)
    monkeypatch.setattr(cache, "_PROBES", 1)
    Image.new("RGB", (32, 32), "red").save(w.folder(tmp_path, w.GREY) / "test/2/5.png")
    loaded = load_dataset(tmp_path)
    np.testing.assert_array_equal(loaded.train.images, w.GREY["train"][0].repeat(3, -1))
    assert tuple(loaded.test.images[5, 0, 0]) == (255, 0, 0)


def test_photographs_shrink_and_keep_their_shape(tmp_path):
    for label, i in np.ndindex(2, 2):
        w.put(tmp_path / str(label) / f"{i}.jpg", w.encoded(Image.new("RGB", (800, 600)), "jpeg"))
    assert load_dataset(tmp_path).image_shape == (168, 224, 3)


def test_large_subsets_stay_on_disk(monkeypatch):
    split = dataset.Split(*w.GREY["train"])
    expected = split.divided(0.25, seed=3)[0].limited(5, seed=1)
    monkeypatch.setattr(dataset, "_COPY_LIMIT", 0)
    found = split.divided(0.25, seed=3)[0].limited(5, seed=1)
    assert isinstance(found.images, dataset.Rows)
    np.testing.assert_array_equal(found.images, expected.images)
    np.testing.assert_array_equal(found.images[[3, 1]], expected.images[[3, 1]])
