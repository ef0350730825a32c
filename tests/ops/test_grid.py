"""STAR-Caps' estimators: convolutions over pose matrices, and the pooling by their attention."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.helpers import assert_close, normal, shaken
from tests.ops.test_ops import assert_like_the_plain_one, kernels_in, with_gradients
from widecaps_jax import layers, ops, routing
from widecaps_jax.ops import grid, twins
from widecaps_jax.routing import star


@pytest.mark.parametrize("kernels", twins.KERNELS)
@pytest.mark.parametrize("side, size", [(4, 3), (3, 1)])
def test_grid_convolutions_are_separate_convolutions_with_batch_norm(kernels, side, size):
    def one(x, kernel):
        kernel = kernel.reshape(size, size, 3, 5).transpose(3, 2, 0, 1)
        y = lax.conv(x.reshape(70, 3, side, side), kernel, (1, 1), "SAME")
        return jax.nn.standardize(y, (0, 2, 3)).reshape(70, 5, -1)

    def expected(x, weights):
        return jnp.stack([one(x[:, i // 2], weights[i]) for i in range(4)], 1)

    def norm(moments):
        scale = lax.rsqrt(moments[1] - moments[0] ** 2 + 1e-5)
        return scale, -moments[0] * scale

    def found(x, weights):
        return grid.normed_grid_conv(x, weights, norm, True)

    arguments = normal(70, 2, 3, side**2) + 1, normal(4, size**2, 3, 5)
    with ops.use_kernels(kernels):
        assert_close(with_gradients(found, *arguments), with_gradients(expected, *arguments))


def estimators(shape, pairs, width, train=True):
    module, x = star.AttentionEstimators(pairs, width), normal(*shape)
    variables = shaken(jax.eval_shape(lambda: module.init(jax.random.key(0), x, False)))

    def function(params, x):
        return module.apply({**variables, "params": params}, x, train, mutable="batch_stats")

    return function, variables["params"], x


@pytest.mark.parametrize(
    "shape, pairs, width, train",
    [((133, 9, 2, 16), 6, 4, True), ((5, 7, 2, 16), 2, 3, True), ((17, 1, 1, 16), 2, 4, False)],
)
def test_the_fused_estimators_match_the_plain_ones(shape, pairs, width, train):
    subject = estimators(shape, pairs, width, train)
    assert "pool_attend" in kernels_in(*subject)
    assert_like_the_plain_one("native", *subject)


def test_the_fused_estimators_have_a_forward_mode():
    function, params, x = estimators((18, 4, 1, 16), 2, 4)

    def tangent(*arguments):
        return jax.jvp(function, arguments, arguments)[1]

    x += 1  # Batch norm would hide a change of scale alone.
    with ops.use_kernels("xla"):
        expected = jax.jit(tangent)(params, x)
    assert_close(jax.jit(tangent)(params, x), expected, 1e-3)


def test_any_other_estimator_runs_as_it_is_written(monkeypatch):
    assert "pool_attend" not in kernels_in(*estimators((2, 4, 1, 9), 2, 4))
    assert "pool_attend" not in kernels_in(*estimators((2, 4, 1, 16), 2, 5))
    monkeypatch.setattr(nn, "leaky_relu", nn.tanh)
    assert "pool_attend" not in kernels_in(*estimators((2, 4, 1, 16), 2, 4))


def test_extreme_votes_stay_finite_and_nan_gets_through():
    function, params, x = estimators((17, 1, 1, 16), 2, 4, train=False)
    x[0], x[1] = 1e4 * x[0], np.nan
    mean = jax.jit(function)(params, x)[0].mean
    assert np.isfinite(mean[0]).all() and np.isnan(mean[1]).all() and np.isfinite(mean[2:]).all()


@pytest.mark.parametrize("train", [False, True])
def test_the_gpus_twin_has_the_same_results_and_gradients(train, monkeypatch):
    layer = layers.CapsuleLayer(3, routing.StarRouter(noise=False, parent=None), 2)
    capsules = layers.Capsules(normal(5, 3, 3, 2, 16), np.ones((5, 3, 3, 2), "f4"))
    variables = shaken(jax.eval_shape(layer.init, jax.random.key(0), capsules))

    def run():
        def loss(params):
            routed, stats = layer.apply(
                variables | {"params": params}, capsules, train, mutable=["batch_stats"]
            )
            return jax.numpy.sin(routed.pose).sum(), (routed, stats)

        return jax.jit(jax.grad(loss, has_aux=True))(variables["params"])

    with ops.use_kernels("xla"):
        expected = run()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert_close(run(), expected, 2e-3)
    with twins.computing_in("bfloat16"):
        pose = run()[1][0].pose
    assert 1e-4 < np.abs(pose - expected[1][0].pose).max() < 0.05 * np.abs(pose).max()
