import json
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import helpers
from widecaps_jax.analysis import attacks
from widecaps_jax.data import Split

IMAGES = np.random.default_rng(0).integers(60, 200, (96, 4, 4, 1), np.uint8)
PIXELS = IMAGES.reshape(96, -1) / 255 - 0.5


def attacker(logits, classes):
    """On a function of flat, centred pixels. Each image's label is the function's own answer."""

    def of(pixels):
        return logits(pixels.reshape(len(pixels), -1) - 0.5)

    model = SimpleNamespace(
        multilabel=False,
        class_names=[*range(classes)],
        variables=None,
        info=SimpleNamespace(
            input_shape=(4, 4, 1), framed=np.asarray, require_image_classes=lambda _: None
        ),
        apply=lambda _, pixels: SimpleNamespace(classes=SimpleNamespace(logit=of(pixels))),
        logits=lambda images: np.asarray(of(images / 255)),
    )
    return attacks.Attacker(model, Split(IMAGES, model.logits(IMAGES).argmax(1)), model)


def truly_robust(weights, epsilon):
    """For a linear model, the best attack towards each class is known."""
    logits = PIXELS @ weights
    labels = logits.argmax(1)
    reach = epsilon * np.abs(weights.T[labels][..., None] - weights).sum(1)
    return np.mean((logits + reach <= logits.max(1, keepdims=True)).all(1))


@pytest.mark.parametrize("classes", [3, 10])
def test_the_default_finds_every_weak_image_of_a_linear_model(classes):
    """The likeliest wrong class is often not the easiest to reach."""
    weights = helpers.normal(16, classes, seed=1) * 0.1
    weights[:, -1] = 3 * np.sign(weights[:, -1])
    found = attacker(lambda x: x @ weights, classes).measure(0.02)
    assert 0.1 < found["accuracy"] == truly_robust(weights, 0.02) < 0.9
    assert not found["masked_gradients"]


def test_one_step_is_fgsm():
    weights = helpers.normal(16, 2)
    found = attacker(lambda x: x @ weights, 2).measure(0.02, 1)
    assert found["accuracy"] == truly_robust(weights, 0.02) < 0.9
    assert list(found["stages"]) == ["FGSM", "Transfer"]


def test_a_model_that_hides_its_gradient_gains_nothing():
    weights = helpers.normal(16, 2)
    found = attacker(lambda x: jax.lax.stop_gradient(x) @ weights, 2).measure(0.02, 20)
    assert found["accuracy"] == truly_robust(weights, 0.02) and found["masked_gradients"]


def test_apgd_shortens_its_steps_to_reach_a_narrow_spot_inside_the_box():
    from widecaps_jax.analysis import adversaries

    pixels = np.full((8, 4, 4, 1), 0.5, np.float32)
    spot = 0.5 + 0.05 * np.tanh(helpers.normal(4, 4, 1))

    def logits(x):
        distance = jnp.square(x - spot).sum((1, 2, 3))
        return jnp.stack([distance, 0 * distance + 16 * 0.002**2], 1)

    victim, labels = adversaries.Victim(logits), np.zeros(8, int)
    found = adversaries.apgd(victim, pixels, labels, 0.1, 100, np.random.default_rng(0))
    assert (victim.margins(found, labels) > 0).all()


@pytest.mark.parametrize("name", ["apgd", "square"])
def test_a_search_keeps_within_bounds_and_drops_what_it_has_broken(name, monkeypatch):
    from widecaps_jax.analysis import adversaries

    weights, sizes = helpers.normal(3 * 5 * 2, 4), []
    pixels = np.random.default_rng(0).random((40, 3, 5, 2), np.float32).round(1)
    victim = adversaries.Victim(lambda x: (x.reshape(len(x), -1) - 0.5) @ weights)
    labels, batched = victim.logits(pixels).argmax(1), victim._batched
    monkeypatch.setattr(
        victim, "_batched", lambda f, x, *more: sizes.append(len(x)) or batched(f, x, *more)
    )
    found = getattr(adversaries, name)(victim, pixels, labels, 0.05, 50, np.random.default_rng(0))
    assert np.abs(found - pixels).max() <= 0.05 + 1e-6 and 0 <= found.min() < found.max() <= 1
    assert 0 < sizes[-1] < sizes[0] == 40


def test_the_command_lowers_the_accuracy_and_refuses_pixel_levels(cli, trained):
    flags = f"--model={trained}", "--epsilon=0.3", "--steps=4"
    found = json.loads(cli("attack", *flags, "--json")[1])
    assert found["worst_accuracy"] == found["accuracy"] < found["clean_accuracy"] - 0.3
    assert list(found["stages"]) == ["FGSM", "APGD-CE", "APGD-T", "Transfer", "Square"]
    status, _, error = cli("attack", f"--model={trained}", "--epsilon=8")
    assert status == 2 and "0..1" in error
