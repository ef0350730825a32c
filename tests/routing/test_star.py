import chex
import jax
import numpy as np
import pytest
from scipy.special import expit

from tests.helpers import assert_close, normal
from widecaps_jax import routing
from widecaps_jax.routing import registry, star

VOTES, ATTENTION, LOGITS = normal(2, 6, 1, 16), expit(normal(2, 6, 3, 16)), normal(2, 6, 3) + 0.5


@pytest.mark.parametrize("key", [None, jax.random.key(0)])
def test_gates_are_exactly_zero_or_one_and_weigh_the_votes(key):
    routed = routing.straight_through_routing(VOTES, ATTENTION, LOGITS, key)
    assert set(np.unique(routed.coupling)) == {0, 1}
    assert np.array_equal(routed.coupling, LOGITS > 0) == (key is None)
    weights = np.asarray(routed.coupling)[..., None] * ATTENTION
    assert_close(routed.pose, (weights * VOTES).sum(1) / np.maximum(weights.sum(1), 1e-9))


def test_the_gates_gradient_is_the_soft_one():
    found = jax.grad(
        lambda x: routing.straight_through_routing(VOTES, ATTENTION, x).coupling.sum()
    )(LOGITS)
    assert_close(found, expit(LOGITS) * (1 - expit(LOGITS)))


def test_noise_opens_a_gate_as_often_as_its_sigmoid():
    assert star.straight_through_gate(np.ones(20000), jax.random.key(1)).mean() == pytest.approx(
        expit(1), abs=0.01
    )


def test_a_shut_child_has_no_effect():
    logits, votes, attention = LOGITS.copy(), VOTES.copy(), ATTENTION.copy()
    logits[:, 2], votes[:, 2], attention[:, 2] = -1, 1e3, 0.9
    chex.assert_trees_all_equal(
        routing.straight_through_routing(votes, attention, logits),
        routing.straight_through_routing(VOTES, ATTENTION, logits),
    )


def test_all_shut_gives_zero_and_finite_gradients():
    routed, backward = jax.vjp(routing.straight_through_routing, VOTES, ATTENTION, -np.abs(LOGITS))
    assert not routed.pose.any()
    chex.assert_tree_all_finite(backward(jax.tree.map(np.ones_like, routed)))


def test_one_gate_for_a_window_is_that_gate_at_each_position():
    votes, attention = normal(2, 6, 1, 4, 16), expit(normal(2, 6, 3, 4, 16))
    flat = (x.transpose(0, 1, 3, 2, 4).reshape(2, 24, -1, 16) for x in (votes, attention))
    assert_close(
        routing.straight_through_routing(votes, attention, LOGITS)[:3],
        routing.straight_through_routing(*flat, LOGITS.repeat(4, 1))[:3],
    )


def test_the_module_runs_the_function_with_noise_only_in_training(monkeypatch):
    module, keys = star.StarRouter(), []

    def edited(votes, attention, logits, key):
        keys.append(key)
        return routing.straight_through_routing(0 * votes, attention, logits, key)

    monkeypatch.setattr(star, "straight_through_routing", edited)
    children = routing.Children(VOTES[:, :, 0], LOGITS[..., 0], types=2, positions=3, parents=3)

    @jax.jit(static_argnums=0)
    def run(train):
        rngs = {"params": jax.random.key(0), "routing": jax.random.key(1)}
        return module.init_with_output(rngs, VOTES, children, train)[0]

    assert not run(False).pose.any() and not run(True).pose.any()
    assert keys[0] is None and keys[1] is not None


def test_a_normalised_pose_gives_a_logit_and_brings_its_loss():
    spec = registry.resolve("star", {"pose_norm": True, "sharpness": 8.0, "offsets": 2.0})
    assert (spec.trait("gives"), spec.loss) == ("logit", "cross_entropy")
    assert registry.resolve("star").loss == "spread"
    votes = normal(32, 6, 1, 16)
    children = routing.Children(votes[:, :, 0], votes[..., 0, 0], types=2, positions=3, parents=3)

    @jax.jit
    def run(key):
        variables = spec.build().init(key, votes, children, False)
        return spec.build().apply(variables, votes, children, True, rngs=key, mutable=True)[0]

    routed = run(jax.random.key(0))
    np.testing.assert_allclose(routed.pose.mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(routed.pose.std(0), 1, atol=1e-3)
    assert_close(routed.logit, 8 * expit(routed.pose).mean(-1))
