"""Fast twins of the functions in `ops/`. Deleting this folder changes only the speed.

A twin takes its plain function, the kernels in force and the arguments. It returns None to decline.
"""

from collections.abc import Callable

from widecaps_jax._fast import affine, attention_pool, conv, grid, normed_votes, votes

TWINS: dict[str, Callable] = {
    "conv_and_moments": conv.conv_and_moments,
    "channel_moments": affine.channel_moments,
    "batch_moments": affine.batch_moments,
    "combine": affine.combine,
    "grouped_product": votes.grouped_product,
    "pose_product": votes.pose_product,
    "normed_pose_product": normed_votes.normed_pose_product,
    "weighted_sum": votes.weighted_sum,
    "weighted_variance": votes.weighted_sum,
    "agreement": votes.agreement,
    "squared_distance": votes.agreement,
    "normed_grid_conv": grid.normed_grid_conv,
    "attention_pool": attention_pool.attention_pool,
}
__all__: list[str] = []
