import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import assert_close, normal, shaken
from widecaps_jax import layers, ops
from widecaps_jax._fast import native
from widecaps_jax.ops import contractions, convolutions, twins

TUNED = ["native", "portable"]


def with_gradients(function, *arguments):
    """The outputs, and the gradient of a fixed random mixture of them."""

    def run(*arguments):
        outputs, backward = jax.vjp(function, *arguments)
        return outputs, backward(jax.tree.map(lambda y: normal(*y.shape, seed=1), outputs))

    return jax.jit(run)(*arguments)


def assert_like_the_plain_one(kernels, function, *arguments):
    with ops.use_kernels("xla"):
        expected = with_gradients(function, *arguments)
    with ops.use_kernels(kernels):
        assert_close(with_gradients(function, *arguments), expected)


def kernels_in(function, *arguments):
    """The C++ kernels that the compiled function calls."""
    return re.findall(r"custom_call @widecaps_(\w+)", jax.jit(function).lower(*arguments).as_text())


def test_native_kernels_are_the_default_where_there_is_a_compiler():
    arguments = normal(2, 4, 4, 3), normal(3, 3, 3, 5)
    assert kernels_in(ops.conv, *arguments) == ["conv"]
    with ops.use_kernels("xla"):
        assert not kernels_in(ops.conv, *arguments)


@pytest.mark.parametrize(
    "compiler, advice",
    [("no-such-compiler", "Install a C++ compiler"), ("c++ --no-such-flag", "no-such-flag")],
)
def test_after_a_failed_build_the_portable_kernels_take_over(monkeypatch, caplog, compiler, advice):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setattr(native, "available", native.available.__wrapped__)
    assert not native.serves("native", normal(2))
    assert advice in caplog.text
    assert ("Install" in caplog.text) == ("Install" in advice)


@pytest.mark.parametrize("kernels", TUNED)
@pytest.mark.parametrize(
    "image, size, outputs, stride, padding",
    [
        ((5, 9, 7, 3), 3, 20, 1, "SAME"),
        ((9, 4, 4, 16), 3, 48, 2, "SAME"),
        ((3, 9, 10, 5), 1, 33, 2, "SAME"),
        ((8, 20, 20, 32), 1, 64, 1, "SAME"),
        ((2, 12, 11, 4), 5, 7, 2, "VALID"),
        ((2, 12, 13, 4), 2, 7, 3, "VALID"),
        ((1, 1, 1, 2), 3, 1, 2, "SAME"),
        ((2, 10, 10, 1), 9, 16, 1, "VALID"),
        # Winograd's: tiles over the edge, many images in a chunk, and many chunks in an image.
        ((9, 7, 6, 48), 3, 80, 1, "SAME"),
        ((2, 31, 27, 16), 3, 32, 1, "VALID"),
        # Four 3×3 kernels in the place of a 5×5 one.
        ((2, 9, 8, 16), 5, 16, 1, "SAME"),
        ((2, 11, 12, 16), 5, 32, 2, "SAME"),
        ((2, 11, 12, 16), 5, 16, 2, "VALID"),
        ((3, 20, 2), 7, 5, 2, "SAME"),
        ((3, 20, 2), 4, 5, 1, "VALID"),
        ((2, 5, 6, 7, 3), 3, 4, 2, "SAME"),
        ((2, 5, 6, 7, 16), 3, 16, 1, "VALID"),
    ],
)
def test_convolution_matches_the_plain_one(kernels, image, size, outputs, stride, padding):
    def function(*arguments):
        how = {"stride": stride, "padding": padding}
        both = convolutions.conv_and_moments(*arguments, **how)
        return both, ops.conv(*arguments, **how, relu=True)

    kernel = normal(*[size] * (len(image) - 2), image[-1], outputs)
    assert_like_the_plain_one(kernels, function, normal(*image), kernel, normal(outputs))


@pytest.mark.parametrize("shape", [(2, 9, 3), (2, 7, 6, 3), (1, 5, 4, 7, 3)])
def test_dilated_convolution_matches_the_plain_one(shape):
    def function(*arguments):
        return convolutions.conv_and_moments(*arguments, dilation=2)

    kernel = normal(*[3] * (len(shape) - 2), 3, 4)
    assert_like_the_plain_one("native", function, normal(*shape), kernel, normal(4))


@pytest.mark.parametrize("size", [2, 3])
def test_a_thin_volumes_convolution_is_the_plain_one(size):
    inputs = normal(2, 6, 5, 4, 3), normal(size, size, size, 3, 4), normal(4)
    with ops.use_kernels("xla"):
        expected = jax.jit(ops.convolutions.conv_and_moments)(*inputs)
    assert_close(jax.jit(ops.convolutions.conv_and_moments)(*inputs), expected)


@pytest.mark.parametrize("rank, size", [(1, 3), (2, 2), (2, 4), (3, 4)])
def test_a_transposed_convolution_is_the_transpose_of_one(rank, size):
    x, kernel = normal(2, *[3, 4, 2][:rank], 5), normal(*[size] * rank, 5, 3)
    found = jax.jit(ops.conv_transposed)(x, kernel)
    with ops.use_kernels("xla"):
        transposed = jax.linear_transpose(lambda y: ops.conv(y, kernel.mT, stride=2), found)
        assert_close(found, transposed(x)[0])


