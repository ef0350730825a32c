"""Weights are random throughout: as a run begins, each residual branch is zero and hides faults."""

import dataclasses
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import widecaps_jax
from tests.helpers import NO_STAGES, ROOT, assert_close, micro, normal, shaken
from widecaps_jax import UserError, layers, models, ops, routing
from widecaps_jax.analysis import explanation
from widecaps_jax.config import adapt, build, values
from widecaps_jax.export import programs
from widecaps_jax.models.variables import count_parameters, shapes
from widecaps_jax.tasks.label_sets import LabelSets

P4, P4M = ops.Group("p4"), ops.Group("p4m")
MINE = f"{ROOT}/experiments/my_router.py"
STAGES = {"model.depths": (1, 1), "model.widths": (8, 12), "model.strides": (1, 2)}
HIDDEN = {**NO_STAGES, "model.hidden_types": (4,), "model.hidden_kernels": (3,)}
STRIDED = {**HIDDEN, "model.hidden_strides": (2,)}
ADAPTED = {"model.stem_strides": None, "model.strides": None, "model.primary_stride": None}


def network_for(symmetry, side, changes, multilabel=False):
    config = micro("unread", {"model.symmetry": symmetry, **changes})
    return build.build_network(
        adapt.adapted(config, (side, side, 1), 100, 1), LabelSets("abc") if multilabel else 3
    )


def random_variables(network, image_shape):
    """Shifts are small, or they would drown the image, or shut every ReLU of a narrow layer."""

    def damped(path, x):
        return {"mean": -np.abs(x) / 10, "bias": np.abs(x) / 10}.get(path[-1].key, x)

    return jax.tree.map_with_path(damped, shaken(shapes(network, image_shape)[1]))


def assert_symmetric(network, side, modes=(False,), variables=None):
    inner = getattr(network, "inner", network)
    group, images = ops.Group(inner.symmetry), normal(3, side, side, 1)
    variables = variables or random_variables(network, images.shape[1:])
    for train in modes:
        run = jax.jit(lambda x, train=train: network.apply(variables, x, train, mutable=True)[0])
        before, *turned = jax.device_get([run(group.turn(images, g)) for g in group.elements])
        logit = before.classes.logit
        assert np.abs(logit[0] - logit[1]).max() > 5e-4, "the logits ignore the image"
        for g, after in enumerate(turned, start=1):
            assert np.abs(after.classes.logit - logit).max() < 1e-4
            if hasattr(inner, "router"):
                assert_close(after.classes.pose, group.permute(before.classes.pose, g))
                moved = np.abs(after.classes.pose - before.classes.pose).max()
                assert moved > 0.01 * np.abs(before.classes.pose).max()
            if getattr(inner, "decoder_widths", ()):
                assert_close(after.reconstruction, group.turn(before.reconstruction, g))


def test_the_rule_is_a_roll_of_rows_and_the_actions_compose():
    poses, images = normal(2, 3, 16), normal(1, 3, 3, 8)
    rolled = np.roll(poses.reshape(2, 3, 4, 4), 1, 2).reshape(poses.shape)
    np.testing.assert_array_equal(P4.permute(poses, 1), rolled)
    np.testing.assert_array_equal(P4M.turn(images, 5), np.rot90(images[:, :, ::-1], 1, (1, 2)))
    orbit = {P4M.act(images, g).tobytes() for g in P4M.elements}
    pairs = itertools.product(P4M.elements, repeat=2)
    assert len(orbit) == 8 and {P4M.act(P4M.act(images, g), h).tobytes() for g, h in pairs} == orbit


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_windows_lie_symmetrically_and_are_as_many_as_without_a_symmetry(padding):
    def window_sums(x, size, stride, padding):
        pads = jax.lax.padtype_to_pads(x.shape[1:3], (size,) * 2, (stride,) * 2, padding)
        views = np.lib.stride_tricks.sliding_window_view(np.pad(x[0, ..., 0], pads), (size,) * 2)
        return views[::stride, ::stride].sum((2, 3))

    cases = list(itertools.product((6, 7, 8), (1, 2, 3), (1, 2, 3, 4)))

    def centred(g):
        return [P4.centred(P4.turn(normal(1, n, n, 1), g), k, s, padding) for n, k, s in cases]

    for (side, *window), (x, pad), (turned, _) in zip(cases, centred(0), centred(1), strict=True):
        sums = window_sums(x, *window, pad)
        assert sums.shape == window_sums(normal(1, side, side, 1), *window, padding).shape
        assert_close(window_sums(turned, *window, pad), np.rot90(sums))


