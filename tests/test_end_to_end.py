"""Each target from its data to its predictions, by the program as a user starts it."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.helpers import finish, start, stripes, train_flags


def program(*arguments):
    return finish(start(arguments, XLA_FLAGS=""))[0]  # With XLA's optimiser on.


def test_classes(data_path, tmp_path):
    result = json.loads(program(*train_flags(data_path, tmp_path, {"train.epochs": 12})))
    scores = json.loads(program("eval", f"--model={tmp_path}", "--json"))
    assert scores["accuracy"] == result["test_accuracy"] > 0.8
    figure = (tmp_path / "figures/loss.pdf").read_bytes()
    assert b"/CIDFontType2" in figure and b"/Type3" not in figure  # As journals require.


def test_masks(tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for i, image in enumerate(stripes(20, 0)[0][..., 0]):
        Image.fromarray(image).resize((16, 16)).save(tmp_path / f"images/{i}.png")
        mask = np.asarray(Image.open(tmp_path / f"images/{i}.png")) > 160
        Image.fromarray(mask).save(tmp_path / f"masks/{i}.png")
    flags = [f"--config.data.path={tmp_path}", f"--workdir={tmp_path}/run"]
    flags += ["--config.model.network_options.widths=(4,8,16)", "--config.train.epochs=60"]
    result = json.loads(program("--config=segment", *flags))
    program("predict", f"--model={tmp_path}/run", f"--out={tmp_path}/out", tmp_path / "images")
    found, true = (np.asarray(Image.open(tmp_path / f"{x}/0.png")) > 0 for x in ("out", "masks"))
    assert result["test_dice"] > 0.7 and np.mean(found == true) == pytest.approx(1, abs=0.15)
