"""A trained model, loaded from its run folder or a weights file."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.typing import ArrayLike
from ml_collections import ConfigDict

import widecaps_jax
from widecaps_jax import compiled, devices, errors, inference, layers, reports
from widecaps_jax.config import values
from widecaps_jax.data import Split, batches, recordings
from widecaps_jax.data.inputs import Intake
from widecaps_jax.layers import Output
from widecaps_jax.log import caveat
from widecaps_jax.models import variables as model_variables
from widecaps_jax.models.variables import Variables
from widecaps_jax.runs import migrate, own_code
from widecaps_jax.runs.data_info import DataInfo
from widecaps_jax.tasks import Answers
from widecaps_jax.tasks.base import Detail

_CAPSULE_LAYERS = (layers.PrimaryCapsules, layers.CapsuleLayer, layers.ConvCapsuleLayer)


def _is_capsule_layer(module: nn.Module, method: str) -> bool:
    return method == "__call__" and isinstance(module, _CAPSULE_LAYERS)


def with_layers(network: nn.Module, variables: Variables, x: jax.Array) -> Output:
    """Where a network does not list its capsule layers, they are found by their paths."""
    output, found = network.apply(
        variables,
        x,
        capture_intermediates=_is_capsule_layer,
        mutable=["intermediates"],
    )
    called = traverse_util.flatten_dict(found.get("intermediates", {}))
    own = {
        "/".join(path[:-1]): x[-1]
        for path, x in called.items()
        if path[-1] == "__call__" and path[0] != "objective"
    }
    return output._replace(layers=collections.OrderedDict(output.layers or own))  # type: ignore[attr-defined]


class _Programs:
    """Compiled functions of the variables, the data's statistics, and batches with their count."""

    def __init__(self, network: nn.Module) -> None:
        def program(of_batch: Callable[[Variables, jax.Array], Any]) -> Any:
            def run(variables: Variables, mean: jax.Array, std: jax.Array, *batches: Any) -> Any:
                return inference.each(
                    lambda x: of_batch(variables, (x / 255 - mean) / std), *batches
                )

            return jax.jit(run, compiler_options=devices.compiler_options() or None)

        def logits(variables: Variables, x: jax.Array) -> Any:
            output: Any = network.apply(variables, x)
            return output.classes.logit

        self.outputs = program(functools.partial(with_layers, network))
        self.logits = program(logits)


