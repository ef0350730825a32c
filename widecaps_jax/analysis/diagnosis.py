"""Whether each capsule layer is alive, routes and learns (after Mitterreiter et al., AAAI 2023)."""

import collections
import dataclasses
import json
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from widecaps_jax import compiled
from widecaps_jax.data import batches
from widecaps_jax.models import variables
from widecaps_jax.runs.model import Predictor, with_layers

FORMAT_VERSION = 1
_ACTIVE, _DEAD, _EVEN = 0.1, 0.05, 0.99
_MOST_NODES, _MOST_VALUES = 72, 2**22
METRICS = ("active_share", "dead_share", "coupling_entropy", "coupling_variation", "gradient_norm")


@dataclasses.dataclass(frozen=True)
class Layer:
    """A tree has this layer's `nodes`, and `edges` to them from those of the layer before.

    A node is a capsule; or in a large grid, the mean of a type's capsules.

    Attributes:
        active_share: Of the capsules, on average, whose activation is 0.1 or more.
        dead_share: Of the capsules that never reach 5% of the layer's top activation.
        coupling_entropy: Of a child's couplings, from 0 (all to one parent) to 1 (even).
        coupling_variation: Their deviation across inputs, from 0 (they ignore the input) to 1.
        gradient_norm: Of the mean largest logit, with respect to the layer's weights.
        open_gates: Where the couplings are 0 or 1, their mean.
        trees: That of the first example, and the mean one.
    """

    capsules: int
    active_share: float
    dead_share: float
    coupling_entropy: float | None
    coupling_variation: float | None
    gradient_norm: float
    open_gates: float | None
    trees: list[dict[str, Any]]

    @property
    def is_idle(self) -> bool:
        """Whether every child serves all parents alike, as with no routing at all."""
        return (self.coupling_entropy or 0) > _EVEN


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """`inputs` counts what the network saw: the examples, or their windows."""

    examples: int
    inputs: int
    layers: dict[str, Layer]

    def summary(self) -> dict[str, Any]:
        names = ("capsules", *METRICS, "open_gates")
        layers = {k: {name: getattr(x, name) for name in names} for k, x in self.layers.items()}
        return {"examples": self.examples, "layers": layers}

    def table(self) -> list[list[str]]:
        def cell(value: float | None, form: str) -> str:
            return "–" if value is None else format(value, form)

        forms = (",", ".1%", ".1%", ".3f", ".3f", ".3g", ".1%")
        header = ["Layer", "Capsules", "Active", "Dead"]
        header += ["Entropy", "Variation", "Gradient", "Open gates"]
        rows = self.summary()["layers"].items()
        return [header, *([name, *map(cell, x.values(), forms)] for name, x in rows)]

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    @classmethod
    def from_json(cls, content: bytes) -> "Diagnosis | None":
        """None if it is damaged or of another format, since it can be made again."""
        try:
            stored = json.loads(content)
            layers = {name: Layer(**layer) for name, layer in stored["layers"].items()}
            is_known = stored["format_version"] == FORMAT_VERSION
            return cls(stored["examples"], stored["inputs"], layers) if is_known else None
        except (ValueError, LookupError, TypeError, AttributeError):
            return None


def _of_batch(model: Predictor, names: list[str]) -> Any:
    """A program that gives a batch's activations and couplings, and each layer's gradient."""
    network, paths = model.network, [tuple(name.split("/")) for name in names]

    def program(given: variables.Variables, normalized: Array, weights: Array) -> Any:
        params = traverse_util.flatten_dict(given["params"])

        def top_logit(own: dict[str, dict]) -> Any:
            merged = params | {path: x for layer in own.values() for path, x in layer.items()}
            changed = given | {"params": traverse_util.unflatten_dict(merged)}
            output = with_layers(network, changed, normalized)
            tops = output.classes.logit.max(-1).reshape(len(weights), -1).mean(1)
            found = {
                k: (x.activation, getattr(x, "coupling", None)) for k, x in output.layers.items()
            }
            return tops @ weights, found

        own = {
            name: {key: x for key, x in params.items() if key[: len(path)] == path}
            for name, path in zip(names, paths, strict=True)
        }
        return jax.grad(top_logit, has_aux=True)(own)

    return compiled.shared((_of_batch, network), lambda: jax.jit(program))


