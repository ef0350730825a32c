"""The baselines, as their authors have them."""

import jax
import numpy as np
import pytest

from tests.helpers import normal, shaken
from widecaps_jax import losses, routing
from widecaps_jax.config import build, load_config, presets, updated
from widecaps_jax.models.variables import shapes

NARROW = {"model.stem_widths": (8,), "model.stem_strides": (2,), "model.primary_types": 2}
SHALLOW = {**NARROW, "model.depths": (1, 1), "model.widths": (8, 16), "model.strides": (1, 2)}


def dead_parameters(config, side):
    network, labels = build.build_network(config, 3), np.arange(4) % 3
    variables, images = shaken(shapes(network, (side, side, 1))[1]), normal(4, side, side, 1)

    def loss(params):
        rngs = {"routing": jax.random.key(0)}
        output, _ = network.apply(
            {**variables, "params": params}, images, True, labels, rngs=rngs, mutable=True
        )
        each = losses.BUILT_IN[build.loss_of(config, getattr(network.inner, "router", None))]
        rebuilt = 0 if output.reconstruction is None else output.reconstruction.sum()
        return each(output.classes, np.eye(3)[labels]).sum() + rebuilt

    gradients = jax.tree.leaves_with_path(jax.jit(jax.grad(loss))(variables["params"]))
    assert all(np.isfinite(x).all() for _, x in gradients)
    return [jax.tree_util.keystr(path) for path, x in gradients if not np.any(x)]


@pytest.mark.parametrize(
    ("spec", "changes", "side"),
    [
        *((f"quickstart:{name}", SHALLOW, 12) for name in presets.HEADS),
        ("cifar10:capsnet", NARROW, 26),
        ("cifar10:fm_resnet", SHALLOW, 12),
        ("starcaps_mnist:8,2,2,2", {}, 16),
        ("starcaps_cifar10:8,2,2,2", {}, 24),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_no_parameter_of_a_preset_is_dead(spec, changes, side):
    assert not dead_parameters(updated(load_config(spec), changes), side)


def test_a_variant_of_starcaps_cifar100_keeps_its_own_network():
    stems = {"": (128,), "no_router": (128,), "32,8,8,8": (32,), "plain": (32,)}
    for variant, stem in stems.items():
        assert load_config(f"starcaps_cifar100:{variant}").model.stem_widths == stem
    assert not load_config("starcaps_cifar100:plain").model.routing_options


def test_self_routing_with_class_votes_does_have_dead_ones():
    config = updated(load_config("quickstart:self"), SHALLOW | {"model.class_votes": True})
    assert dead_parameters(config, 12) == ["['classes']['votes']['weights']"]


def test_a_leak_takes_one_parents_share_and_sharpness_makes_couplings_uneven():
    votes = 0.1 * normal(6, 4, 8)
    children = routing.Children(None, None, 6, 1, 4)
    router = routing.CapsNetRouter(iterations=1, leaky=True)
    routed, _ = router.init_with_output(jax.random.key(0), votes, children, False)
    np.testing.assert_allclose(routed.coupling, 1 / 5, rtol=1e-6)
    expected = votes.sum(0) / 5 + 0.1
    np.testing.assert_allclose(
        routed.pose / expected, (routed.pose / expected)[:, :1] + 0 * expected, rtol=1e-4
    )
    blunt, sharp = (routing.dynamic_routing(votes, 3, x).coupling.std() for x in (1.0, 8.0))
    assert sharp > 5 * blunt


def test_the_matched_control_has_the_capsules_size_and_cost():
    from widecaps_jax.analysis import cost
    from widecaps_jax.models.variables import count_parameters

    sizes = []
    for changes in ({}, {"model.routing": "none", "model.control": "matched"}):
        network = build.build_network(updated(load_config("upright_fashion"), changes), 10)
        variables = shapes(network, (28, 28, 1))[1]
        flops = cost.forward_flops(network, variables, (28, 28, 1))
        sizes.append([count_parameters(variables["params"]), flops])
    np.testing.assert_allclose(*sizes, rtol=0.04)
