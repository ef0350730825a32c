"""Class capsules that each say whether their class is present, for several labels an image."""

import chex
import flax.linen as nn
import jax.numpy as jnp

from widecaps_jax.routing import Routed

_EDGE = 1e-6


class Presence(nn.Module):
    """Gives each class a logit of its own, whose sigmoid is its activation and its probability.

    Attributes:
        reads: `"activation"` keeps activations that lie in 0..1 and do not compete, as a squashed
            pose's length does. `"logit"` learns a scale and a shift for each class, as FM's logit
            needs, which is never below −1/2.
        initial_shift: At first, a logit of 0 means that the class is absent.
    """

    reads: str = "logit"
    initial_shift: float = -3.0

    @nn.compact
    def __call__(self, routed: Routed) -> Routed:
        chex.assert_shape(routed.logit, routed.pose.shape[:-1])
        if self.reads == "activation":
            activation = _EDGE + (1 - 2 * _EDGE) * routed.activation.clip(0, 1)
            return routed._replace(logit=jnp.log(activation) - jnp.log1p(-activation))
        classes = routed.logit.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, classes)
        shift = self.param("bias", nn.initializers.constant(self.initial_shift), classes)
        logit = scale * routed.logit + shift
        return routed._replace(logit=logit, activation=nn.sigmoid(logit))
