"""Each paper's network has its authors' number of parameters, and is what its config builds."""

import jax
import numpy as np
import pytest

from tests import helpers
from widecaps_jax import layers, models, ops, routing
from widecaps_jax.config import build, load_config, presets, updated
from widecaps_jax.layers.capsules import as_capsules
from widecaps_jax.models import deepcaps, ucaps, variables


def counts(network, shape):
    params = variables.shapes(network, shape)[1]["params"]
    decoder = variables.count_parameters(params.pop("decoder", {}))
    return variables.count_parameters(params), decoder


@pytest.mark.parametrize(
    ("network", "shape", "expected"),
    [
        (models.EfficientCapsNet(10), (28, 28, 1), (161_824, 1_411_344)),
        (models.EfficientCapsNet(5, smallnorb=True), (48, 48, 2), (151_664, 229_570)),
        (models.DeepCaps(10), (64, 64, 3), (13_359_424, 67_571)),
        (models.DeepCaps(10), (28, 28, 1), (8_441_920, 58_417)),
        (models.VBCapsNet(5), (32, 32, 2), (68_714, 0)),
        (models.SegCaps(2), (16, 16, 1), (1_416_112, 9_537)),
        (models.UCaps(3), (8, 8, 8, 1), (6_531_927, 16_705)),
    ],
    ids=lambda x: type(x).__name__,
)
def test_the_parameters_are_as_many_as_the_authors(network, shape, expected):
    assert counts(network, shape) == expected


@pytest.mark.parametrize("shape", [(16, 16, 3), (8, 8, 8, 1)])
def test_the_u_net_is_a_control_of_the_same_size(shape):
    ours, control = (counts(kind(3), shape)[0] for kind in (models.CapsuleUNet, models.UNet))
    assert abs(ours / control - 1) < 0.005


@pytest.mark.parametrize(
    ("config", "network", "shape"),
    [
        (load_config("cifar10"), models.WideCaps(10), (8, 8, 3)),
        (load_config("starcaps_cifar10:plain"), models.StarCaps(10), (16, 16, 3)),
        (updated(load_config("cifar10"), presets.CAPSNET), models.CapsNet(10), (20, 20, 1)),
    ],
    ids=["widecaps", "starcaps", "capsnet"],
)
def test_a_networks_defaults_are_those_of_its_papers_config(config, network, shape):
    def program(module):
        weights = variables.shapes(built, shape)[1]
        with ops.use_kernels("xla"):
            function = jax.jit(lambda v, x: module.apply(v, x).classes)
            return function.lower(weights, np.zeros((2, *shape), np.float32)).as_text()

    # The default type depends on the processor.
    built = build.build_network(updated(config, {"train.dtype": "float32"}), 10)
    assert program(network) == program(built)


@pytest.mark.parametrize("grid", [(6,), (4, 6), (2, 4, 2)])
def test_convolutional_votes_keep_the_examples_of_a_batch_apart(grid):
    capsules = as_capsules(helpers.normal(3, *grid, 8), 4)
    for layer, factor in (
        (layers.ConvCapsuleLayer(3, 5, stride=2), 0.5),
        (layers.ConvCapsuleTransposed(3, 5), 2),
    ):
        weights = helpers.shaken(jax.eval_shape(layer.init, jax.random.key(0), capsules))
        apply = jax.jit(layer.apply)
        found = apply(weights, capsules)
        assert found.coupling.shape == (3, *(factor * side for side in grid), 2, 3)
        turned = apply(weights, jax.tree.map(lambda x: x[::-1], capsules))
        helpers.assert_close(turned.pose[::-1], found.pose)


@pytest.mark.parametrize("name", routing.registry.BUILT_IN)
def test_every_router_works_in_the_convolutional_layers(name):
    network = models.CapsuleUNet(2, (4, 4, 32, 32), name)
    assert variables.shapes(network, (8, 8, 1))[0].shape == (1, 8, 8, 2)


def test_flat_couplings_reach_deepcaps_routed_cell():
    layer = layers.ConvCapsuleLayer(3, 4, router=deepcaps.Routing3D)
    capsules = as_capsules(helpers.normal(2, 2, 2, 8), 4)
    weights = helpers.shaken(jax.eval_shape(layer.init, jax.random.key(0), capsules))
    assert np.ptp(jax.jit(layer.apply)(weights, capsules).coupling) > 1e-3
    with routing.flat_couplings():
        np.testing.assert_allclose(jax.jit(layer.apply)(weights, capsules).coupling, 1 / 12, 1e-6)


def test_variational_routing_follows_its_equations():
    from scipy.special import digamma, softmax

    votes, a = helpers.normal(6, 3, 4).astype(float), np.linspace(0.2, 1, 6)
    assignment = np.full((6, 3), 1 / 3)
    for last in (False, True):
        r = assignment * a[:, None]
        n = r.sum(0)[:, None]
        mean = (r[..., None] * votes).sum(0) / n
        kappa, nu, m = 1 + n, 5 + n, n * mean / (1 + n)
        s = 1 + (r[..., None] * (votes - mean) ** 2).sum(0) + n * mean**2 / kappa
        p = (digamma(kappa) - digamma(kappa.sum()))[:, 0]
        big_l = digamma((nu - np.arange(4)) / 2).sum(1) + 4 * np.log(2) - np.log(s).sum(1)
        distance = (nu / 2 * (votes - m) ** 2 / s).sum(-1)
        if not last:
            assignment = softmax(p + big_l / 2 - 2 / kappa[:, 0] - distance, 1)
    found = routing.vb_routing(votes, a, iterations=2)
    helpers.assert_close((found.pose, found.coupling), (m, assignment))
    helpers.assert_close(found.logit, -np.exp(p) * (2 * np.log(2 * np.pi * np.e) - big_l / 2))


def test_the_variational_network_starts_with_soft_assignments():
    """From hard ones it learns nothing."""
    network, images = models.VBCapsNet(5, (8, 4, 4, 4)), helpers.normal(4, 20, 20, 1)
    start = jax.jit(lambda: network.init_with_output(jax.random.key(0), images, train=True)[0])
    assert start().layers["hidden1"].coupling.max(-1).mean() < 0.5


def test_the_margin_loss_of_3d_ucaps_shrinks_the_mask_and_skips_unlabelled_voxels():
    """Two capsules of lengths 0.2 and 0.6 stand for eight voxels."""
    lengths = np.reshape([0.2, 0.6], (1, 1, 1, 1, 2))

    def loss(*labels):
        return ucaps.margin_loss(lengths, np.repeat(labels, 4).reshape(1, 2, 2, 2))

    first, second = 0.5 * (0.5**2 + 0.5 * 0.3**2), 0.5 * 0.1**2
    assert loss(0, 0) == pytest.approx(first)
    assert loss(0, 1) == pytest.approx((first + second) / 2)
    assert loss(0, -1) == pytest.approx(first / 2)
