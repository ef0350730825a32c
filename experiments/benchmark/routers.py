"""Each router's layer (votes, their batch norm and routing), forward and backward, at batch 128."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

from experiments.benchmark import timing, torch_routing, torch_twin
from widecaps_jax.layers import capsules
from widecaps_jax.studies.typeset import markdown

BATCH, PARENTS = 128, 10
GRIDS = {64: (4, 4, 4), 1152: (6, 6, 32), 11520: (6, 6, 320)}  # Rows, columns and types.


class Layer:
    def __init__(self, name: str, children: int) -> None:
        rng = np.random.default_rng(0)
        pose = rng.standard_normal((BATCH, *GRIDS[children], 16), np.float32) / 5
        self._name = name
        self._inputs = jax.device_put(capsules.Capsules(pose, np.linalg.norm(pose, axis=-1)))
        self._module = capsules.CapsuleLayer(PARENTS, name)
        small = jax.tree.map(lambda x: x[:1], self._inputs)
        self._variables = jax.jit(
            lambda: self._module.init(
                jax.random.key(0), small, False, mutable=["params", "batch_stats"]
            )
        )()
        self._train = name != "star"  # For comparing; the two sides' noise would differ.

    def _apply(self, params: Any, inputs: capsules.Capsules, train: bool) -> Any:
        rngs = {"routing": jax.random.key(0)}
        return self._module.apply(
            {**self._variables, "params": params}, inputs, train, rngs=rngs, mutable=True
        )[0]

    def ours(self) -> tuple[Callable[[], Any], int]:
        """The work, and the bytes of its workspace."""

        def total(*arguments: Any) -> Any:
            routed = self._apply(*arguments, True)
            return routed.pose.sum() + routed.logit.sum()

        arguments = (self._variables["params"], self._inputs)
        compiled = jax.jit(jax.value_and_grad(total, (0, 1))).lower(*arguments).compile()
        return lambda: compiled(*arguments), compiled.memory_analysis().temp_size_in_bytes

    def twin(self, compiled: bool) -> Callable[[], Any]:
        weights, params = torch_twin.from_flax(self._variables, timing.DEVICE)
        inputs = [
            torch.tensor(np.asarray(x), device=timing.DEVICE).flatten(1, 3).requires_grad_()
            for x in self._inputs
        ]
        types = self._inputs.pose.shape[3]

        def total() -> torch.Tensor:
            pose, logit, _ = torch_routing.capsule_layer(
                self._name, *inputs, weights, types, True, True
            )
            return pose.sum() + logit.sum()

        if not compiled:
            expected = jax.jit(self._apply, static_argnums=2)(
                self._variables["params"], self._inputs, self._train
            )
            with torch.no_grad():
                found = torch_routing.capsule_layer(
                    self._name, *inputs, weights, types, self._train
                )
            for field, ours, theirs in zip(expected._fields, expected, found, strict=False):
                timing.require_same(ours, theirs.cpu().numpy(), f"{self._name} {field}s")
        forward = torch.compile(total, dynamic=False) if compiled else total
        return lambda: torch.autograd.grad(
            forward(), [*inputs, *params.values()], allow_unused=True
        )


def run(names: list[str], rounds: int) -> None:
    header = [
        "Router",
        "Children",
        "Ours, ms",
        "torch eager",
        "torch.compile",
        "Ours is faster by",
        "Our MB",
        "×10 children: time",
        "memory",
    ]
    print(f"{timing.setting()}\n\n{markdown([header])}", end="")
    for name in names or torch_routing.ROUTERS:
        for children in (64, 1152):
            torch.compiler.reset()
            layer = Layer(name, children)
            ours, memory = layer.ours()
            contenders = {"ours": ours, "torch eager": layer.twin(False)}
            if children == 1152:
                contenders["torch.compile"] = layer.twin(True)
            seconds = timing.race(contenders, rounds)
            growth = ["", ""]
            if children == 1152:
                larger, larger_memory = Layer(name, 11520).ours()
                times = timing.race({"small": ours, "large": larger}, 2)
                growth = [
                    f"×{times['large'].min() / times['small'].min():.1f}",
                    f"×{larger_memory / memory:.1f}",
                ]
            line = [
                name,
                f"{children:,}",
                *[*map(timing.spread, seconds.values()), ""][:3],
                timing.speed_up(seconds),
                f"{memory / 1e6:.0f}",
                *growth,
            ]
            print(markdown([header, line]).splitlines()[-1], flush=True)
