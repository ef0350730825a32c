"""From a feature map to class capsules."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
from jaxtyping import Array, Float

from widecaps_jax.layers import symmetry_checks
from widecaps_jax.layers.blocks import Excitation
from widecaps_jax.layers.capsules import CapsuleLayer, Capsules, PrimaryCapsules
from widecaps_jax.layers.votes import VoteTransform
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.ops.symmetry import Group
from widecaps_jax.routing import Routed, registry


def default(kind: type[nn.Module], *arguments: Any) -> Any:
    """A field's default module. As a class's attribute, NNX's bridge would take it for a method."""
    return dataclasses.field(default_factory=lambda: kind(*arguments, parent=None))  # type: ignore[misc]


def hand_down_symmetry(module: Any, *fields: str) -> None:
    """Gives the modules in these fields its symmetry, or refuses one that cannot have it."""
    group = Group(module.symmetry)
    for field in fields:
        inner = getattr(module, field)
        if group.name and inner is not None and getattr(inner, "symmetry", None) != group.name:
            symmetry_checks.require_field(type(inner), field, group)
            object.__setattr__(module, field, inner.clone(symmetry=group.name))


class Output(NamedTuple):
    """A network's answer, and what it formed on the way.

    Attributes:
        classes: The class capsules, after the attention gate. Without capsules, every class's pose
            is the pooled features.
        layers: Each capsule layer's own output: "primary", "hidden1", ... and "classes".
        gate: The attention capsules' gate, if there is one.
        reconstruction: The decoder's pixels, in 0..1, if there is one.
    """

    classes: Routed
    layers: dict[str, Capsules | Routed]
    gate: Float[Array, "batch classes"] | None = None
    reconstruction: FeatureMap | None = None


def without_grid(routed: Routed) -> Routed:
    """Capsules on a grid of one position, as `[batch, types, ...]`."""
    return jax.tree.map(lambda x: x.squeeze(tuple(range(1, routed.logit.ndim - 1))), routed)


def class_capsules(
    routed: Routed, kernel: int, router: registry.RouterLike
) -> tuple[Routed, Routed]:
    """A last layer's output as it is reported, and as one capsule for each class.

    With a `kernel`, that is the mean over the windows of the poses and of what the router gives.
    """
    if not kernel:
        return (without_grid(routed),) * 2
    grid, given = tuple(range(1, routed.logit.ndim - 1)), registry.resolve(router).trait("gives")
    make = Routed.from_logit if given == "logit" else Routed.from_activation
    return routed, make(routed.pose.mean(grid), getattr(routed, given).mean(grid))


NO_VOTES = VoteTransform(kind="none", parent=None)


class HiddenLayer(NamedTuple):
    """The sizes of a `CapsuleLayer` between the primary and the class capsules."""

    types: int
    kernel: int = 0
    stride: int = 1
    padding: str = "VALID"


def hidden_layers(
    head: Any, x: Capsules | Routed, train: bool
) -> tuple[Capsules | Routed, dict[str, Routed]]:
    """For a module with `CapsuleHead`'s fields: the last of its hidden layers' outputs, and all."""
    router, found = registry.resolve(head.router), {}
    router = router.with_default("raw_pose", True) if head.hidden_raw_pose else router
    for i, sizes in enumerate(head.hidden, start=1):
        types, *window = HiddenLayer(*sizes)
        shared = (head.transform, head.scale_votes, head.symmetry)
        layer = CapsuleLayer(types, router, *window, *shared, name=f"hidden{i}")  # type: ignore
        x = found[f"hidden{i}"] = layer(x, train)
    return x, found


class AttentionCapsules(nn.Module):
    """Squeeze-and-excitation over the class capsules.

    The gate reads logit / dim, which for FM is the mean of H. It multiplies the pose, and also the
    logit or the activation: on the pose alone it would get no gradient.

    Attributes:
        gates_logit: Which of the two. None: the one that the router gives.
    """

    units: int = 16
    gates_logit: bool | None = None
    initial_bias: float = 2.0

    @nn.compact
    def __call__(
        self, routed: Routed, given: str = "logit"
    ) -> tuple[Routed, Float[Array, "batch classes"]]:
        routed = without_grid(routed)
        chex.assert_rank([routed.pose, routed.logit], [3, 2])
        excitation = Excitation(self.units, self.initial_bias, name="se")
        gate = excitation(routed.logit / routed.pose.shape[-1])
        pose = gate[..., None] * routed.pose
        if given == "logit" if self.gates_logit is None else self.gates_logit:
            return Routed.from_logit(pose, gate * routed.logit, routed.coupling), gate
        return Routed.from_activation(pose, gate * routed.activation, routed.coupling), gate


class CapsuleHead(Synchronised):
    """Primary capsules, any hidden capsule layers, and a capsule for each class.

    It stands where a classifier's pooling and dense layer would. Training updates the collection
    "batch_stats", and a noisy router draws from the random stream "routing".

    Attributes:
        num_classes: How many class capsules.
        router: A name, a function or a module, as for `CapsuleLayer`. Each layer gets its own copy.
        primary: Makes the first capsules from the features.
        transform: Makes every layer's votes.
        hidden: The layers between.
        hidden_raw_pose: Turns on the hidden routers' option `raw_pose`, where they have it.
        attention: WideCaps' gate over the classes, or None.
        scale_votes: As for `CapsuleLayer`.
        symmetry: None, or the features' symmetry, `"p4"` or `"p4m"`. The logits are then the same
            for a turned image, and the poses move by `ops.Group.permute`.
        class_votes: If False, children vote for the classes with their poses as they are. For a
            router such as `"self"`, whose logits do not read the votes.
        class_kernel: Above 0, the class capsules are formed in every window of this side, and then
            averaged. Their weights then do not depend on the size of the image.
    """

    num_classes: int
    router: registry.RouterLike = "fm"
    primary: PrimaryCapsules = default(PrimaryCapsules)
    transform: VoteTransform = VoteTransform()
    hidden: Sequence[HiddenLayer] = ()
    hidden_raw_pose: bool = False
    attention: AttentionCapsules | None = None
    scale_votes: bool | None = None
    symmetry: str | None = None
    class_votes: bool = True
    class_kernel: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "router", registry.resolve(self.router))
        hand_down_symmetry(self, "primary")
        super().__post_init__()

    def __call__(self, features: FeatureMap, train: bool = False) -> Routed:
        """The class capsules: pose `[batch, classes, dim]`, logit `[batch, classes]`."""
        return self.capsules(features, train).classes

    @nn.compact
    def capsules(self, features: FeatureMap, train: bool = False) -> Output:
        """The same, with every layer on the way."""
        router, primary = registry.resolve(self.router), self.primary(features, train)
        children, hidden = hidden_layers(self, primary, train)
        last = CapsuleLayer(
            self.num_classes,
            router,
            self.class_kernel,
            transform=self.transform if self.class_votes else NO_VOTES,
            scale_votes=self.scale_votes,
            symmetry=self.symmetry,
            oriented=False,
            name="classes",
        )
        routed, classes = class_capsules(last(children, train), self.class_kernel, router)
        layers: dict[str, Capsules | Routed] = {"primary": primary, **hidden, "classes": routed}
        if self.attention is None:
            return Output(classes, layers)
        classes, gate = self.attention(classes, router.trait("gives"))
        return Output(classes, layers, gate)
