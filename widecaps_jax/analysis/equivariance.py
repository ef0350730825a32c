"""How a model's answers and class poses behave under affine transforms."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from widecaps_jax import devices, ops
from widecaps_jax.analysis.transforms import Affine, warp
from widecaps_jax.data import Split, batches
from widecaps_jax.models.variables import initial_variables
from widecaps_jax.runs.model import Predictor

# Pixels in 0..1 to logits [N, classes] and class poses [N, classes, dim].
Network = Callable[[jax.Array], tuple[jax.Array, jax.Array]]
EXAMPLES = 1000
_BATCH = 64
_DERIVATIVE_EXAMPLES = 256
_STEP = 0.005  # Of a finite difference, as a share of the affNIST-style range.


def ranges(side: int) -> Affine:
    """How far the affNIST-style test goes either way. The sweeps go twice as far."""
    return Affine(20.0, float(np.log2(1.2)), 0.2, 0.15 * side, 0.15 * side)


def _r_squared(changes: np.ndarray, amounts: np.ndarray, labels: np.ndarray) -> float | None:
    """Fits `changes [images, amounts, dim]` to the amounts, on every other image of each class, and
    scores the fit on the rest. Each class has its own map, as it has its own pose space.
    """
    errors = []
    for label in np.unique(labels):
        fitted, held_out = changes[labels == label][::2], changes[labels == label][1::2]
        x, y = fitted.reshape(-1, changes.shape[-1]).astype(float), np.tile(amounts, len(fitted))
        gram = x.T @ x
        ridge = 1e-3 * np.trace(gram) / len(gram) + 1e-8
        predicted = held_out @ np.linalg.solve(gram + ridge * np.eye(len(gram)), x.T @ y)
        # Unbounded, the guesses for a single odd image can outweigh all the others.
        errors.append(predicted.clip(amounts.min(), amounts.max()) - amounts)
    joined = np.concatenate(errors)
    return float(1 - np.mean(joined**2) / np.var(amounts)) if len(joined) else None


class Probe:
    """Measures one network on `examples`, whose images have the network's input size."""

    def __init__(self, network: Network, examples: Split) -> None:
        self._examples, self._range = examples, ranges(min(examples.images.shape[1:3]))

        def answer(images: jax.Array, by: Affine) -> tuple[jax.Array, jax.Array]:
            return network(warp(images / 255, by))

        def derivatives(images: jax.Array, direction: Affine) -> list[jax.Array]:
            def probabilities(amount: Any) -> jax.Array:
                return jax.nn.softmax(answer(images, Affine(*(amount * d for d in direction)))[0])

            with ops.use_kernels("xla"):  # The tuned kernels have no forward mode.
                exact = jax.jvp(probabilities, (0.0,), (1.0,))[1]
                estimate = (probabilities(_STEP) - probabilities(-_STEP)) / (2 * _STEP)
            return [jnp.linalg.norm(d, axis=-1) for d in (exact, estimate)]

        self._answer, self._derivatives = jax.jit(answer), jax.jit(derivatives)

    def _run(self, function: Callable[..., Any], by: Affine, limit: int | None = None) -> Any:
        images = self._examples.images[:limit]
        amounts = np.stack([np.full(len(images), x, np.float32) for x in by], axis=1)
        pairs = zip(batches.padded(images, _BATCH), batches.padded(amounts, _BATCH), strict=True)
        return devices.joined(
            [jax.device_get(function(x, Affine(*a.T))) for x, a in pairs], len(images)
        )

    def _accuracy(self, logits: np.ndarray) -> float:
        return float(np.mean(logits.argmax(-1) == self._examples.labels))

    def accuracy(self, by: Affine) -> float:
        return self._accuracy(self._run(self._answer, by)[0])

    def affine_accuracy(self) -> float:
        """Under all transforms at once, drawn at random for each image."""
        rng, count = np.random.default_rng(0), len(self._examples)
        by = Affine(*(rng.uniform(-limit, limit, count) for limit in np.array(self._range)))
        by = by._replace(scale=np.log2(rng.uniform(0.8, 1.2, count)))
        return self.accuracy(by)

    def transform(self, name: str) -> dict[str, Any]:
        limit, labels = getattr(self._range, name), self._examples.labels
        amounts = limit * np.linspace(-2, 2, 9)
        answers = [self._run(self._answer, Affine(**{name: amount})) for amount in amounts]
        poses = np.stack([pose[np.arange(len(labels)), labels] for _, pose in answers], axis=1)
        exact, estimate = self._run(
            self._derivatives, Affine(**{name: limit}), _DERIVATIVE_EXAMPLES
        )
        return {
            "amounts": amounts.tolist(),
            "accuracy": [self._accuracy(logits) for logits, _ in answers],
            "pose_r2": _r_squared(poses - poses[:, 4:5], amounts, labels),
            "local_error": float(exact.mean()),
            "local_error_by_differences": float(estimate.mean()),
        }

    def measure(self) -> dict[str, Any]:
        transforms = {
            name: self.transform(name) for name in ("rotation", "scale", "shear", "shift")
        }
        return {
            "examples": len(self._examples),
            "accuracy": transforms["rotation"]["accuracy"][4],
            "affine_accuracy": self.affine_accuracy(),
            "transforms": transforms,
        }


def probe_of(model: Predictor, examples: Split, untrained: bool = False) -> Probe:
    """`untrained` measures the same network with its initial weights, as a control."""
    model.info.require_image_classes("equivariance")
    variables = model.variables
    if untrained:
        variables = initial_variables(model.network, model.info.input_shape, model.config.seed)

    def network(pixels: jax.Array) -> tuple[jax.Array, jax.Array]:
        classes = model.apply(variables, pixels).classes
        return classes.logit, classes.pose

    return Probe(network, Split(model.info.framed(examples.images), examples.labels))


def measure(model: Predictor, examples: Split, *, untrained: bool = False) -> dict[str, Any]:
    return probe_of(model, examples, untrained).measure()


def headline(measured: dict[str, Any]) -> dict[str, float]:
    """One model's measures as a few numbers: the means over the four transforms."""
    means = {
        key: float(
            np.mean([np.nan if t[key] is None else t[key] for t in measured["transforms"].values()])
        )
        for key in ("pose_r2", "local_error")
    }
    return {"affine_accuracy": measured["affine_accuracy"], **means}
