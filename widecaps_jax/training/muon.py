"""Muon's update (Jordan et al. 2024) for convolution kernels."""

import collections
import math
from typing import cast

import jax
import jax.numpy as jnp
import optax
from jax import Array

_STEPS = 3


def _newton_schulz(x: Array) -> Array:
    """Optax's iteration, which pushes the singular values of `[..., rows, columns]` towards 1."""
    axes = optax.contrib.MuonDimensionNumbers(-2, -1)
    muon = optax.contrib.scale_by_muon(
        ns_steps=_STEPS, beta=0, nesterov=False, weight_dimension_numbers=axes
    )
    return cast(Array, muon.update(x, muon.init(x))[0])  # With no momentum, it needs no history.


def _together(stacks: list[Array]) -> list[Array]:
    """`_newton_schulz` of stacks of any sizes, as a few large products.

    Zero rows and columns change no singular value, so matrices of about one height are padded to
    one shape.
    """
    by_height = collections.defaultdict(list)
    for i, stack in enumerate(stacks):
        by_height[max(math.ceil(math.log2(stack.shape[1]) / 2), 3)].append(i)
    results = {}
    for members in by_height.values():
        rows, columns = (max(stacks[i].shape[axis] for i in members) for axis in (1, 2))
        padded = [
            jnp.pad(x, ((0, 0), (0, rows - x.shape[1]), (0, columns - x.shape[2])))
            for x in (stacks[i] for i in members)
        ]
        rest = _newton_schulz(jnp.concatenate(padded))
        for i in members:
            count, high, wide = stacks[i].shape
            results[i], rest = rest[:count, :high, :wide], rest[count:]
    return [results[i] for i in range(len(stacks))]


def orthogonalized(updates: optax.Updates) -> optax.Updates:
    """Each kernel of a tree as a (k·k·in) × out matrix, with singular values near 1.

    The leaves are either all single kernels, or all stacks of them.
    """
    kernels, structure = jax.tree.flatten(updates)
    matrices = [x.reshape(*x.shape[:-4], -1, x.shape[-1]) for x in kernels]
    wide = [x.mT if x.shape[-2] > x.shape[-1] else x for x in matrices]
    done = _together(wide) if kernels and kernels[0].ndim > 4 else map(_newton_schulz, wide)
    results = []
    for kernel, matrix, x in zip(kernels, matrices, done, strict=True):
        inputs, outputs = matrix.shape[-2:]
        scale = max(1, outputs / inputs) ** 0.5
        results.append(scale * (x.mT if inputs > outputs else x).reshape(kernel.shape))
    return jax.tree.unflatten(structure, results)