@pytest.mark.parametrize(
    "symmetry, side, changes",
    [
        ("p4m", 21, {**STAGES, "model.stem_strides": (2,)}),
        ("p4", 26, {**STAGES, **ADAPTED, "model.block": "basic", "model.stem_norm": True}),
        ("p4m", 28, {**STAGES, "model.block": "preactivation", "model.primary_stride": 4}),
        ("p4", 32, {**NO_STAGES, "model.padding": "VALID", "model.stem_strides": (3,)}),
    ],
)
def test_a_turn_leaves_the_logits_and_permutes_the_poses(symmetry, side, changes):
    assert_symmetric(network_for(symmetry, side, changes), side, modes=(False, True))


@pytest.mark.parametrize(
    "symmetry, router, changes",
    [
        (
            "p4m",
            "fm_original",
            {**NO_STAGES, "model.hidden_types": (8,), "model.hidden_raw_pose": True},
        ),
        ("p4", "dynamic", {**STRIDED, "model.hidden_padding": "SAME", "model.share_votes": True}),
        ("p4m", "uniform", {**NO_STAGES, "model.votes": "vector", "model.decoder_widths": (8,)}),
        ("p4", "em", {**STRIDED, "model.primary_norm": "capsule"}),
        ("p4m", "self", {**HIDDEN, "model.primary_activation": "gate"}),
        ("p4", "capsnet", {**HIDDEN, "model.routing_options.leaky": True}),
        ("p4", "inverted_dot", {**NO_STAGES, "model.stem_widths": (), "model.stem_strides": ()}),
        ("p4", "attention", HIDDEN),
        ("p4", "fm", {**NO_STAGES, "model.class_kernel": 3, "model.primary_relu": True}),
        ("p4m", f"{MINE}:route", HIDDEN),
        ("p4", f"{MINE}:Tempered", NO_STAGES),
        ("p4m", "none", NO_STAGES),
        ("p4m", "none", {**NO_STAGES, "model.control": "matched"}),
    ],
)
def test_every_router_and_control_keeps_the_symmetry(symmetry, router, changes):
    assert_symmetric(network_for(symmetry, 8, {**changes, "model.routing": router}), 8)


def test_several_labels_and_their_separate_pictures_keep_it():
    network = network_for("p4", 8, {**NO_STAGES, "model.decoder_widths": (8,)}, multilabel=True)
    assert_symmetric(network, 8)
    decoder, poses, parts = layers.Decoder((), (8, 8, 1), "p4"), normal(2, 3, 16), np.eye(3)[None]
    run = jax.jit(lambda poses: decoder.init_with_output(jax.random.key(0), poses, parts)[0])
    assert_close(run(P4.permute(poses, 1)), P4.turn(run(poses), 1, (2, 3)))


def test_the_matched_control_has_the_capsules_size():
    def size(changes):
        network = network_for("p4", 8, {"model.attention_capsules": False, **changes})
        return count_parameters(shapes(network, (8, 8, 1))[1]["params"])

    control = size({"model.routing": "none", "model.control": "matched"})
    assert control - 3 == size({}) - 2 * 4  # Its biases, and the norm of the votes.


def test_a_skip_between_equal_widths_starts_as_the_identity():
    block, x = layers.Basic(8, se_units=0, symmetry="p4"), normal(1, 3, 3, 8)
    found, _ = jax.jit(block.init_with_output)(jax.random.key(0), x)
    assert_close(found, np.maximum(x, 0))


def first_number(votes):
    pose = votes.mean(-3)
    return routing.Routed.from_logit(pose, pose[..., 0])


def first_child(votes):
    return routing.fm_routing(votes[..., 1:, :, :])._replace(coupling=None)


