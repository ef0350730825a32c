"""What every router takes and returns."""

import dataclasses
from typing import ClassVar, NamedTuple

import chex
import flax.linen as nn
import flax.struct
import jax.numpy as jnp
from jaxtyping import Array, Float

from widecaps_jax.ops.contractions import PerPair, Poses, Votes

PerChild = Float[Array, "*batch children"]
PerParent = Float[Array, "*batch parents"]

TINY = 1e-8  # Keeps a logarithm or a division finite at zero.


class Routed(NamedTuple):
    """The parent capsules. A model's probabilities are the softmax of `logit`."""

    pose: Poses
    logit: PerParent
    activation: PerParent
    coupling: PerPair | None = None

    @classmethod
    def from_logit(cls, pose: Poses, logit: PerParent, coupling: PerPair | None = None) -> "Routed":
        """For a rule that gives a logit: the activation is its softmax."""
        return cls(pose, logit, nn.softmax(logit), coupling)

    @classmethod
    def from_activation(
        cls, pose: Poses, activation: PerParent, coupling: PerPair | None = None
    ) -> "Routed":
        """For a rule that gives an activation: the logit is its logarithm."""
        return cls(pose, jnp.log(activation + TINY), activation, coupling)


@flax.struct.dataclass
class Children:
    """The capsules that vote. Child `position * types + type` sits at that place in the window."""

    pose: Float[Array, "*batch children dim"]
    activation: PerChild
    types: int = dataclasses.field(metadata={"pytree_node": False})
    positions: int = dataclasses.field(metadata={"pytree_node": False})
    parents: int = dataclasses.field(metadata={"pytree_node": False})


class Router(nn.Module):
    """A router with learned values. Its fields are its options.

    In training it may draw noise from `self.make_rng("routing")`. Scalars that it sows into the
    collection "diagnostics" are logged with the loss.
    """

    loss: ClassVar[str] = "cross_entropy"

    @property
    def vote_per_parent(self) -> bool:
        """If False, a child casts one vote for all parents: the votes' parent axis has size 1."""
        return True

    def __call__(self, votes: Votes, children: Children, train: bool) -> Routed:
        raise NotImplementedError


def checked(votes: Votes) -> Votes:
    """Asserts the votes' rank and type, and returns them in float32, which all sums use."""
    chex.assert_type(votes, float)
    chex.assert_shape(votes, (..., None, None, None))
    return votes.astype(jnp.float32)
