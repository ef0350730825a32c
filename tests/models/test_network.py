import jax
import numpy as np
import optax
import pytest

from tests.helpers import NO_STAGES, assert_close, normal, shaken
from widecaps_jax import UserError, layers, losses, ops
from widecaps_jax.config import adapt, build, load_config, loading, updated
from widecaps_jax.layers import capsules
from widecaps_jax.models.task_network import cropped
from widecaps_jax.models.variables import count_parameters, shapes
from widecaps_jax.routing import registry


def parameters(spec, shape, changes=None, classes=10):
    config = adapt.adapted(updated(load_config(spec), changes or {}), shape, 1000, 1)
    return count_parameters(shapes(build.build_network(config, classes), shape)[1]["params"])


@pytest.mark.parametrize(
    "spec, shape, changes, expected",
    [
        ("cifar10", (32, 32, 3), {}, 1_476_122),
        ("quickstart", (28, 28, 1), {}, 68_298),
        ("starcaps_cifar10", (32, 32, 3), {}, 99_648),
        ("starcaps_cifar10:plain", (32, 32, 3), {}, 91_696),
        ("fashion_mnist:capsnet", (28, 28, 1), {}, 8_215_728),  # Published: 8.2 M.
        ("fashion_mnist:capsnet", (28, 28, 1), {"model.decoder_widths": ()}, 6_804_384),  # 6.8 M.
        ("cifar10:fm_resnet", (32, 32, 3), {}, 903_760),  # As in the authors' code.
    ],
)
def test_parameter_counts(spec, shape, changes, expected):
    assert parameters(spec, shape, changes) == expected


@pytest.mark.parametrize(("router", "given"), [("fm", "logit"), ("uniform", "activation")])
def test_class_windows_average_what_the_router_gives_at_any_image_size(router, given):
    head, features = layers.CapsuleHead(3, router, class_kernel=2), normal(2, 8, 6, 4)
    variables = shaken(jax.eval_shape(head.init, jax.random.key(0), normal(2, 4, 4, 4)))
    output = jax.jit(lambda x: head.apply(variables, x, method="capsules"))(features)
    each, mean = output.layers["classes"], output.classes
    assert each.coupling.shape == (2, 3, 2, 16, 3)
    assert_close(getattr(mean, given), getattr(each, given).mean((1, 2)))
    assert_close(jax.nn.softmax(mean.logit), mean.activation / mean.activation.sum(-1)[:, None])


def test_each_rung_of_the_ladder_changes_the_size_as_the_paper_says():
    v1, v2, v3, v4, v5 = (parameters(f"cifar10_cpu:v{i}", (32, 32, 3)) for i in range(1, 6))
    assert v1 == v2 < v3 and v4 < v3 and v4 < v5


@pytest.mark.parametrize(
    "shape, kept", [((8, 8), (4, 4)), ((9, 8), (5, 4)), ((3, 6), (3, 4)), ((4, 4), (4, 4))]
)
def test_a_crop_is_central_whatever_the_size(shape, kept):
    images = normal(1, *shape, 1)
    seen = cropped(images, 4)
    assert seen.shape[1:3] == kept
    assert_close(cropped(images[:, ::-1, ::-1], 4), seen[:, ::-1, ::-1])


@pytest.mark.parametrize(
    "name", sorted(set(loading.packaged()) - {"cifar10", "svhn", "imagenet", "transfer", "segment"})
)
def test_packaged_configs_build_for_odd_images(name):
    assert parameters(name, (30, 45, 3), classes=7) > 10_000


