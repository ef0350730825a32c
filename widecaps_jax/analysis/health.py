"""Signs that a capsule layer is, or is not, doing anything."""

from typing import NamedTuple

import numpy as np

from widecaps_jax.layers import Output

_EVEN = 0.99


class LayerHealth(NamedTuple):
    """`unused` capsules never reach 5% of the layer's top activation. `entropy` is of a child's
    couplings over the parents, from 0 (all to one) to 1 (even). `open_gates` is for binary ones.
    """

    name: str
    capsules: int
    unused: int
    entropy: float | None
    open_gates: float | None

    @property
    def is_idle(self) -> bool:
        """Whether every child serves all parents alike, as with no routing at all."""
        return self.entropy is not None and self.entropy > _EVEN


def layer_health(output: Output) -> list[LayerHealth]:
    layers = []
    for name in sorted(
        output.layers, key=lambda name: (name == "classes", name != "primary", len(name), name)
    ):
        peak = output.layers[name].activation.max(0)
        coupling = getattr(output.layers[name], "coupling", None)
        entropy = open_gates = None
        if coupling is not None and coupling.shape[-1] > 1:
            sizes = np.abs(coupling) + 1e-12
            shares = sizes / sizes.sum(-1, keepdims=True)
            nats = -(shares * np.log(shares)).sum(-1).mean()
            entropy = float(nats / np.log(coupling.shape[-1]))
            open_gates = float(coupling.mean()) if np.isin(coupling, (0, 1)).all() else None
        layers.append(
            LayerHealth(name, peak.size, int((peak < 0.05 * peak.max()).sum()), entropy, open_gates)
        )
    return layers
