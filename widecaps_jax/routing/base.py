"""What every router takes and returns."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeVar

import chex
import flax.linen as nn
import flax.struct
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from widecaps_jax import errors, ops
from widecaps_jax.ops.contractions import PerPair, Poses, Votes
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.ops.symmetry import Orbits

PerChild = Float[Array, "*batch children"]
Mask = Bool[Array, "*batch children"]
PerParent = Float[Array, "*batch parents"]

Initializer = nn.initializers.Initializer
Function = TypeVar("Function", bound=Callable)

SHARES = "share of the logit"
TINY = 1e-8  # Keeps a logarithm or a division finite at zero.


class Routed(NamedTuple):
    """The parent capsules.

    Attributes:
        pose: `[..., parents, dim]`.
        logit: `[..., parents]`. A model's probabilities are its softmax.
        activation: `[..., parents]`: how present each parent is.
        coupling: `[..., children, parents]`, or None: what each child gave each parent.
    """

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
    """The capsules that vote. Child `position * types + type` sits at that place in the window.

    `mask` is None, or True for the children that are present. The others' poses, activations and
    votes are 0, so a router needs it only if it counts its children.
    """

    pose: Float[Array, "*batch children dim"]
    activation: PerChild
    types: int = dataclasses.field(metadata={"pytree_node": False})
    positions: int = dataclasses.field(metadata={"pytree_node": False})
    parents: int = dataclasses.field(metadata={"pytree_node": False})
    orbits: Orbits = dataclasses.field(default=Orbits(), metadata={"pytree_node": False})
    mask: Mask | None = None

    def zeroed(self, x: Array) -> Array:
        """`[*batch, children, ...]`, with 0 for those that are absent, even in the place of NaN."""
        if self.mask is None:
            return x
        return jnp.where(jnp.expand_dims(self.mask, range(self.mask.ndim, x.ndim)), x, 0)


class Router(Synchronised):
    """A router with learned values. Its fields are its options.

    In training it may draw noise from `self.make_rng("routing")`. What it sows into the collection
    "losses" is added to the loss, and what it sows into "diagnostics" is logged.

    Weights that it makes with `per_pair`, `per_parent` and `per_number` are shared as a model's
    symmetry demands.

    It tells the rest of the network about itself by these attributes, which may be properties. A
    routing function sets them with `declares`.

    Attributes:
        loss: The name of the loss to train with, unless the config names another.
        gives: `"logit"` or `"activation"`: which it computes, the other following from that one.
            The attention capsules multiply it.
        scale_votes: Whether the layer should divide normalised votes by √children. A rule that
            squashes a sum of votes starts saturated without it.
        coupling_means: What an explanation calls the coupling.
        largest_lead: If one logit can exceed the others by only so much: that, for a number of
            children.
        logit_reads_votes: If not, the class capsules' votes would learn only from a decoder.
    """

    loss: ClassVar[str] = "cross_entropy"
    gives: ClassVar[str] = "logit"
    scale_votes: ClassVar[bool] = False
    coupling_means: ClassVar[str] = "coupling"
    largest_lead: ClassVar[Callable[[int], float] | None] = None
    logit_reads_votes: ClassVar[bool] = True

    @property
    def vote_per_parent(self) -> bool:
        """If False, a child casts one vote for all parents: the votes' parent axis has size 1."""
        return True

    @nn.nowrap
    def per_pair(self, name: str, init: Initializer, children: Children, *shape: int) -> Array:
        """A parameter `[children, *shape, parents]`."""
        upright = children.orbits.group.types(children.activation.shape[-1])
        weights = self.param(name, init, (upright, *shape, children.parents))
        return children.orbits.spread(weights, parents=-1)

    @nn.nowrap
    def per_parent(self, name: str, init: Initializer, children: Children) -> Array:
        """A parameter `[parents]`."""
        group = children.orbits.of_parents
        return group.tile(self.param(name, init, (group.types(children.parents),)))

    @nn.nowrap
    def per_number(self, name: str, init: Initializer, children: Children, dim: int) -> Array:
        """A parameter `[dim]`, for the numbers of a vote or of a parent's pose."""
        group = children.orbits.of_poses
        return group.tile(self.param(name, init, (group.types(dim),)))

    def __call__(self, votes: Votes, children: Children, train: bool) -> Routed:
        raise NotImplementedError


def declares(**traits: object) -> Callable[[Function], Function]:
    """A decorator that gives a routing function any of `Router`'s attributes."""
    known = ("loss", "gives", "scale_votes", "coupling_means", "largest_lead", "logit_reads_votes")
    if unknown := traits.keys() - set(known):
        raise errors.unknown_name("attribute of a router:", min(unknown), known)

    def declared(function: Function) -> Function:
        for name, value in traits.items():
            setattr(function, name, value)
        return function

    return declared


def checked(votes: Votes, mask: Mask | None = None) -> Votes:
    """Asserts the votes' rank and type. Gives them in float32 or wider, and 0 where masked."""
    chex.assert_type(votes, float)
    chex.assert_shape(votes, (..., None, None, None))
    return ops.at_least_float32(
        votes if mask is None else jnp.where(mask[..., None, None], votes, 0)
    )


def count_children(votes: Votes, mask: Mask | None) -> Array | int:
    """How many are present, as `[..., 1, 1]`, and at least 1."""
    if mask is None:
        return votes.shape[-3]
    chex.assert_shape(mask, votes.shape[:-2])
    return jnp.maximum(mask.sum(-1), 1)[..., None, None]
