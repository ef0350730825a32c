"""Does every router train the quickstart as it stands? A check that each works, not a ranking."""

from widecaps_jax.routing import registry

CONFIG = "quickstart"
OVER = {"model.routing": [*registry.BUILT_IN, "none"]}
