"""The symmetries of a square, and how they act on images, feature maps and capsules.

After Cohen and Welling, "Group Equivariant Convolutional Networks" (arXiv 1602.07576). An axis that
has orientations is read as (orientation, type). Without a symmetry there is one orientation, and
every function here returns its input.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from widecaps_jax import errors
from widecaps_jax.ops.maps import FeatureMap

ORDERS = {"p4": 4, "p4m": 8}


@dataclasses.dataclass(frozen=True)
class Group:
    """The four quarter turns (`"p4"`), those and their mirror images (`"p4m"`), or None.

    Its elements are numbers: g mirrors left and right if g ≥ 4, and then makes g quarter turns
    anticlockwise. For a model with this symmetry:

    ```python
    before, after = (model.capsules(x).classes for x in (images, group.turn(images, g)))
    after.logit == before.logit and after.pose == group.permute(before.pose, g)  # To rounding.
    ```
    """

    name: str | None = None

    def __post_init__(self) -> None:
        if self.name is not None and self.name not in ORDERS:
            raise errors.unknown_name("symmetry", str(self.name), ORDERS)

    @property
    def order(self) -> int:
        """How many elements, and so orientations, there are."""
        return ORDERS[self.name] if self.name else 1

    @property
    def elements(self) -> range:
        return range(self.order)

    def turn(self, x: Array, g: int, axes: tuple[int, int] = (1, 2)) -> Array:
        """g's action on a grid, whose rows and columns are these axes."""
        xp = x.__array_namespace__()
        return xp.rot90(xp.flip(x, axes[1]) if g >= 4 else x, g, axes)

    def permute(self, x: Array, g: int, axis: int = -1) -> Array:
        """g's action on an axis with orientations, such as a class pose: h's part moves to gh.

        Under p4, a quarter turn rolls the rows of a 4×4 pose down by one.
        """
        axis %= x.ndim
        before, (count, *after) = x.shape[:axis], x.shape[axis:]
        if count % self.order:
            raise errors.UserError(f"{count} numbers do not fill {self.order} orientations.")
        parts = x.reshape(*before, self.order, count // self.order, *after)
        return parts.take(np.argsort(_products(self)[g]), axis).reshape(x.shape)

    def act(self, x: FeatureMap, g: int) -> FeatureMap:
        """g's action on a feature map: (L_g f)(h) = f(g⁻¹h)."""
        return self.turn(self.permute(x, g), g)

    def types(self, channels: int) -> int:
        """How many types fill so many channels, rounded up."""
        return math.ceil(channels / self.order)

    def whole(self, channels: int) -> int:
        """The next number of channels that holds every type in every orientation."""
        return self.order * self.types(channels)

    def pool(self, x: Array) -> Array:
        """The mean over the last axis's orientations, which no element changes."""
        if not self.name:
            return x
        return x.reshape(*x.shape[:-1], self.order, x.shape[-1] // self.order).mean(-2)

    def tile(self, x: Array) -> Array:
        """The last axis's values, once for each orientation."""
        return jnp.concatenate([x] * self.order, -1) if self.name else x

    def averaged(self, draw: Callable[[Array], FeatureMap], poses: Array) -> FeatureMap:
        """The mean over g of g·draw(g⁻¹·poses): images that turn as the poses do."""
        if not self.name:
            return draw(poses)
        inverses = [row.index(0) for row in _products(self)]
        images = [draw(self.permute(poses, inverses[g])) for g in self.elements]
        return jnp.stack([self.turn(x, g, (-3, -2)) for g, x in enumerate(images)]).mean(0)

    def filter_bank(self, kernel: Array, lifts: bool) -> Array:
        """Every turned copy L_g ψ of a kernel, side by side, for an ordinary convolution.

        That is the G-correlation, (f ⋆ ψ)(g) = Σ_h f(h) · ψ(g⁻¹h). The first layer `lifts` an
        image, which has no orientations to permute.
        """
        if not self.name:
            return kernel
        psi = kernel.reshape(len(kernel), len(kernel), -1, kernel.shape[-1])
        copies = (
            self.turn(psi if lifts else self.permute(psi, g, 2), g, (0, 1)) for g in self.elements
        )
        return jnp.concatenate(list(copies), -1)

    def centred(self, x: Array, size: int, stride: int, padding: str) -> tuple[Array, str]:
        """A grid and its padding, such that as many windows as before lie symmetrically on it.

        Stride 2 on an even grid reads the even rows, which a half turn makes the odd ones. Wherever
        the windows are half a cell off centre like that, they read the means of 2×2 cells instead.
        """
        if not self.name:
            return x, padding
        for axis in (1, 2):
            side = x.shape[axis]
            steps = (side - 1 if padding == "SAME" else side - size) // stride
            overhang = steps * stride + size - side
            if stride == 1 and overhang % 2 == 0:
                return x, padding
            margin = math.ceil(overhang / 2)  # If negative, it crops.
            margins = [(margin, margin, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
            x = lax.pad(x, jnp.zeros((), x.dtype), margins)
            if overhang % 2:
                x = (
                    lax.slice_in_dim(x, 1, None, 1, axis) + lax.slice_in_dim(x, 0, -1, 1, axis)
                ) / 2
        return x, "VALID"


@functools.cache
def _products(group: Group) -> list[list[int]]:
    """gh for every g and h, from what they do to a square's corners."""
    corners = [group.turn(np.arange(4).reshape(1, 2, 2), g) for g in group.elements]  # type: ignore[arg-type]
    named = [x.tolist() for x in corners]
    return [[named.index(group.turn(x, g).tolist()) for x in corners] for g in group.elements]


@dataclasses.dataclass(frozen=True)
class Orbits:
    """How a group moves one layer's capsules, and so which of them must share their weights.

    Children have a position in a square window and an orientation. A turn moves each child to
    another place, and leaves its pose as it is. Hidden parents are `oriented` in the same way. A
    class capsule stays where it is, so its pose has the orientations.
    """

    group: Group = Group()
    positions: int = 1
    oriented: bool = False

    @property
    def of_parents(self) -> Group:
        """The group, if it permutes the parents."""
        return self.group if self.oriented else Group()

    @property
    def of_poses(self) -> Group:
        """The group, if it permutes the numbers of the parents' poses."""
        return Group() if self.oriented else self.group

    def _grid(self, x: Array) -> Array:
        side = math.isqrt(self.positions)
        return x.reshape(side, side, -1, *x.shape[1:])

    def move_children(self, x: Array, g: int) -> Array:
        """g's action on a first axis of children."""
        grid = self.group.permute(self._grid(x), g, 2)
        return self.group.turn(grid, g, (0, 1)).reshape(x.shape)

    def spread(self, upright: Array, parents: int | None, numbers: int | None = None) -> Array:
        """Weights for all children, along the first axis, from those of the upright ones.

        A child of orientation g uses the weights of its position turned back by g. Then g acts on
        their axis of `parents`, or on that of a pose's `numbers`.
        """
        if not self.group.name:
            return upright
        axis = parents if self.oriented else numbers

        def copy(g: int) -> Array:
            weights = upright if axis is None else self.group.permute(upright, g, axis)
            return self.group.turn(self._grid(weights), g, (0, 1))

        copies = jnp.stack([copy(g) for g in self.group.elements], 2)
        return copies.reshape(-1, *upright.shape[1:])
