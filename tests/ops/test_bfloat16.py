"""The kernels over maps of bfloat16, against the same operations in float32."""

import ctypes
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import assert_close, normal
from widecaps_jax import ops
from widecaps_jax._fast import native
from widecaps_jax.ops.convolutions import conv_and_moments


def low(*shape, seed=0):
    return normal(*shape, seed=seed).astype(jnp.bfloat16)


def widened(tree):
    return jax.tree.map(lambda x: np.asarray(x, np.float32), tree)


def with_gradients(function, *arguments):
    def run(*arguments):
        outputs, backward = jax.vjp(function, *arguments)
        mixture = jax.tree.map(lambda y: low(*y.shape, seed=1).astype(y.dtype), outputs)
        return outputs, backward(mixture)

    return jax.jit(run)(*arguments)


def assert_like_float32(function, *arguments):
    found = with_gradients(function, *arguments)
    assert [d.dtype for d in found[1]] == [x.dtype for x in arguments]
    with ops.use_kernels("xla"):
        assert_close(widened(found), with_gradients(function, *widened(arguments)), 1e-2)
    return found[0]


@pytest.fixture(scope="module")
def pair_kernels():
    """A second build, which multiplies in pairs even where plain C++ must stand in for that."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXX", f"{os.environ.get('CXX') or 'c++'} -DWIDECAPS_PAIRS=1")
        library = ctypes.CDLL(str(native._build(native._SOURCES / "backbone_bfloat16.cc")))
    names = {f"widecaps_{name}_bfloat16": f"pairs_{name}" for name in ("conv", "conv_gradient")}
    for name, alias in names.items():
        handler = jax.ffi.pycapsule(getattr(library, name))
        jax.ffi.register_ffi_target(alias, handler, platform="cpu")
    return names


@pytest.fixture
def pairs(monkeypatch, pair_kernels):
    call = jax.ffi.ffi_call
    monkeypatch.setattr(
        jax.ffi, "ffi_call", lambda name, *a, **k: call(pair_kernels.get(name, name), *a, **k)
    )


@pytest.fixture(params=["default", "pairs"])
def products(request):
    if request.param == "pairs":
        request.getfixturevalue("pairs")


def test_maps_of_bfloat16_have_native_kernels():
    x = low(2, 4, 4, 2)
    for function in (
        lambda x: ops.conv(x, normal(1, 1, 2, 2)),
        lambda x: ops.scale_shift(x, normal(2)),
        ops.channel_moments,
    ):
        assert "_bfloat16" in str(jax.make_jaxpr(function)(x))


@pytest.mark.parametrize(
    "image, size, outputs, stride, padding",
    [
        # Odd channels on either side, and batches that leave an image without a partner.
        ((5, 9, 7, 3), 3, 20, 1, "SAME"),
        ((3, 9, 10, 6), 1, 33, 2, "SAME"),
        ((13, 4, 4, 16), 3, 48, 2, "SAME"),
        ((7, 20, 20, 32), 1, 64, 1, "SAME"),
        ((22, 3, 3, 38), 1, 18, 1, "SAME"),
        ((1, 12, 13, 4), 5, 6, 3, "VALID"),
        # Winograd's.
        ((9, 7, 6, 48), 3, 80, 1, "SAME"),
        ((2, 31, 27, 16), 3, 32, 1, "VALID"),
    ],
)
def test_convolution_matches_float32(products, image, size, outputs, stride, padding):
    def function(*arguments):
        how = {"stride": stride, "padding": padding}
        return ops.conv(*arguments, **how, relu=True), conv_and_moments(*arguments, **how)[1]

    kernel = widened(low(size, size, image[-1], outputs))
    y, sums = assert_like_float32(function, low(*image), kernel, normal(outputs))
    assert (y.dtype, sums[0].dtype) == (jnp.bfloat16, jnp.float32)


def test_pairs_round_the_weights_but_sum_in_float32(pairs):
    x = np.ones((600, 1, 1, 2), jnp.bfloat16)
    kernel = np.float32([[1 + 2**-10, 0], [-1, 0]]).reshape(1, 1, 2, 2)
    y, backward = jax.vjp(lambda kernel: ops.conv(x[1:], kernel), kernel)
    assert not y.any()
    np.testing.assert_array_equal(backward(x[1:])[0], 599)  # bfloat16 has no such number.


def test_weights_may_be_bfloat16_too():
    assert_like_float32(ops.conv, low(2, 5, 5, 4), low(3, 3, 4, 6), low(6))


def test_the_portable_convolution_takes_bfloat16():
    with ops.use_kernels("portable"):
        y = assert_like_float32(ops.conv, low(2, 5, 5, 4), normal(3, 3, 4, 6))
    assert y.dtype == jnp.bfloat16


def test_the_residual_sum_matches_float32():
    def function(x, z, scale, shift):
        first, second = ops.Scaled(x, scale, shift), ops.Scaled(z, shift, scale)
        return ops.combine(first, second, relu=True), ops.channel_moments(x)

    maps = low(3, 5, 5, 37), low(3, 5, 5, 37, seed=2)
    y, _ = assert_like_float32(function, *maps, normal(37), normal(37, seed=2))
    assert y.dtype == jnp.bfloat16


def test_stores_round_to_the_nearest_and_ties_to_even():
    ties = 1 + np.arange(1, 512, 2, dtype=np.float32) / 256
    widest_nan = np.uint32([0x7FFFFFFF]).view(np.float32)
    values = np.concatenate([widest_nan, ties, -ties, normal(99) * 1e20, normal(99), widest_nan])
    ones = np.ones((1, 1, len(values)), jnp.bfloat16)
    y = ops.scale_shift(ones, values)
    np.testing.assert_array_equal(widened(y)[0, 0], widened(values.astype(jnp.bfloat16)))
