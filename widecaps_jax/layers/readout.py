"""Class capsules that each give a number."""

import chex
import flax.linen as nn
import jax.numpy as jnp

from widecaps_jax.routing import Routed


class Readout(nn.Module):
    """Replaces each capsule's logit by a learned linear map of its pose and its logit."""

    @nn.compact
    def __call__(self, routed: Routed) -> Routed:
        chex.assert_shape(routed.logit, routed.pose.shape[:-1])
        features = jnp.concatenate([routed.pose, routed.logit[..., None]], -1)
        weights = self.param("weights", nn.initializers.normal(0.1), features.shape[-2:])
        bias = self.param("bias", nn.initializers.zeros, features.shape[-2:-1])
        return routed._replace(logit=jnp.sum(features * weights, -1) + bias)
