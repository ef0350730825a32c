"""A module around another, which leaves no trace of itself in the variables."""

from typing import Any

import flax.linen as nn


class Wrapper(nn.Module):
    """`self.wrapped` is the `inner` module, with the variables, paths and random numbers that it
    would have in the wrapper's place. `nn.share_scope` would change the last two.
    """

    inner: Any

    def setup(self) -> None:
        self.scope.reservations.pop("inner", None)  # type: ignore[union-attr]  # It holds nothing.
        bound = self.inner.copy(parent=self.scope, name=None)
        object.__setattr__(self, "wrapped", bound)  # Flax would adopt a plain attribute.

    @nn.nowrap
    def decoder_for(self, shape: tuple[int, ...]) -> nn.Module | None:
        make = getattr(self.inner, "decoder_for", None)
        return make(shape) if make else None