@pytest.mark.parametrize("routing", [*registry.BUILT_IN, "none"])
def test_every_router_fits_convolutional_and_dense_layers_and_every_parameter_learns(
    config, routing
):
    hidden = {"model.hidden_types": (3, 5), "model.hidden_kernels": (3, 0), "model.votes": "matrix"}
    config = updated(config, {"model.routing": routing, **hidden, "model.decoder_widths": (8,)})
    config = updated(config, {} if routing in ("fm", "none") else NO_STAGES)
    network, images, labels = build.build_network(config, 4), normal(6, 8, 8, 2), np.arange(6) % 4
    variables = shaken(shapes(network, (8, 8, 2))[1])

    def loss(params):
        rngs = {"routing": jax.random.key(0)}
        output, _ = network.apply(
            {**variables, "params": params}, images, True, labels, rngs=rngs, mutable=True
        )
        name = build.loss_of(config, getattr(network.inner, "router", None))
        rebuilt = 0 if output.reconstruction is None else output.reconstruction.sum()
        return losses.BUILT_IN[name](output.classes, np.eye(4)[labels]).sum() + rebuilt

    gradients = jax.tree.leaves_with_path(jax.jit(jax.grad(loss))(variables["params"]))
    assert all(np.isfinite(gradient).all() for _, gradient in gradients)
    idle = [jax.tree_util.keystr(path) for path, gradient in gradients if not gradient.any()]
    # Only a class layer's logit is read.
    assert [name for name in idle if not ("readout" in name and "hidden" in name)] == []


@pytest.fixture
def network_and_variables(config):
    network = build.build_network(config, 3)
    return network, shaken(shapes(network, (8, 8, 1))[1])


def test_a_prediction_does_not_depend_on_its_batch(network_and_variables):
    (network, variables), images = network_and_variables, normal(5, 8, 8, 1)
    logits = jax.jit(lambda x: network.apply(variables, x).classes.logit)
    assert_close(logits(images[3:4]), logits(images)[3:4])


def test_kernels_types_and_remat_share_parameters_and_results(network_and_variables):
    (network, variables), images = network_and_variables, normal(8, 8, 8, 1)

    def run(network):
        def loss(params):
            output, _ = network.apply({**variables, "params": params}, images, True, mutable=True)
            return optax.softmax_cross_entropy_with_integer_labels(
                output.classes.logit, np.arange(8) % 3
            ).mean()

        return jax.jit(jax.value_and_grad(loss))(variables["params"])

    with ops.use_kernels("xla"):
        expected = run(network)
    with ops.use_kernels("portable"):
        assert_close(run(network), expected, 1e-3)
    assert_close(run(network), expected, 1e-3)
    inner = network.inner.clone(backbone=network.inner.backbone.clone(remat=True))
    assert_close(run(network.clone(inner=inner)), expected, 1e-3)
    loss, gradients = run(network.clone(dtype=jax.numpy.bfloat16))
    assert loss != expected[0] and float(loss) == pytest.approx(float(expected[0]), rel=0.05)
    assert {x.dtype for x in jax.tree.leaves((loss, gradients))} == {np.dtype("float32")}


def test_windows_list_children_by_position_then_type():
    pose = normal(1, 5, 5, 2, 4)
    children = capsules.windows(
        capsules.Capsules(pose, pose[..., 0]), kernel=3, stride=2, parents=1
    )
    np.testing.assert_array_equal(children.pose[0, 1, 0], pose[0, 2:5, 0:3].reshape(18, 4))
    np.testing.assert_array_equal(children.activation, children.pose[..., 0])


def test_shared_and_vector_votes_have_their_own_weights():
    def size(changes):
        return parameters("quickstart", (28, 28, 1), changes) - parameters(
            "quickstart", (28, 28, 1)
        )

    assert size({"model.share_votes": True}) == -(64 - 4) * 10 * 16
    assert size({"model.votes": "vector"}) == 64 * 10 * (256 - 16)


@pytest.mark.parametrize(
    "spec, changes, message",
    [
        ("starcaps_mnist", {}, "too small.*hidden2"),
        ("cifar10:capsnet_mnist", {}, "too small.*primary"),
        ("quickstart", {"model.primary_dim": 8}, "Matrix votes"),
        (
            "quickstart",
            {"model.routing": "star", "model.votes": "vector", "model.capsule_dim": 8},
            "'star' needs a square",
        ),
    ],
)
def test_what_cannot_work_is_refused(spec, changes, message):
    with pytest.raises(UserError, match=message):
        parameters(spec, (12, 12, 1), changes)
