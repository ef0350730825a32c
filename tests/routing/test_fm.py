import itertools

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.helpers import assert_close, normal
from widecaps_jax import ops, routing

numbers = st.floats(2**-6, 64, width=32) | st.floats(-64, -(2**-6), width=32)
votes = arrays(np.float32, st.sampled_from([(2, 1, 3), (7, 3, 16), (5, 2, 4)]), elements=numbers)


@given(votes)
def test_equals_the_sum_over_pairs(v):
    u = v / np.linalg.norm(v, axis=-1, keepdims=True)
    pairs = sum(a * b for a, b in itertools.combinations(u, 2)) / len(u)
    routed = routing.fm_routing(v, raw_pose=True)
    np.testing.assert_allclose(routed.pose, pairs, atol=1e-5)
    np.testing.assert_allclose(routed.logit, pairs.sum(-1), atol=1e-5)
    np.testing.assert_allclose(routed.coupling.sum(0), routed.logit, atol=1e-5)


@given(votes, st.integers(0, 1000))
def test_ignores_the_order_and_scale_of_votes(v, seed):
    rng = np.random.default_rng(seed)
    changed = rng.permutation(v * rng.uniform(0.1, 100, (*v.shape[:2], 1)).astype(np.float32))
    for a, b in zip(
        routing.fm_routing(changed, True)[:3], routing.fm_routing(v, True), strict=False
    ):
        np.testing.assert_allclose(a, b, atol=1e-5)


@given(votes)
def test_the_logit_stays_in_its_bounds(v):
    logit = routing.fm_routing(v).logit
    assert logit.min() >= -0.5 - 1e-5 and logit.max() <= (len(v) - 1) / 2 + 1e-5


def test_both_bounds_are_reached():
    v = np.ones((4, 2, 3), np.float32)
    v[::2, 1] = -1
    np.testing.assert_allclose(routing.fm_routing(v).logit, [1.5, -0.5], atol=1e-6)


@pytest.mark.parametrize("kernels", ["native", "xla"])
@pytest.mark.parametrize("scale", [0, 1e-20, 1e-9, 1e4])
def test_finite_at_extreme_votes(kernels, scale):
    with ops.use_kernels(kernels):
        routed, backward = jax.vjp(routing.fm_routing, normal(7, 3, 16) * scale)
        chex.assert_tree_all_finite((routed, backward(jax.tree.map(np.ones_like, routed))))


def test_jit_vmap_and_pmap_agree():
    v = normal(4, 2, 7, 3, 16)
    with jax.disable_jit():
        expected = routing.fm_routing(v)
    for transform in (jax.jit, jax.vmap, jax.pmap):
        assert_close(transform(routing.fm_routing)(v), expected)


def test_the_original_doubles_the_logit_and_clamps_its_exponential():
    v = normal(7, 3, 16)
    assert_close(routing.fm_original_routing(v).activation, np.exp(2 * routing.fm_routing(v).logit))
    assert np.isfinite(
        routing.fm_original_routing(np.ones((200, 2, 4), np.float32)).activation
    ).all()


@pytest.mark.parametrize("bad", [np.ones((3, 4), np.float32), np.ones((2, 3, 4), np.int32)])
def test_refuses_what_are_not_votes(bad):
    with pytest.raises(AssertionError):
        routing.fm_routing(bad)
