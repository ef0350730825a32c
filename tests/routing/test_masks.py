"""Sets of capsules, masks, and couplings that are held flat."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import assert_close, normal, shaken
from widecaps_jax import UserError, layers, ops, routing
from widecaps_jax.routing import conformance, registry, revision

KEY = jax.random.key(0)
SET = layers.Capsules(normal(4, 6, 16), np.abs(np.tanh(normal(4, 6))))
PRESENT = np.arange(6) < np.array([[6], [4], [2], [0]])
SHARED = layers.VoteTransform(shared=True)
WITH_COUPLINGS = sorted(registry.BUILT_IN.keys() - {"fm", "fm_original"})


def trained(layer, variables):
    """In training: the parents, the norms' statistics, and all gradients."""

    def loss(params, capsules, mask):
        given = variables | {"params": params}
        routed, stats = layer.apply(
            given, capsules, True, mask, mutable=["batch_stats"], rngs={"routing": KEY}
        )
        return jnp.sin(routed.pose).sum() + routed.activation[..., 0].sum(), (routed[:3], stats)

    step = jax.jit(jax.grad(loss, (0, 1), has_aux=True))
    return lambda *given: step(variables["params"], *given)


@pytest.mark.parametrize("router", registry.BUILT_IN)
def test_a_masked_child_has_no_effect_on_any_parent_norm_or_gradient(router):
    layer = layers.CapsuleLayer(3, router)
    step = trained(layer, shaken(jax.eval_shape(layer.init, KEY, SET)))
    spoilt = layers.Capsules(
        np.where(PRESENT[..., None], SET.pose, np.nan), np.where(PRESENT, SET.activation, 1e9)
    )
    found = (_, of_children), (routed, _) = step(spoilt, PRESENT)
    assert routed[0].shape == (4, 3, 16) and not of_children.pose[~PRESENT].any()
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(found))
    assert_close(found, step(SET, PRESENT), 0)


@pytest.mark.parametrize("router", ["fm", "dynamic", "em", "inverted_dot"])
def test_masking_is_as_leaving_out(router):
    layer = layers.CapsuleLayer(3, router, transform=SHARED)
    step = trained(layer, shaken(jax.eval_shape(layer.init, KEY, SET)))
    (of_masked, _), masked = step(SET, np.tile(np.arange(6) < 4, (4, 1)))
    (of_fewer, _), fewer = step(jax.tree.map(lambda x: x[:, :4], SET), None)
    assert_close((of_masked, masked), (of_fewer, fewer), 2e-3)


def test_padding_is_masked_except_in_a_model_of_the_first_revision():
    layer = layers.CapsuleLayer(3, "fm", 3, padding="SAME", transform=SHARED)
    grid = layers.Capsules(normal(2, 2, 2, 1, 16), np.ones((2, 2, 2, 1), "f4"))
    variables = shaken(jax.eval_shape(layer.init, KEY, grid))
    whole = layer.clone(kernel=0).apply(variables, grid).logit  # Every window holds all four.
    assert_close(layer.apply(variables, grid).logit, np.tile(whole, (1, 2, 2, 1)))
    with revision.of(1):
        assert_close(layer.apply(variables, grid).logit, np.tile(whole, (1, 2, 2, 1)) * 4 / 9)


def summed(votes):
    pose = votes.astype(jnp.float32).sum(-3)
    return routing.Routed.from_logit(pose, ops.length(pose))


def averaged(votes):
    return summed(votes / votes.shape[-3])


def test_a_plain_function_takes_a_mask_or_is_told_what_to_add(monkeypatch):
    monkeypatch.setattr(conformance, "_CHECKS", {"mask": conformance._CHECKS["mask"]})
    assert routing.check_routing(summed).passed == ["mask"]
    told = routing.check_routing(averaged)
    assert not told.failures and "mask=None" in told.advice["mask"]
    jax.eval_shape(lambda: layers.CapsuleLayer(3, summed).init(KEY, SET, mask=PRESENT))
    with pytest.raises(UserError, match="mask=None"):
        jax.eval_shape(lambda: layers.CapsuleLayer(3, averaged).init(KEY, SET, mask=PRESENT))


@pytest.mark.parametrize("router", WITH_COUPLINGS)
def test_flat_couplings_are_all_equal_and_change_the_result(router):
    layer = layers.CapsuleLayer(3, router)
    variables = shaken(jax.eval_shape(layer.init, KEY, SET))
    usual = jax.jit(layer.apply)(variables, SET)
    with routing.flat_couplings():
        flat = jax.jit(layer.apply)(variables, SET)
    assert np.ptp(flat.coupling) == 0 < flat.coupling.min()
    assert np.allclose(flat.pose, usual.pose) == (router == "uniform")
    assert conformance.has_couplings(registry.resolve(router))
