import chex
import jax
import numpy as np
import pytest
from scipy.special import expit

from tests.helpers import assert_close, normal, shaken
from widecaps_jax import routing
from widecaps_jax.routing import star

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


def test_the_module_is_the_function_and_noisy_only_in_training():
    module = star.StarRouter()
    children = routing.Children(VOTES[:, :, 0], LOGITS[..., 0], types=2, positions=3, parents=3)
    variables = shaken(
        jax.eval_shape(
            lambda: module.init(
                jax.random.key(0), VOTES, children, False, mutable=["params", "batch_stats"]
            )
        )
    )

    @jax.jit(static_argnums=0)
    def run(train, seed):
        rngs = {"routing": jax.random.key(seed)}
        return module.apply(
            variables, VOTES, children, train, rngs=rngs, mutable=True, capture_intermediates=True
        )

    routed, state = run(False, 0)
    attention = state["intermediates"]["estimators"]["__call__"][0].reshape(2, 2, 3, 3, 16)
    attention = expit(attention).transpose(0, 3, 1, 2, 4).reshape(2, 6, 3, 16)
    assert_close(routed, routing.straight_through_routing(VOTES, attention, routed.coupling - 0.5))
    chex.assert_trees_all_equal(routed, run(False, 1)[0])
    assert not np.array_equal(run(True, 0)[0].coupling, run(True, 1)[0].coupling)