class Predictor:
    """A network with its weights and preprocessing. `widecaps_jax.Model` describes it."""

    def __init__(
        self,
        config: ConfigDict,
        info: DataInfo,
        variables: Variables | None = None,
        code: own_code.CodeByKey | None = None,
        network: nn.Module | None = None,
        temperature: float | None = None,
        steps: int | None = None,
    ) -> None:
        self.config, self.info, self.steps = config, info, steps
        self.class_names, self.image_shape = info.class_names, info.image_shape
        self.multilabel = info.multilabel
        self.code, self.task, self._own_network = dict(code or {}), info.task, network
        self.report = reports.of(self.task)
        in_float32 = values.updated(config, {"train.dtype": "float32"})
        self.network = info.network(in_float32, code, network)
        self._programs = compiled.shared((_Programs, self.network), lambda: _Programs(self.network))
        self.variables = variables or {}
        self.temperature = self.task.temperature(config.loss.name, temperature)
        shapes = (info.image_shape, info.input_shape)
        self.intake = Intake(shapes, info.scale, config.data.axes, info.resizes, info.rate)
        self.warns, self._has_warned = True, False
        # One batch size, so one compilation.
        trained_on = (config.train.batch_size or 64) // config.train.accumulation_steps  # That fit.
        is_large = np.prod(info.input_shape[:-1]) > 64 * 64
        suited = 8 if is_large else inference.batch_size(64)
        self.batch_size = self.task.inference_batch(suited, trained_on)

    def __reduce__(self) -> tuple[Any, ...]:
        """Unlike a weights file, a pickle remembers the examples that the model has seen."""
        state = (
            self.config.to_dict(),
            self.info.to_json(),
            self.info.table,
            jax.device_get(self.variables),
            self.code,
        )
        return _unpickled, (*state, self._own_network, self.temperature, self.steps)

    def require_decoder(self) -> nn.Module:
        if (decoder := self.network.decoder_for(self.info.input_shape)) is None:
            raise errors.UserError(
                "This model has no decoder. Train one with model.decoder_widths."
            )
        return decoder

    def quiet(self) -> Self:
        """The same model, for images that are meant to be unlike the training images."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), warns=False)
        return twin

    @property
    def unfinished(self) -> str | None:
        """A warning, if the model's run was stopped before its end."""
        if self.steps is None:
            return None
        options = self.config.train
        planned = self.info.epoch // options.batch_size * options.epochs
        if self.steps >= planned:
            return None
        return f"This model is unfinished: its run stopped at step {self.steps:,} of {planned:,}."

    def apply(self, variables: Variables, pixels: jax.Array) -> Output:
        """The network's output in evaluation mode, as a pure function for any of JAX's transforms.

        Args:
            variables: `model.variables`, or others of the same shapes.
            pixels: Floats in 0..1, `[N, *space, channels]`, at the network's input size.

        Examples:
            An FGSM attack, which changes no pixel by more than 0.03:

            ```python
            def loss(pixels):
                classes = model.apply(model.variables, pixels).classes
                return losses.cross_entropy_loss(classes, jax.nn.one_hot(labels, 10)).sum()

            attacked = jnp.clip(pixels + 0.03 * jnp.sign(jax.grad(loss)(pixels)), 0, 1)
            ```
        """
        output: Any = self.network.apply(variables, self.info.normalized(pixels))
        return output

    def levels(self, images: Any) -> Any:
        """Stored values, scaled by the run's window to 0..255."""
        return self.info.framed(self.task.scaled(images, self.intake))

    def _batches(self, function: Callable[..., Any], images: Any, most: int = 1) -> Iterator[Any]:
        count, size = len(images), self.batch_size
        blank = np.zeros((1, *self.info.input_shape), "u1")
        statistics = (np.array(x, np.float32) for x in (self.info.mean, self.info.std))
        call = functools.partial(function, self.variables, *statistics)
        each = batches.padded(images if count else blank, size)
        for i, found in enumerate(inference.results(call, each, most, jax.device_get)):
            yield jax.tree.map(lambda x, kept=count - i * size: x[:kept], found)

    def forward(
        self, images: Any, labels: Any = None, mirror: bool = False
    ) -> Iterator[np.ndarray]:
        """From scaled examples to logits, batch by batch."""
        whole = recordings.by_windows(self._forward, self.info.input_shape, self.task.mean_logits)
        return whole(self.info.framed(images))

    def _forward(
        self, images: Any, labels: Any = None, mirror: bool = False
    ) -> Iterator[np.ndarray]:
        examples = getattr(images, "whole", images)  # Windows are judged by what they are cut from.
        if self.warns and hasattr(examples, "dtype"):
            warning = self.info.unlike_training(examples)
            if warning and not self._has_warned:  # Once for a series of such batches.
                caveat(warning)
            self._has_warned = bool(warning)
        shape = (self.batch_size, *self.info.input_shape)
        most = inference.batches_a_call(shape, self.config.train.steps_per_call)
        for logits in self._batches(self._programs.logits, images, most):
            yield logits / (self.temperature or 1)

    def predict(self, images: ArrayLike) -> np.ndarray:
        """For a batch `[N, *space, channels]`: probabilities `[N, classes]`, numbers, or masks.

        Probabilities sum to 1, unless the model is `multilabel`: then each class has its own. If
        `temperature` is None, they are only scores. Numbers are in the labels' own units.
        Masks have the size of their examples, which may be a list, and the training masks' values.
        Images far from the training images draw a warning in the log.
        """
        return self.task.predicted(self.forward, self.levels(images))

    def of_one_size(self, scaled: Any) -> Any:
        # As one array, which the network takes as it is.
        if scaled.dtype != object:
            return scaled
        if self.task.NAME != "mask" and any(len(x.scaled) != self.image_shape[0] for x in scaled):
            raise errors.UserError(
                f"This takes signals of {self.image_shape[0]:,} samples. Cut these."
            )
        return np.stack([scan.scaled for scan in scaled])

    def logits(self, images: ArrayLike) -> np.ndarray:
        """The network's own outputs: for classes, `predict` before the softmax or sigmoid."""
        scaled = self.levels(images)
        scaled = self.of_one_size(scaled) if self.task.NAME == "mask" else scaled
        return np.concatenate(list(self.forward(scaled)))

    def answers(self, examples: Split, detail: Detail = Detail.usual) -> Answers:
        """On labelled examples of a data set."""
        return self.task.answers(self.forward, examples, self.temperature is not None, detail)

    def capsules(self, images: ArrayLike) -> Output:
        """Everything that the network forms for these images, as NumPy arrays.

        `.layers` maps "primary", "hidden1", ... and "classes" to that layer's `pose`, `activation`
        and, past the first, `logit` and `coupling`. `.classes` is the last of them after `.gate`,
        and after the mean over any class windows. Your own network has its layers by their paths.
        """
        scaled = self.of_one_size(self.levels(images))
        return devices.joined(list(self._batches(self._programs.outputs, scaled)), len(scaled))

    def decode(self, poses: ArrayLike, labels: ArrayLike | None = None) -> jax.Array:
        """The images, in 0..1, that the decoder makes of class poses. It can be differentiated.

        Args:
            poses: `[N, classes, dim]`, such as `model.capsules(images).classes.pose`.
            labels: For each image, the one class whose pose is kept. None keeps the longest, which
                with FM's poses of length 1 need not be the predicted class. Rows of 0 and 1 keep
                several.
        """
        decoder = self.require_decoder()
        expected = model_variables.shapes(self.network, self.info.input_shape)[0].classes.pose.shape
        if jnp.shape(poses)[1:] != expected[1:]:
            raise errors.UserError(
                f"Expected poses [N, {expected[1]}, {expected[2]}], not {jnp.shape(poses)}."
            )
        own = {name: each["decoder"] for name, each in self.variables.items() if "decoder" in each}
        return jnp.asarray(decoder.apply(own, jnp.asarray(poses), labels))


def _unpickled(config: dict[str, Any], info: dict[str, Any], *rest: Any) -> Predictor:
    """Stored pickles name this function, so it stays here."""
    table, rest = (rest[0], rest[1:]) if len(rest) > 5 else (None, rest)
    record = info if "resizes" in info else migrate.record({"config": config, **info}, 3)
    known = dataclasses.replace(DataInfo.from_json(record), read_table=lambda: table)
    return widecaps_jax.Model(values.updated(config, {}), known, *rest)
