"""The package's logger. It is not absl's, whose INFO level Orbax fills with its own chatter."""

import logging

log = logging.getLogger("widecaps_jax")
