import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.helpers import assert_close, normal
from widecaps_jax import devices
from widecaps_jax.config import adapt, build, default_config, load_config, updated
from widecaps_jax.config.recipes import build_recipe
from widecaps_jax.data import Split, batches
from widecaps_jax.devices import DEVICE_AXIS
from widecaps_jax.models.variables import shapes
from widecaps_jax.routing import Routed
from widecaps_jax.tasks.classes import Classes
from widecaps_jax.tasks.classification import intervals
from widecaps_jax.training import augment, muon


def configured(section, **changes):
    short = {"train.epochs": 10, "loss.name": "cross_entropy"}
    return updated(default_config(), short | {f"{section}.{k}": v for k, v in changes.items()})


def test_the_papers_schedule():
    schedule = build_recipe(
        updated(load_config("cifar10"), {"loss.name": "cross_entropy"}), 390
    ).schedule
    steps = [0, 59 * 390, 60 * 390 - 1, 60 * 390, 120 * 390]
    assert [float(schedule(step)) for step in steps] == pytest.approx(
        [0.01, 0.01, 0.01, 0.005, 0.0025]
    )


@pytest.mark.parametrize(
    "name, quarter, end",
    [("linear", 0.75, 0), ("cosine", 0.853553, 0), ("constant", 1, 1), ("step", 1, 0.5)],
)
def test_schedules_with_warm_up(name, quarter, end):
    chosen = configured(
        "optimizer", schedule=name, learning_rate=1, warmup_fraction=0.2, decay_at_epochs=(5,)
    )
    schedule = build_recipe(chosen, 10).schedule
    assert [float(schedule(step)) for step in (0, 20, 40, 100)] == pytest.approx(
        [0.05, 1, quarter, end], abs=1e-5
    )


PARAMS = {
    "conv": {"kernel": normal(3, 3, 4, 8), "bias": normal(8)},
    "votes": {"weights": normal(2, 3, 4, 4)},
    "router": {
        "kernels": normal(2, 9, 4, 4),
        "W": normal(3, 3),
        "first_bias": normal(2, 4),
        "scale": normal(2, 4),
    },
}


def update(gradients, **changes):
    chosen = configured("optimizer", learning_rate=1, schedule="constant", **changes)
    optimizer = build_recipe(chosen, 10).optimizer
    return optimizer.update(gradients, optimizer.init(PARAMS), PARAMS)[0]


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_every_matrix_of_weights_decays_and_nothing_else(name):
    expected = jax.tree.map(lambda x: -0.1 * x * (x.ndim > 1), PARAMS)
    expected["router"] |= {"first_bias": np.zeros((2, 4)), "scale": np.zeros((2, 4))}
    assert_close(update(jax.tree.map(np.zeros_like, PARAMS), name=name, weight_decay=0.1), expected)


def test_muon_orthogonalizes_kernels_and_leaves_the_rest_to_adam():
    found = update(jax.tree.map(lambda x: 100 * x, PARAMS), name="muon", weight_decay=0)
    singular = np.linalg.svd(found["conv"]["kernel"].reshape(-1, 8), compute_uv=False)
    assert singular.min() > 0.6 and singular.max() < 1.3
    assert_close(found["votes"]["weights"], -0.01 * np.sign(PARAMS["votes"]["weights"]))


@pytest.mark.parametrize("stacked", [(), (2,)])
def test_muons_update_is_three_newton_schulz_steps_alone_or_padded_together(stacked):
    rng, sizes = np.random.default_rng(0), [(3, 3, 4, 8), (1, 1, 4, 16), (1, 1, 24, 5)]
    kernels = [rng.normal(size=stacked + size).astype(np.float32) for size in sizes]
    for kernel, found in zip(kernels, jax.jit(muon.orthogonalized)(kernels), strict=True):
        u, s, vt = np.linalg.svd(kernel.reshape(*stacked, -1, kernel.shape[-1]), False)
        s /= np.linalg.norm(s, axis=-1, keepdims=True)
        for _ in range(3):
            s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
        gain = max(1, vt.shape[-1] / u.shape[-2]) ** 0.5
        expected = (gain * u * s[..., None, :]) @ vt
        np.testing.assert_allclose(found, expected.reshape(kernel.shape), atol=1e-5)


def test_clipping():
    assert optax.tree.norm(update(PARAMS, clip_norm=0.5, weight_decay=0)) == pytest.approx(0.5)


