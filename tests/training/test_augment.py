import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from tests.helpers import assert_close, normal, shaken
from tests.training.test_recipes import augmented
from widecaps_jax.models import Backbone
from widecaps_jax.training import trivial_augment as ta

PIXELS = np.random.default_rng(0).integers(30, 200, (12, 12, 3), np.uint8)


@pytest.mark.parametrize(
    "ours, pillows",
    [
        (ta.brightness, lambda image: ImageEnhance.Brightness(image).enhance(0.55)),
        (ta.saturation, lambda image: ImageEnhance.Color(image).enhance(0.55)),
        (ta.contrast, lambda image: ImageEnhance.Contrast(image).enhance(0.55)),
        (ta.sharpness, lambda image: ImageEnhance.Sharpness(image).enhance(0.55)),
        (ta.posterize, lambda image: ImageOps.posterize(image, 6)),
        (ta.solarize, lambda image: ImageOps.solarize(image, 128)),
        (ta.autocontrast, ImageOps.autocontrast),
    ],
)
def test_colour_operations_match_pillow(ours, pillows):
    found = 255 * ours(jnp.array(PIXELS / 255), jnp.array(-0.5))
    expected = np.asarray(pillows(Image.fromarray(PIXELS)))
    np.testing.assert_allclose(found[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1.6)


def test_equalize_spreads_the_ranks_evenly():
    image = jnp.array([[10, 11], [12, 200]])[..., None] / 255
    assert_close(ta.equalize(image, 0).ravel(), np.arange(4) / 3)


def test_a_quarter_turn():
    assert_close(ta.warp(jnp.array(PIXELS / 255), ta.turn(90.0)), np.rot90(PIXELS / 255))


def test_trivial_augment_varies_and_stays_in_range():
    keys = jax.random.split(jax.random.key(0), 280)
    images = np.asarray(jax.jit(jax.vmap(ta.trivial_augment, (0, None)))(keys, PIXELS / 255))
    unchanged = np.abs(images - PIXELS / 255).max((1, 2, 3)) < 1e-5
    assert images.min() >= 0 and images.max() <= 1 + 1e-6
    assert 1 / 28 < unchanged.mean() < 1 / 4


def test_rotation_blackens_corners_and_no_more():
    _, images, _ = augmented(rotation=45.0)
    assert (images[:, 0, 0] == 0).any() and images[:, 2:6, 2:6].min() > 0


def test_cutmix_gives_each_label_its_share_of_the_pixels():
    batch, images, targets = augmented(cutmix=1.0)
    own = images == batch.images
    assert (own | (images == np.roll(batch.images, 1, 0))).all()
    shares = targets[np.arange(32), batch.labels]
    np.testing.assert_allclose(shares, own.mean((1, 2, 3)), atol=0.04)  # Some pixels are alike.
    assert shares.min() < 0.6


def test_stochastic_depth_drops_whole_branches_in_training_only():
    sizes = {"stem_widths": (), "stem_strides": (), "depths": (1,), "widths": (8,), "strides": (1,)}
    plain = Backbone(**sizes, skip="identity")
    dropping, x = plain.clone(stochastic_depth=0.25), np.abs(normal(400, 2, 2, 8))
    variables = shaken(jax.eval_shape(lambda: plain.init(jax.random.key(0), x, False)))
    assert "skip" not in variables["params"]["stage1_layer1"]
    assert_close(dropping.apply(variables, x, False), plain.apply(variables, x, False), 0)
    y, _ = dropping.apply(variables, x, True, rngs={"depth": jax.random.key(1)}, mutable=True)
    assert np.mean((y == x).all((1, 2, 3))) == pytest.approx(0.25, abs=0.06)


def test_taking_images_in_turn_gives_what_the_whole_batch_gets():
    keys = jax.random.split(jax.random.key(0), 100)
    images = np.broadcast_to(PIXELS / 255, (100, *PIXELS.shape)).astype(np.float32)
    at_once = jax.jit(jax.vmap(ta.trivial_augment))(keys, images)
    assert_close(ta.trivial_augment_each(keys, images, 1.0), at_once)