class _Sums:
    """Of one layer, over the inputs so far."""

    def __init__(self) -> None:
        self.totals: dict[str, Any] = collections.defaultdict(float)
        self.count, self.peak, self.is_binary = 0, np.zeros(()), True
        self.first: tuple[np.ndarray, Any] | None = None

    def add(self, activation: np.ndarray, coupling: np.ndarray | None, gradient: dict) -> None:
        shares = None
        if coupling is not None and coupling.shape[-1] > 1:
            sizes = np.abs(coupling) + 1e-12
            shares = sizes / sizes.sum(-1, keepdims=True)
        self.first = self.first or (activation[0], None if shares is None else shares[0])
        self.count = self.count + len(activation)
        self.peak = np.maximum(self.peak, activation.max(0))
        each = {"activation": activation, "active": activation >= _ACTIVE}
        if coupling is not None and shares is not None:
            self.is_binary &= bool(((coupling == 0) | (coupling == 1)).all())
            moved = shares - self.first[1]  # So that couplings which never move give exactly 0.
            each |= {"coupling": coupling, "moved": moved, "squares": np.square(moved)}
            each["entropy"] = -(shares * np.log(shares)).sum(-1) / math.log(shares.shape[-1])
        for name, values in each.items():
            self.totals[name] += values.sum(0, float)
        self.totals["gradient"] += np.concatenate([[], *(x.ravel() for x in gradient.values())])

    def layer(self, below: int) -> Layer:
        """`below` is the number of nodes in the layer before."""
        assert self.first
        means = {name: total / self.count for name, total in self.totals.items()}
        entropy = variation = gates = shares = None
        if "moved" in means:
            shares, even = self.first[1] + means["moved"], 1 / means["moved"].shape[-1]
            deviations = np.sqrt((means["squares"] - np.square(means["moved"])).clip(0))
            entropy = float(means["entropy"].mean())
            variation = float(deviations.mean() / math.sqrt(even * (1 - even)))
            gates = float(means["coupling"].mean()) if self.is_binary else None
        return Layer(
            self.peak.size,
            float(means["active"].mean()),
            float(np.mean(self.peak <= _DEAD * self.peak.max())),
            entropy,
            variation,
            float(np.linalg.norm(means["gradient"])),
            gates,
            [_tree(*self.first, below), _tree(means["activation"], shares, below)],
        )


def _tree(activation: np.ndarray, shares: np.ndarray | None, below: int) -> dict[str, Any]:
    types = activation.shape[-1]
    is_whole = shares is None and activation.size <= _MOST_NODES
    nodes = activation.ravel() if is_whole else activation.reshape(-1, types).mean(0)
    edges = None
    if shares is not None and below and shares.shape[-2] % below == 0:
        edges = shares.reshape(-1, below, types).mean(0)[:_MOST_NODES, :_MOST_NODES].tolist()
    return {"nodes": nodes[:_MOST_NODES].tolist(), "edges": edges, "count": len(nodes)}


def _batches(model: Predictor, scaled: Any, size: int) -> Iterator[tuple[np.ndarray, int]]:
    for inputs in model.task.inputs_of(model.info.framed(scaled), model.info.input_shape):
        for i, batch in enumerate(batches.padded(inputs, size)):
            yield batch, min(len(inputs) - i * size, size)


def of(model: Predictor, scaled: Any) -> Diagnosis:
    """Over all of these examples. A network without capsule layers has no `layers`."""
    one = jax.ShapeDtypeStruct((1, *model.info.input_shape), jnp.float32)
    shapes = jax.eval_shape(lambda *x: with_layers(model.network, *x), model.variables, one)
    if not shapes.layers or not len(scaled):
        return Diagnosis(len(scaled), 0, {})
    values = sum(x.size for x in jax.tree.leaves(shapes.layers))
    size = int(np.clip(_MOST_VALUES // values, 1, model.batch_size))
    program, sums = _of_batch(model, [*shapes.layers]), {name: _Sums() for name in shapes.layers}
    mean, std = (np.array(x, np.float32) for x in (model.info.mean, model.info.std))
    for batch, count in _batches(model, scaled, size):
        weights = (np.arange(size) < count).astype(np.float32)
        normalized = (batch / np.float32(255) - mean) / std
        gradients, found = jax.device_get(program(model.variables, normalized, weights))
        for name, own in sums.items():
            activation, coupling = jax.tree.map(lambda x, n=count: x[:n], found[name])
            own.add(activation, coupling, gradients[name])
    layers, below = {}, 0
    for name, own in sums.items():
        layers[name] = own.layer(below)
        below = layers[name].trees[0]["count"]
    return Diagnosis(len(scaled), own.count, layers)
