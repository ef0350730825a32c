"""Every transform of JAX works with the fast twins on, and gives what the plain functions give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from tests.helpers import assert_close, normal, shaken
from widecaps_jax import layers, models, ops, routing
from widecaps_jax.models.variables import shapes
from widecaps_jax.routing import registry

SMALL = {"stem_widths": (4,), "stem_strides": (1,), "depths": (1,), "widths": (8,), "strides": (1,)}


def network_function(router, dtype):
    network = models.WideCaps(
        3, router, models.Backbone(**SMALL, se_units=2), layers.PrimaryCapsules(2)
    )
    x = normal(2, 4, 4, 1).astype(dtype)
    variables = shaken(shapes(network, x.shape[1:])[1])
    variables = jax.tree.map(lambda x: x.astype(dtype), variables)

    def logits(x):
        rngs = {"routing": jax.random.key(0)}
        return network.apply(variables, x, True, rngs=rngs, mutable=True)[0].classes.logit

    return logits, x


def block_function():
    block, x = layers.Basic(2, se_units=0, skip="identity"), normal(2, 2, 2, 2)
    variables = shaken(jax.eval_shape(block.init, jax.random.key(0), x))
    return lambda x: block.apply(variables, x, True, mutable=True)[0], x


SUBJECTS = {
    "fm": lambda: (lambda v: routing.fm_routing(v).coupling, normal(2, 5, 3, 4)),
    "dynamic": lambda: (lambda v: routing.dynamic_routing(v).logit, normal(2, 5, 3, 4)),
    "em": lambda: (
        lambda v: routing.em_routing(v, jnp.ones((2, 5)), jnp.ones(3), jnp.ones(3), 2).pose,
        normal(2, 5, 3, 4),
    ),
    "block": block_function,
}


def transforms(function, x):
    def scalar(x):
        return jnp.sin(function(x)).sum()

    return {
        "jvp": jax.jvp(function, (x,), (jnp.cos(x),))[1],
        "hessian": jax.hessian(scalar)(x),
        "penalty": jax.grad(lambda x: jnp.square(jax.grad(scalar)(x)).sum())(x),
        "gradient of a jvp": jax.grad(lambda x: jax.jvp(scalar, (x,), (jnp.cos(x),))[1])(x),
        "vmap of grad": jax.vmap(jax.grad(scalar))(jnp.stack([x, 2 * x])),
    }


@pytest.mark.parametrize("subject", SUBJECTS)
def test_transforms_match_the_plain_functions(subject):
    function, x = SUBJECTS[subject]()
    with ops.use_kernels("xla"):
        expected = jax.jit(transforms, static_argnums=0)(function, x)
    assert_close(jax.jit(transforms, static_argnums=0)(function, x), expected, 2e-3)


@pytest.mark.parametrize("kernels", ["native", "portable"])
def test_forward_mode_works_outside_jit_too(kernels):
    x, kernel = normal(1, 4, 4, 2), normal(3, 3, 2, 3)
    with ops.use_kernels(kernels):
        y, tangent = jax.jvp(lambda x: ops.conv(x, kernel), (x,), (2 * x,))
    assert_close(tangent, 2 * y)


@pytest.mark.parametrize("router", ["fm", "dynamic"])
def test_float64_stays_and_second_derivatives_are_right(router):
    with jax.enable_x64():
        votes = normal(5, 3, 4).astype(np.float64)
        assert {y.dtype for y in registry.BUILT_IN[router](votes)} == {np.dtype("float64")}
        check_grads(registry.BUILT_IN[router], (votes,), order=2)


def test_the_networks_second_derivative_is_right():
    with jax.enable_x64():
        function, x = network_function("fm", np.float64)
        gradient = jax.jit(jax.grad(lambda x: jnp.sin(function(x)).sum()))
        check_grads(gradient, (x,), order=1, modes=["fwd"], eps=1e-6)


@pytest.mark.parametrize("router", registry.BUILT_IN)
def test_no_router_narrows_float64(router):
    with jax.enable_x64():
        function, x = network_function(router, np.float64)
        assert "f32" not in str(jax.make_jaxpr(function)(x)).replace("f32[]", "")
