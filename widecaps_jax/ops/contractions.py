"""The products that form votes, and the sums over them that routing repeats."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax.ops.maps import batch_moments, channel_moments, scale_shift
from widecaps_jax.ops.norm import Norm
from widecaps_jax.ops.twins import twinned

Votes = Float[Array, "*batch children parents dim"]
PerPair = Float[Array, "*batch children parents"]
Poses = Float[Array, "*batch parents dim"]


@twinned
def grouped_product(
    x: Float[Array, "*batch groups inputs"], weights: Float[Array, "groups inputs outputs"]
) -> Float[Array, "*batch groups outputs"]:
    """Multiplies each group's vector by that group's own matrix."""
    return jnp.einsum("...gi,gio->...go", x, weights)


@twinned
def pose_product(
    poses: Float[Array, "*batch children rows inner"],
    weights: Float[Array, "children parents inner columns"],
) -> Votes:
    """Each child's pose matrix times its matrix for each parent, flattened."""
    votes = jnp.einsum("...ixy,ijyz->...ijxz", poses, weights)
    return votes.reshape(*votes.shape[:-2], votes.shape[-2] * votes.shape[-1])


@twinned
def normed_pose_product(
    poses: Float[Array, "*batch children rows inner"],
    weights: Float[Array, "children parents inner columns"],
    norm: Norm,
    train: bool,
) -> Votes:
    """`pose_product`, and then a batch norm over the numbers of a vote."""
    votes = pose_product(poses, weights)
    return scale_shift(
        votes, *norm(batch_moments(votes, channel_moments(votes)) if train else None)
    )


@twinned
def weighted_sum(weights: PerPair, votes: Votes) -> Poses:
    """Σ_i w[i,j] · v[i,j], over the children i."""
    return jnp.sum(weights[..., None] * votes, -3)


@twinned
def agreement(votes: Votes, poses: Poses) -> PerPair:
    """The dot product v[i,j] · p[j]."""
    return jnp.sum(votes * poses[..., None, :, :], -1)


@twinned
def weighted_variance(weights: PerPair, votes: Votes, centre: Poses) -> Poses:
    """Σ_i w[i,j] · (v[i,j] − centre[j])²."""
    return jnp.sum(weights[..., None] * jnp.square(votes - centre[..., None, :, :]), -3)


@twinned
def squared_distance(votes: Votes, precision: Poses, centre: Poses) -> PerPair:
    """Σ_d precision[j,d] · (v[i,j,d] − centre[j,d])²."""
    return jnp.sum(jnp.square(votes - centre[..., None, :, :]) * precision[..., None, :, :], -1)


def squared_lengths(votes: Votes) -> PerPair:
    """‖v[i,j]‖²."""
    origin = jnp.zeros_like(votes[..., 0, :, :])
    return squared_distance(votes, jnp.ones_like(origin), origin)


def weighted_squares(weights: PerPair, votes: Votes) -> Poses:
    """Σ_i w[i,j] · v[i,j]², number by number."""
    return weighted_variance(weights, votes, jnp.zeros_like(votes[..., 0, :, :]))
