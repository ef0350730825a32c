"""The layers in a training loop that is not ours."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.helpers import assert_close, normal, shaken, stripes
from widecaps_jax import layers, losses, models, ops, routing
from widecaps_jax.routing import registry

KEY, X = jax.random.key(0), normal(8, 8, 8, 1)


class Manual(nn.Module):
    """As docs/extending.md has it."""

    router: object = "fm"

    @nn.compact
    def __call__(self, x, train):
        x = layers.Conv(8, 3, stride=2, relu=True)(x, train)
        return layers.CapsuleLayer(3, self.router)(layers.PrimaryCapsules()(x, train), train)


@pytest.mark.filterwarnings("error:Explicitly requested dtype")  # The images are NumPy's float64.
def test_the_manuals_network_trains_with_the_manuals_loss():
    (x, y), network, optimizer = stripes(48, 0), Manual(), optax.adam(0.02)
    x, variables = x / 255, jax.jit(network.init, static_argnums=2)(KEY, X, False)

    @jax.jit
    def step(params, state):
        def loss(params):
            routed, _ = network.apply(variables | {"params": params}, x, True, mutable=True)
            return losses.cross_entropy_loss(routed, jax.nn.one_hot(y, 3)).mean(), routed.logit

        gradients, logit = jax.grad(loss, has_aux=True)(params)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), state, logit

    params, state = variables["params"], optimizer.init(variables["params"])
    for _ in range(40):
        params, state, logit = step(params, state)
    assert np.mean(logit.reshape(48, 3).argmax(1) == y) > 0.9


@pytest.mark.parametrize("loss", losses.BUILT_IN.values())
def test_no_loss_broadcasts(loss):
    routed = routing.Routed.from_logit(normal(3, 3, 4), normal(3, 3))
    on_grid, targets = jax.tree.map(lambda x: x[:, None, None], routed), jnp.eye(3)
    assert_close(loss(on_grid, targets), loss(routed, targets))
    wider = jax.tree.map(lambda x: x.repeat(2, 1), on_grid)
    for capsules, wrong in ((routed, jnp.arange(3)), (routed, targets[:, :1]), (wider, targets)):
        with pytest.raises(AssertionError, match="shape of the logits"):
            loss(capsules, wrong)


@pytest.mark.parametrize(
    ("layer", "given"),
    [
        (layers.CapsuleLayer(3), layers.Capsules(normal(2, 5, 16), normal(2, 5, 1))),
        (layers.ConvCapsuleLayer(3), layers.Capsules(normal(2, 5, 16), normal(2, 5))),
        (layers.PrimaryCapsules(), normal(2, 16)),
        (layers.Decoder((4,), (2, 2, 1)), normal(3, 16)),
    ],
)
def test_layers_assert_their_shapes(layer, given):
    with pytest.raises(AssertionError, match="Chex"):
        jax.eval_shape(layer.init, KEY, given)


@pytest.mark.parametrize(
    "router",
    [
        functools.partial(routing.dynamic_routing, iterations=3),
        functools.partial(functools.partial(routing.dynamic_routing, sharpness=1), iterations=3),
        jax.jit(functools.partial(routing.dynamic_routing, iterations=3)),
    ],
)
def test_a_partial_keeps_what_its_router_declares(router):
    variables = shaken(jax.eval_shape(lambda: Manual().init(KEY, X, False)))
    assert registry.resolve(router).loss == "margin"
    assert_close(*(Manual(each).apply(variables, X, False) for each in (router, "dynamic")))
    assert registry.resolve(functools.partial(routing.EMRouter, iterations=1)).loss == "spread"


def small(router, **fields):
    backbone = models.Backbone((8,), (1,), depths=(1,), widths=(16,), strides=(2,), remat=True)
    primary = layers.PrimaryCapsules(2)
    return models.WideCaps(3, router, backbone=backbone, primary=primary, **fields)


def step_of(network):
    def loss(params, stats, x):
        output, updates = network.apply({"params": params, **stats}, x, True, mutable=[*stats])
        return jnp.square(output.classes.logit).mean(), updates

    return jax.grad(loss, has_aux=True)


ROUTERS = {"fm": "fm", "vb": "vb", "star": routing.StarRouter(noise=False, parent=None)}


@functools.cache
def on_one_device(name):
    variables = shaken(jax.eval_shape(small(ROUTERS[name]).init, KEY, X))
    arguments = variables["params"], {"batch_stats": variables["batch_stats"]}
    return arguments, jax.jit(step_of(small(ROUTERS[name])))(*arguments, X)


@pytest.mark.parametrize("name", ROUTERS)
def test_shard_map_with_an_axis_name_is_as_one_device(name):
    (params, stats), expected = on_one_device(name)
    step, mesh = step_of(small(ROUTERS[name], axis_name="b")), jax.sharding.Mesh(jax.devices(), "b")
    specs = (jax.P(), jax.P(), jax.P("b"))
    mapped = jax.shard_map(step, mesh=mesh, in_specs=specs, out_specs=jax.P())
    gradients, updates = jax.jit(mapped)(params, stats, X)  # Those of all devices are summed.
    assert_close((jax.tree.map(lambda g: g / 4, gradients), updates), expected, 3e-3)


def test_pmap_synchronises_the_norms_only_by_an_axis_name():
    (params, stats), (_, expected) = on_one_device("fm")

    def updates(network):
        found = jax.pmap(lambda x: step_of(network)(params, stats, x)[1], "b")(
            X.reshape(4, 2, 8, 8, 1)
        )
        return jax.tree.map(lambda x: x[0], jax.device_get(found))

    assert_close(updates(small("fm", axis_name="b")), expected)
    with pytest.raises(AssertionError):
        assert_close(updates(small("fm")), expected)
    with ops.synchronised("b"):
        assert_close(updates(small("fm")), expected)


@pytest.mark.parametrize("name", ["fm", "star"])
@pytest.mark.parametrize("how", ["in_shardings", "placed", "explicit"])
def test_a_sharded_batch_is_as_one_device_and_is_never_gathered(how, name):
    (params, stats), expected = on_one_device(name)
    kind = jax.sharding.AxisType.Explicit if how == "explicit" else jax.sharding.AxisType.Auto
    mesh, step = jax.make_mesh((4,), ("b",), (kind,)), step_of(small(ROUTERS[name]))
    sharding = jax.NamedSharding(mesh, jax.P("b"))
    if how == "in_shardings":
        program = (
            jax.jit(step, in_shardings=(None, None, sharding)).lower(params, stats, X).compile()
        )
        found = program(params, stats, X)
    else:
        with jax.set_mesh(mesh):
            x = jax.device_put(X, sharding)
            program = jax.jit(step).lower(params, stats, x).compile()
            found = program(params, stats, x)
    assert "all-gather" not in program.as_text()
    assert_close(jax.device_get(found), expected, 3e-3)


def test_a_head_trains_inside_an_nnx_model():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    features, targets = normal(6, 4, 4, 8), jax.nn.one_hot(np.arange(6) % 3, 3)
    head = nnx.bridge.ToNNX(layers.CapsuleHead(3), rngs=nnx.Rngs(0)).lazy_init(features)
    optimizer = nnx.Optimizer(head, optax.adam(0.03), wrt=nnx.Param)

    @nnx.jit
    def step(head, optimizer):
        def loss(head):
            routed = head(features, True, mutable=["batch_stats"])
            return losses.cross_entropy_loss(routed, targets).mean()

        value, gradients = nnx.value_and_grad(loss)(head)
        optimizer.update(head, gradients)
        return value

    first, *_, last = (float(step(head, optimizer)) for _ in range(15))
    assert last < first / 2
    assert any(
        np.any(x != 0) and np.any(x != 1) for x in jax.tree.leaves(nnx.state(head, nnx.BatchStat))
    )