@pytest.mark.parametrize(
    "name, progress, smoothing, expected",
    [
        ("margin", 0, 0, 0.3**2 + 0.5 * 0.4**2),
        ("spread", 0, 0, 0.1**2),
        ("spread", 1, 0, 0.8**2),
        ("negative_log", 0, 0, -np.log(0.6)),
        ("cross_entropy", 0, 0, -np.log(6 / 11)),
        ("cross_entropy", 0, 0.2, -0.9 * np.log(6 / 11) - 0.1 * np.log(5 / 11)),
    ],
)
def test_losses(name, progress, smoothing, expected):
    classes = Routed.from_activation(None, jnp.array([0.6, 0.5]))
    recipe = build_recipe(configured("loss", name=name, label_smoothing=smoothing), 1)
    found = recipe.loss(classes, jnp.array([1.0, 0]), 10 * progress)
    assert found == pytest.approx(expected, abs=1e-6)


SPLIT = Split(np.random.default_rng(0).integers(1, 256, (35, 8, 8, 1), np.uint8), np.arange(35))


def test_batches_depend_only_on_the_seed_and_the_step():
    first, second = (batches.TrainingBatches(SPLIT, 8, seed=1, mixup=1) for _ in range(2))
    epochs = [
        np.concatenate([first.at(4 * epoch + i).labels for i in range(4)]) for epoch in (0, 1)
    ]
    assert len(set(epochs[0])) == 32 and not np.array_equal(*epochs)
    assert_close(second.at(2), first.at(2), 0)
    assert not np.array_equal(
        batches.TrainingBatches(SPLIT, 8, seed=2).at(2).labels, first.at(2).labels
    )
    share = batches.TrainingBatches(SPLIT, 8, seed=1, mixup=1, share=slice(4, 8))
    assert_close(share.at(2), jax.tree.map(lambda x: x[4:], first.at(2)), 0)


def augmented(**changes):
    chosen = augment.Augmentation(**changes)
    batch = batches.TrainingBatches(SPLIT, 32, seed=0, mixup=chosen.mixup, cutmix=chosen.cutmix).at(
        0
    )
    step = jax.pmap(
        lambda b: augment.augmented(b, chosen, Classes([""] * 35).encoded, jnp.zeros(1)),
        DEVICE_AXIS,
    )
    images, targets = (np.concatenate(jax.device_get(x)) for x in step(devices.shard(batch)))
    return batch, (images * 255).round(3), targets


def test_shifts_and_flips():
    batch, images, _ = augmented(shift=1, flip=True)
    seen = set()
    for original, image in zip(
        np.pad(batch.images, [(0, 0), (1, 1), (1, 1), (0, 0)]), images, strict=True
    ):
        [move] = [
            (y, x, s)
            for y, x in np.ndindex(3, 3)
            for s in (1, -1)
            if (original[y : y + 8, x : x + 8][:, ::s] == image).all()
        ]
        seen.add(move)
    assert [len(set(values)) for values in zip(*seen, strict=True)] == [3, 3, 2]


def test_cutout_blanks_one_square():
    blanked = (augmented(cutout=3)[1] == 0).sum((1, 2, 3))
    assert set(blanked) <= {4, 6, 9} and 9 in blanked


def test_mixup_mixes_images_and_targets_alike_across_devices():
    batch, images, targets = augmented(mixup=1.0)
    assert_close(images, np.einsum("bn,nhwc->bhwc", targets, SPLIT.images))
    assert_close(targets[np.arange(32), np.roll(batch.labels, 1)], 1 - batch.mix)


def test_a_resized_crop_enlarges_a_part():
    ramp = jnp.broadcast_to(jnp.arange(16.0)[None, :, None], (16, 16, 1))
    right_half = augment.resized_crop(ramp, 0.25, jnp.array([0, 0.5, 0, 1.0]))
    assert_close(right_half[5, 1:-1, 0], 7.75 + np.arange(1, 15) / 2)


@pytest.mark.parametrize("size", [(16, 16), (28, 28), (64, 64), (224, 224), (20, 200), (96, 128)])
def test_custom_keeps_the_capsule_count_sane(size):
    config = adapt.adapted(load_config("custom"), (*size, 3), 1000, 1)
    output, _ = shapes(build.build_network(config, 5), (*size, 3))
    assert 36 <= output.classes.coupling.shape[1] <= 144


@pytest.mark.parametrize(
    "examples, batch, epochs", [(10, 8, 100), (200, 16, 100), (6000, 128, 44), (200_000, 128, 12)]
)
def test_custom_suits_its_batch_and_length_to_the_data(examples, batch, epochs):
    train = adapt.adapted(load_config("custom"), (32, 32, 3), examples, 4).train
    assert (train.batch_size, train.epochs) == (batch, epochs)


def test_scores():
    assert intervals.of_share(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