class Biased(routing.Router):
    shares: bool = True

    @nn.compact
    def __call__(self, votes, children, train):
        zeros = nn.initializers.zeros  # So the fault would only show after training.
        if self.shares:
            votes += self.per_number("shift", zeros, children, votes.shape[-1])
            return routing.fm_routing(votes + self.per_pair("bias", zeros, children)[..., None])
        return routing.fm_routing(votes + self.param("bias", zeros, (*votes.shape[-3:-1], 1)))


class OwnBlock(layers.Block):
    @nn.compact
    def __call__(self, x, train):
        return nn.gelu(self.convolution(self.width, 3, self.stride)(x, train))


class Forgetful(layers.Block):
    @nn.compact
    def __call__(self, x, train):
        return layers.Norm()(self.convolution(self.width, 3, self.stride)(x, train), train)


class OwnBackbone(nn.Module):
    stride: int = 1
    symmetry: str | None = None

    @nn.compact
    def __call__(self, x, train):
        x = jnp.tanh(layers.Conv(8, 3, symmetry=self.symmetry, lifts=True)(x, train))
        return x[:, :: self.stride, :: self.stride]


def staged(block):
    return models.Backbone((4,), (1,), block=block, depths=(1,), widths=(8,), strides=(2,))


def own(**parts):
    return models.WideCaps(3, **{"backbone": staged("basic"), **parts}, symmetry="p4")


@pytest.mark.parametrize(
    "parts", [{"backbone": staged(OwnBlock), "router": Biased}, {"backbone": OwnBackbone()}]
)
def test_parts_of_ones_own_may_keep_the_symmetry(parts):
    assert_symmetric(own(**parts), 8)


@pytest.mark.parametrize(
    "parts, message",
    [
        ({"router": "star"}, "'star' cannot keep"),
        ({"router": first_number}, "'first_number' breaks.*numbers of a pose"),
        ({"router": first_child}, "'first_child' breaks"),
        ({"router": Biased(shares=False)}, "'Biased' breaks.*per_pair"),
        ({"router": f"{MINE}:Tempered", "hidden": [(4,)]}, "breaks.*the parents"),
        ({"backbone": staged(f"{ROOT}/experiments/examples/own_block.py:GeluBlock")}, "no field"),
        ({"backbone": staged(Forgetful)}, "block Forgetful breaks"),
        ({"backbone": OwnBackbone(stride=2)}, "backbone OwnBackbone breaks"),
        ({"backbone": nn.Sequential([lambda x, train: x])}, "backbone Sequential cannot keep"),
        ({"transform": layers.VoteTransform(6, "vector")}, "capsule_dim=6 a multiple of 4"),
    ],
)
def test_what_would_break_the_symmetry_is_refused(parts, message):
    with pytest.raises(UserError, match=message):
        shapes(own(**parts), (8, 8, 1))


def test_images_must_be_square_and_the_symmetry_known():
    with pytest.raises(UserError, match=r"square images.*data.image_size"):
        shapes(own(), (8, 10, 1))
    with pytest.raises(UserError, match="Unknown symmetry 'p8'"):
        dataclasses.replace(own(), symmetry="p8")
    with pytest.raises(UserError, match="pretrained backbone hf:a/b cannot keep"):
        values.check_consistent(micro("x", {"model.symmetry": "p4", "model.backbone": "hf:a/b"}))


def test_a_trained_model_keeps_it_explains_and_exports(data_path, tmp_path):
    changes = {"model.symmetry": "p4", "optimizer.name": "muon", "model.decoder_widths": (4,)}
    widecaps_jax.train_and_evaluate(micro(data_path, changes | {"train.epochs": 1}), tmp_path)
    model, images = widecaps_jax.load(tmp_path), np.load(data_path)["x_test"][:4]
    assert model.variables["params"]["backbone"]["stage1_layer1"]["last"]["norm"]["scale"].all()
    assert_symmetric(model.network, 8, variables=model.variables)
    before, after = (
        explanation.contributions(model, model.capsules(x)) for x in (images, P4.turn(images, 1))
    )
    assert_close(after, P4.turn(before, 1))
    found = model.capsules(images)
    assert_close(
        model.decode(found.classes.pose, found.classes.logit.argmax(-1)), found.reconstruction
    )
    for as_onnx in (True, False):
        assert programs.export(model, as_onnx, images).difference < 1e-4
