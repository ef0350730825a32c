"""The network of variational Bayes routing (arXiv 1905.11455), whose router is `routing/vb.py`.

The authors normalise a child's assignments over every parent that sees it, at any position. Here,
as for every router, that is over the parents at one position.
"""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from widecaps_jax import errors, layers, ops
from widecaps_jax.layers.capsules import windows
from widecaps_jax.layers.conv import require_window
from widecaps_jax.layers.head import without_grid
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.ops.norm import Synchronised
from widecaps_jax.routing import Routed, registry
from widecaps_jax.routing.spec import route


def _votes(children: int, parents: int, kernel: int) -> layers.VoteTransform:
    """Glorot's deviation, as the authors count its fans. Larger votes swamp the router's prior."""
    std = (2 / ((children + parents) * kernel**2 * 16)) ** 0.5
    return layers.VoteTransform(norm=False, init_std=std, parent=None)


class Primary(nn.Module):
    """A 1×1 convolution gives each type a 4×4 pose and an activation, normalised by type."""

    types: int

    @nn.compact
    def __call__(self, x: FeatureMap, train: bool) -> layers.Capsules:
        y = layers.Conv(17 * self.types, norm=False, bias=False, name="conv")(x)
        y = ops.at_least_float32(y).reshape(*y.shape[:-1], 17, self.types)
        pose = layers.Norm(name="pose_norm")(y[..., :16, :], train).swapaxes(-1, -2)
        return layers.Capsules(pose, nn.sigmoid(layers.Norm(name="norm")(y[..., 16, :], train)))


class ClassCapsules(nn.Module):
    """All positions share their weights, and add their coordinates to two numbers of a vote."""

    num_classes: int
    router: registry.RouterLike
    side: int

    @nn.compact
    def __call__(self, capsules: Routed, train: bool) -> Routed:
        spec, (_, *grid, types) = registry.in_force(self.router), capsules.activation.shape
        below = layers.Capsules(capsules.pose, capsules.activation)
        children, router = windows(below, 0, 1, self.num_classes), spec.build()
        transform = _votes(types, self.num_classes, 1).copy(shared=True, name="votes")
        parents = self.num_classes if getattr(router, "vote_per_parent", True) else 1
        places = np.zeros((*grid, types, 16), np.float32)
        places[..., 3], places[..., 7] = (np.indices(grid)[..., None] + 1) / self.side
        votes = transform(children, parents, train) + jnp.reshape(places, (-1, 1, 16))
        return without_grid(route(spec, router, votes, children, train))


class VBCapsNet(Synchronised):
    """A convolution, primary capsules, two convolutional capsule layers, and the classes.

    Attributes:
        sizes: Filters of the convolution, and the types of each of the three capsule layers.
        router: Variational Bayes routing, unless another is given.
    """

    num_classes: int
    sizes: tuple[int, int, int, int] = (64, 8, 16, 16)
    router: registry.RouterLike = "vb"

    @nn.compact
    def __call__(self, images: FeatureMap, train: bool = False) -> layers.Output:
        if images.ndim != 4:
            raise errors.UserError("The network vb_capsnet is for two-dimensional images.")
        a, b, c, d = self.sizes
        require_window(images.shape[1:-1], 5, "the first convolution")
        features = layers.Conv(a, 5, 2, "VALID", relu=True, name="conv")(images, train)
        x: layers.Capsules | Routed = Primary(b, name="primary")(features, train)
        found = {"primary": x}

        for name, types, stride in (("hidden1", c, 2), ("hidden2", d, 1)):
            votes = _votes(x.activation.shape[-1], types, 3)
            layer = layers.CapsuleLayer(types, self.router, 3, stride, transform=votes, name=name)
            x = found[name] = last = layer(x, train)
        side = 10 * last.activation.shape[1]
        classes = ClassCapsules(self.num_classes, self.router, side, name="classes")(last, train)
        return layers.Output(classes, found | {"classes": classes})