@pytest.mark.parametrize("kernels", TUNED)
@pytest.mark.parametrize("train", [True, False])
def test_batch_norm_matches_flax(kernels, train):
    import flax.linen as nn

    x, theirs = normal(6, 5, 3, 21) * 2 + 1, nn.BatchNorm(not train, momentum=0.9)
    variables = shaken(jax.eval_shape(theirs.init, jax.random.key(0), x))

    def expected(params, x):
        y, updates = theirs.apply({**variables, "params": params}, x, mutable="batch_stats")
        return y, updates["batch_stats"]

    def found(params, x):
        nested = {"params": {"norm": params}, "batch_stats": {"norm": variables["batch_stats"]}}
        y, updates = layers.Norm().apply(nested, x, train, mutable="batch_stats")
        return y, updates["batch_stats"]["norm"]

    with ops.use_kernels(kernels):
        assert_close(*(with_gradients(f, variables["params"], x) for f in (found, expected)))


def residual(x, gate, z, scale, shift):
    branch, skip = ops.Scaled(x, scale, shift), ops.Scaled(z, shift, scale)
    return ops.combine(branch.times(gate), skip, relu=True), branch.channel_means()


def normed_votes(poses, weights, train=True):
    def norm(moments):
        mean, square = moments if train else normal(2, poses.shape[-2] * weights.shape[-1])
        return jax.lax.rsqrt(square**2 + 1), jnp.sin(mean)

    return contractions.normed_pose_product(poses + 0.5, weights, norm, train)


RESIDUAL = [(3, 5, 5, 37), (3, 37), (3, 5, 5, 37), (37,), (37,)]
PAIRS, POSES, VOTES = (2, 3, 9, 4), (2, 3, 4, 21), (2, 3, 9, 4, 21)
CASES = [
    (residual, RESIDUAL),
    (lambda x, s, z: ops.combine(ops.Scaled(z), ops.Scaled(x, s)), RESIDUAL[:3]),
    (ops.scale_shift, [(2, 3, 19), (19,)]),
    (ops.scale_shift, [(2, 19), (19,)]),
    (ops.channel_moments, [(2, 3, 5, 19)]),
    (contractions.pose_product, [(2, 70, 5, 4, 4), (5, 3, 4, 4)]),
    (contractions.pose_product, [(3, 5, 1, 7), (5, 2, 7, 9)]),
    (normed_votes, [(2, 131, 50, 4, 4), (50, 3, 4, 4)]),
    (normed_votes, [(3, 5, 1, 7), (5, 2, 7, 9)]),
    (lambda poses, weights: normed_votes(poses, weights, False), [(3, 5, 4, 4), (5, 1, 4, 4)]),
    (ops.grouped_product, [(2, 3, 5, 7), (5, 7, 9)]),
    (ops.weighted_sum, [PAIRS, VOTES]),
    (ops.weighted_sum, [(9, 4), (9, 4, 16)]),
    (ops.weighted_sum, [(9, 4), (2, 9, 1, 16)]),
    (ops.agreement, [VOTES, POSES]),
    (ops.agreement, [VOTES, (4, 21)]),
    (contractions.weighted_variance, [PAIRS, VOTES, POSES]),
    (contractions.squared_distance, [VOTES, POSES, POSES]),
]


@pytest.mark.parametrize("function, shapes", CASES)
def test_twins_match_the_plain_functions(function, shapes):
    arguments = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    assert_like_the_plain_one("native", function, *arguments)


def test_every_twin_stands_in_for_a_function_that_exists():
    for name in twins._twins():
        home = next(m for m in (ops.maps, convolutions, contractions, ops.grid) if hasattr(m, name))
        assert getattr(home, name).__wrapped__.__module__ == home.__name__


def test_a_block_makes_one_pass_for_its_norms_gate_sum_and_relu():
    block, x = layers.Bottleneck(16), normal(2, 4, 4, 16)
    variables = shaken(jax.eval_shape(block.init, jax.random.key(0), x))
    found = kernels_in(lambda x: block.apply(variables, x, True, mutable=True), x)
    assert sorted(found) == ["affine"] * 3 + ["conv"] * 4


def test_relu_lets_nan_through():
    x = jnp.full((1, 4, 4, 2), np.nan)
    assert np.isnan(jax.jit(lambda x: ops.conv(x, normal(3, 3, 2, 16), relu=True))(x)).all()
    assert np.isnan(jax.jit(lambda x: ops.combine(ops.Scaled(x, normal(2)), relu=True))(x)).all()


def test_squash():
    assert ops.length(ops.squash(jnp.array([3.0, 4.0]))) == pytest.approx(25 / 26)
    assert np.isfinite(jax.grad(lambda x: ops.squash(x).sum())(jnp.zeros(4))).all()
