"""Each measure, on a network whose answer is known by construction."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import assert_close, normal
from widecaps_jax.analysis import equivariance
from widecaps_jax.analysis.transforms import Affine, warp
from widecaps_jax.data import Split

SIDE = 32
Y, X = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2


def blob(x, y):
    return np.exp(-((X - x) ** 2 + (Y - y) ** 2) / 6)[..., None].astype(np.float32)


def centre(images):
    return jnp.stack(
        [(images[..., 0] * axis).sum((1, 2)) / images.sum((1, 2, 3)) for axis in (X, Y)], -1
    )


# Class 0 lies three pixels left of the middle, and class 1 as far to the right.
LABELS = np.arange(16) % 2
BLOBS = Split(
    np.stack([(255 * blob(6 * c - 3, i / 8 - 1)).astype(np.uint8) for i, c in enumerate(LABELS)]),
    LABELS,
)


@pytest.mark.parametrize(
    "by, expected",
    [
        (Affine(), (4, 2)),
        (Affine(rotation=90), (2, -4)),
        (Affine(scale=np.log2(1.5)), (6, 3)),
        (Affine(shear=0.5), (5, 2)),
        (Affine(shift=1.5, shift_down=-3), (5.5, -1)),
    ],
)
def test_transforms_move_a_point_where_they_should(by, expected):
    assert_close(centre(warp(blob(4, 2)[None], by))[0], np.float32(expected), 0.01)


def test_the_identity_changes_nothing():
    assert_close(warp(normal(2, 5, 7, 3), Affine()), normal(2, 5, 7, 3))


def test_a_network_that_reads_position():
    def network(pixels):
        place = centre(pixels)
        return 0.1 * place[:, :1] * jnp.array([0, 1]), jnp.stack([place, place], 1)

    shift = equivariance.Probe(network, BLOBS).transform("shift")
    assert shift["accuracy"] == [0.5] * 3 + [1] * 3 + [0.5] * 3  # Steps of 2.4 pixels.
    assert shift["pose_r2"] > 0.999
    p = 1 / (1 + np.exp(-0.3))
    assert shift["local_error"] == pytest.approx(2**0.5 * p * (1 - p) * 0.1 * 4.8, rel=0.01)
    assert shift["local_error"] == pytest.approx(shift["local_error_by_differences"], rel=0.01)


def test_a_network_that_reads_only_brightness():
    def network(pixels):
        brightness = jnp.log(pixels.sum((1, 2, 3)) / 4)[:, None] * jnp.array([0, 1])
        return brightness, jnp.ones((len(pixels), 2, 3))

    dimmed = Split(
        (BLOBS.images * np.where(LABELS, 1, 0.08)[:, None, None, None]).astype(np.uint8), LABELS
    )
    probe = equivariance.Probe(network, dimmed)
    shift = probe.transform("shift")
    assert shift["accuracy"] == [1] * 9 and probe.affine_accuracy() == 1
    assert shift["pose_r2"] == pytest.approx(0, abs=1e-6) and shift["local_error"] < 1e-4
    assert probe.transform("scale")["local_error"] > 0.05


def test_the_command_measures_controls_and_adds_to_the_report(cli, run_copy):
    status, out, _ = cli("equivariance", f"--workdir={run_copy}", "--examples=20")
    measured = json.loads((run_copy / "equivariance.json").read_text())["models"]
    assert status == 0 and "affNIST-style" in out and (run_copy / "equivariance.png").exists()
    assert measured["trained"]["accuracy"] > 0.85 > measured["untrained"]["accuracy"]
    assert "Pose linearity" in (run_copy / "report.html").read_text(encoding="utf-8")


def test_one_odd_image_does_not_swamp_pose_linearity():
    amounts = np.linspace(-1, 1, 9)
    changes = np.tile(amounts[:, None], (100, 1, 1))
    changes[1] *= -1000  # Held out.
    assert equivariance._r_squared(changes, amounts, np.zeros(100, int)) > 0.85
