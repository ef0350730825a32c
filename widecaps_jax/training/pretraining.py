"""A network inside an objective that needs no labels."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from widecaps_jax import errors
from widecaps_jax.data.batches import DRAWS, Augmentation, Batch
from widecaps_jax.layers import Output
from widecaps_jax.models.wrapper import Wrapper
from widecaps_jax.ops.norm import places_in_batch
from widecaps_jax.training import augment


class View(NamedTuple):
    """Augmented examples, normalised for the network, and what was done to each.

    `transform` has `contrast`, `brightness`, `angle` in degrees, `shift` in pixels, `flip`, and the
    `corner` and `extent` of the crop as shares of the sides. They were applied in that order.
    """

    images: Array
    transform: dict[str, Array]


class Examples:
    """The batch that an objective gets. `images` are normalised, and not augmented."""

    def __init__(self, owner: "Pretraining", images: Array, train: bool, key: Array) -> None:
        self.images, self.train = images, train
        self._owner, self._key = owner, key

    def keys(self) -> Array:
        """A new random key for each example. Every evaluation gets the same ones."""
        self._key, key = jax.random.split(self._key)
        return jax.vmap(jax.random.fold_in, (None, 0))(key, places_in_batch(len(self.images)))

    def view(self) -> View:
        """Under the config's keys `augment.*`, and different at each call."""
        mean, std = jnp.array(self._owner.mean), jnp.array(self._owner.std)
        draws = jax.vmap(lambda key: jax.random.uniform(key, (DRAWS,)))(self.keys())
        seeds = jax.vmap(jax.random.bits)(self.keys())
        batch = Batch(255 * (self.images * std + mean), None, draws, None, None, seeds)
        pixels, _, transform = augment.transformed(batch, self._owner.augmentation, mean)
        return View((pixels - mean) / std, transform)

    def log(self, name: str, value: Array) -> None:
        """Adds its mean to the run's metrics."""
        self._owner.sow("diagnostics", name, value)


class _Scope(nn.Module):
    """Holds the modules that the objective makes, apart from the network's."""

    @nn.compact
    def __call__(self, function: Callable[[], Array]) -> Array:
        return function()


class Pretraining(Wrapper):
    """Its output is the network's, but with each example's loss as the one logit."""

    function: Callable[[Callable[[Array], Output], Examples], Array]
    augmentation: Augmentation
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def setup(self) -> None:
        super().setup()
        self.objective = _Scope()

    def __call__(self, images: Array, train: bool = False, labels: Array | None = None) -> Output:
        key = self.make_rng("depth") if train else jax.random.key(0)  # Alike on every device.
        examples, outputs = Examples(self, images, train, key), []

        def network(x: Array) -> Output:
            outputs.append(self.wrapped(x, train))
            return outputs[-1]

        loss = self.objective(lambda: self.function(network, examples))
        if getattr(loss, "shape", None) not in ((), images.shape[:1]) or not outputs:
            raise errors.UserError(
                "An objective must call the network, and give one loss, or one for each example."
            )
        # Training reads only the loss, and a further call would move the norms' statistics.
        output = outputs[0] if train else network(images)
        each = jnp.broadcast_to(loss, images.shape[:1])[:, None]
        return output._replace(classes=output.classes._replace(logit=each), reconstruction=None)
