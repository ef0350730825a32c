import flax.linen as nn
import jax
import numpy as np
import pytest

from tests.helpers import assert_close, normal, shaken
from widecaps_jax import UserError, layers, losses, models, routing

FEATURES, KEY = normal(2, 6, 6, 5), jax.random.key(0)


def run(module, *inputs):
    variables = shaken(jax.eval_shape(lambda: module.init(KEY, *inputs)))
    return jax.jit(module.apply)(variables, *inputs)


@pytest.mark.parametrize(
    "name, others",
    [("dynamic", [routing.dynamic_routing]), ("em", [routing.EMRouter, routing.EMRouter()])],
)
def test_a_router_is_a_name_a_function_or_a_module(name, others):
    expected = run(layers.CapsuleHead(3, name), FEATURES)
    assert expected.logit.shape == (2, 3) and expected.pose.shape == (2, 3, 16)
    for router in others:
        assert_close(run(layers.CapsuleHead(3, router), FEATURES), expected, 0)


def test_a_module_keeps_its_options_and_each_layer_gets_its_own_weights():
    head = layers.CapsuleHead(3, routing.EMRouter(iterations=1), hidden=[layers.HiddenLayer(2)])
    params = jax.eval_shape(head.init, KEY, FEATURES)["params"]
    assert [params[name]["router"]["beta_a"].shape for name in ("hidden1", "classes")] == [
        (2,),
        (3,),
    ]
    np.testing.assert_allclose(run(head, FEATURES).coupling, 1 / 3)


def test_the_network_takes_a_routers_name():
    backbone = nn.Sequential([lambda x, train: x])
    capsules, control = models.WideCaps(3, "dynamic", backbone), models.CNN(3, backbone)
    for network, layer in ((capsules, "classes"), (control, "classifier")):
        assert layer in jax.eval_shape(network.init, KEY, FEATURES)["params"]
    with pytest.raises(UserError, match="'dynamic'"):
        models.WideCaps(3, router="dinamic")


def test_padding_keeps_the_grid_and_casts_no_vote():
    pose = normal(2, 5, 5, 2, 16)
    grid = layers.Capsules(pose, np.abs(pose[..., 0]))
    same, valid = (
        run(layers.CapsuleLayer(3, kernel=3, padding=p), grid) for p in ("SAME", "VALID")
    )
    assert_close(jax.tree.map(lambda x: x[:, 1:-1, 1:-1], same), valid)
    corner = np.asarray(same.coupling)[:, 0, 0].reshape(2, 3, 3, -1)
    assert not corner[:, 0].any() and not corner[:, :, 0].any() and corner[:, 1:, 1:].all()


def test_the_head_trains_inside_an_nnx_model():
    # Flax 0.12.12 cannot import its NNX under JAX 0.12.2.
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Model(nnx.Module):
        def __init__(self, rngs):
            self.conv = nnx.Conv(5, 5, (1, 1), rngs=rngs)
            self.head = nnx.bridge.ToNNX(layers.CapsuleHead(3), rngs=rngs).lazy_init(FEATURES)

        def __call__(self, x):
            return self.head(self.conv(x), train=True, mutable=["batch_stats"])

    def loss(model):
        return losses.cross_entropy_loss(model(FEATURES), np.eye(3)[:2]).sum()

    gradients = nnx.jit(nnx.grad(loss))(Model(nnx.Rngs(0)))
    assert gradients["conv"]["kernel"][...].any()
    assert gradients["head"]["classes"]["votes"]["weights"][...].any()
