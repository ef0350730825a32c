"""Objectives that need no labels. Each takes the network and a batch, and gives a loss.

One may make Flax modules of its own, which are trained along with the network.
"""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from widecaps_jax import errors, layers, ops
from widecaps_jax.ops.norm import whole_batch
from widecaps_jax.training.pretraining import Examples

Network = Callable[[Array], layers.Output]


def poses_of(output: layers.Output) -> Array:
    """`[batch, numbers]`: the primary capsules' poses, or the features of a network without any."""
    first = output.layers.get("primary")
    poses = output.classes.pose[:, :1] if first is None else first.pose
    return poses.reshape(poses.shape[0], -1)


def vicreg(network: Network, batch: Examples, width: int = 512) -> Array:
    """VICReg (Bardes, Ponce and LeCun 2022) on the poses of two views, with its authors' weights.

    A projection of the poses should be the same for both views, while over the batch each of its
    numbers keeps a deviation of 1 and is uncorrelated with the others.
    """
    views = jnp.stack([batch.view().images, batch.view().images], 1)
    x = poses_of(network(views.reshape(-1, *views.shape[2:])))
    x = layers.Norm(relu=True)(nn.Dense(width, use_bias=False)(x), batch.train)
    z = nn.Dense(width, use_bias=False)(x).reshape(-1, 2, width)

    invariance = jnp.square(z[:, 0] - z[:, 1]).mean(-1)
    z = whole_batch(z).swapaxes(0, 1)
    z -= z.mean(1, keepdims=True)
    covariances = z.mT @ z / max(z.shape[1] - 1, 1)
    variances = jnp.diagonal(covariances, axis1=1, axis2=2)
    variance = nn.relu(1 - jnp.sqrt(variances + 1e-4)).mean()
    covariance = (jnp.square(covariances).sum() - jnp.square(variances).sum()) / width
    batch.log("invariance", invariance)
    return 25 * invariance + 25 * variance + covariance


def _on_patches(x: Array, grid: tuple[int, ...]) -> Array:
    """A map of any size, as `[batch, patches, numbers]`."""
    x = x.reshape(*x.shape[: len(grid) + 1], -1)
    cell = [math.ceil(n / count) for n, count in zip(x.shape[1:-1], grid, strict=True)]
    sides = [size * count for size, count in zip(cell, grid, strict=True)]
    x = jax.image.resize(x, (x.shape[0], *sides, x.shape[-1]), "nearest")
    x = x.reshape(x.shape[0], *(n for pair in zip(grid, cell, strict=True) for n in pair), -1)
    outer, inner = range(1, x.ndim - 1, 2), range(2, x.ndim - 1, 2)
    return x.transpose(0, *outer, *inner, -1).reshape(x.shape[0], math.prod(grid), -1)


def masked(network: Network, batch: Examples, share: float = 0.625, types: int = 4) -> Array:
    """Masked pretraining, after Everett, Zhong and Leontidis (TMLR 2025). The details are ours.

    This `share` of the patches is blanked, and their capsules give way to a learned token. A
    capsule layer routes them all to `types` parents at each patch, from which its pixels are read.
    The loss is the squared error on the patches that were blanked.
    """
    images = batch.view().images
    grid = tuple(min(n, {3: 16, 4: 4, 5: 2}[images.ndim]) for n in images.shape[1:-1])
    count = math.prod(grid)
    places = jax.vmap(jax.random.permutation, (0, None))(batch.keys(), count)
    is_blank = places < max(round(share * count), 1)
    blanks = jax.image.resize(1.0 * is_blank.reshape(-1, *grid), images.shape[:-1], "nearest")
    if (primary := network(images * (1 - blanks[..., None])).layers.get("primary")) is None:
        raise errors.UserError("train.objective=masked needs a network with primary capsules.")

    dim = primary.pose.shape[-1]
    poses = _on_patches(primary.pose, grid)
    token = nn.Embed(1, poses.shape[-1], name="token")(jnp.zeros(1, int))
    poses = jnp.where(is_blank[..., None], token, poses).reshape(poses.shape[0], -1, dim)
    votes = layers.VoteTransform(dim, "vector", init_std=0.5, parent=None)
    decoder = layers.CapsuleLayer(count * types, "uniform", transform=votes, name="decoder")
    parents = decoder(layers.Capsules(poses, ops.length(poses)), batch.train).pose
    pixels = _on_patches(images, grid)
    features = layers.Norm(name="norm")(parents.reshape(-1, count, types * dim), batch.train)
    errors_ = jnp.square(nn.Dense(pixels.shape[-1], name="pixels")(features) - pixels).mean(-1)
    return jnp.sum(errors_ * is_blank, 1) / is_blank.sum(1)


BUILT_IN: dict[str, Callable[..., Array]] = {"vicreg": vicreg, "masked": masked}
DEFAULT = "vicreg"
