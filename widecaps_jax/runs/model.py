"""A trained model, loaded from its run folder or a weights file."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from ml_collections import ConfigDict
from scipy import special

from widecaps_jax import devices, errors
from widecaps_jax.config import build
from widecaps_jax.data import batches, inputs
from widecaps_jax.layers import Decoder, Output
from widecaps_jax.log import log
from widecaps_jax.models.variables import Variables
from widecaps_jax.runs import own_code
from widecaps_jax.runs.datasets import DataInfo


class Model:
    """A network with its weights, class names and preprocessing. Get one from `widecaps_jax.load`.

    Attributes:
        class_names: The name of each column of `predict`.
        image_shape: Height, width and channels. Other images are resized to it.
        multilabel: Whether an image may have several classes, or none.
        variables: Flax's collections: `params`, `batch_stats`, and any that a module keeps.
        network: The Flax module, which takes normalised images.
        config: The run's resolved config.
        warns: Whether `predict` warns of images that are unlike the training images.
    """

    def __init__(
        self,
        config: ConfigDict,
        info: DataInfo,
        variables: Variables | None = None,
        code: own_code.CodeByKey | None = None,
        network: nn.Module | None = None,
    ) -> None:
        self.config, self.info = config, info
        self.class_names, self.image_shape = info.class_names, info.image_shape
        self.multilabel = info.multilabel
        self.code, classes = dict(code or {}), len(info.class_names)
        self.network: nn.Module = (
            build.build_network(config, classes, code, info.multilabel).clone(dtype=None)
            if network is None
            else build.wrap_network(config, network, classes, info.multilabel)
        )
        self.variables = variables or {}
        self.input_shapes = (info.image_shape, info.input_shape)  # Those that need no resizing.
        self.warns, self._has_warned = True, False
        # One batch size, so one compilation.
        trained_on = (config.train.batch_size or 64) // config.train.accumulation_steps  # That fit.
        self._batch = min(8 if np.prod(info.input_shape[:2]) > 64 * 64 else 64, trained_on)

    def apply(self, variables: Variables, pixels: jax.Array) -> Output:
        """The network's output in evaluation mode, as a pure function for any of JAX's transforms.

        Args:
            variables: `model.variables`, or others of the same shapes.
            pixels: Floats in 0..1, `[N, height, width, channels]`, at the network's input size.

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

    @functools.cached_property
    def _outputs(self) -> Callable[..., Output]:
        return jax.jit(lambda variables, images: self.apply(variables, images / 255))

    @functools.cached_property
    def _logits(self) -> Callable[..., jax.Array]:
        return jax.jit(lambda *given: self._outputs(*given).classes.logit)

    def _fitted(self, images: Any) -> Any:
        return self.info.framed(inputs.levels(images, self.input_shapes, self.info.scale))

    def _batched(self, function: Callable[..., Any], images: Any) -> Any:
        count, size = len(images), self._batch
        padded = (
            batches.padded(images, size) if count else [np.zeros((size, *images.shape[1:]), "u1")]
        )
        results = [jax.device_get(function(self.variables, batch)) for batch in padded]
        return devices.joined(results, count)

    def predict(self, images: ArrayLike) -> np.ndarray:
        """Probabilities `[N, classes]` for images `[N, H, W, C]`.

        They sum to 1, unless the model is `multilabel`: then each class has its own.
        uint8 is taken as the network's own levels. Other types go through the run's window, as the
        training images did. Images far from those draw a warning in the log.
        """
        logits = self.logits(images)  # On the host, since each new count would compile.
        return special.expit(logits) if self.multilabel else special.softmax(logits, -1)

    def logits(self, images: ArrayLike) -> np.ndarray:
        """As `predict`, before the softmax or sigmoid."""
        images = self._fitted(images)
        if self.warns:
            warning = self.info.unlike_training(images)
            if warning and not self._has_warned:  # Once for a series of such batches.
                log.warning("%s", warning)
            self._has_warned = bool(warning)
        return self._batched(self._logits, images)

    def capsules(self, images: ArrayLike) -> Output:
        """Everything that the network forms for these images, as NumPy arrays.

        `.layers` maps "primary", "hidden1", ... and "classes" to that layer's `pose`, `activation`
        and, past the first, `logit` and `coupling`. `.classes` is the last of them after `.gate`.
        """
        return self._batched(self._outputs, self._fitted(images))

    def decode(self, poses: ArrayLike, labels: ArrayLike | None = None) -> jax.Array:
        """The images, in 0..1, that the decoder makes of class poses. It can be differentiated.

        Args:
            poses: `[N, classes, dim]`, such as `model.capsules(images).classes.pose`.
            labels: For each image, the one class whose pose is kept. None keeps the longest, which
                with FM's poses of length 1 need not be the predicted class. Rows of 0 and 1 keep
                several.
        """
        if not (widths := getattr(self.network, "decoder_widths", ())):
            raise errors.UserError(
                "This model has no decoder. Train one with model.decoder_widths."
            )
        poses, expected = jnp.asarray(poses), (len(self.class_names), self.config.model.capsule_dim)
        if poses.shape[1:] != expected:
            raise errors.UserError(
                f"Expected poses [N, {expected[0]}, {expected[1]}], not the shape {poses.shape}."
            )
        decoder = Decoder(widths, self.info.input_shape, self.config.model.symmetry)
        weights = self.variables["params"]["decoder"]
        return jnp.asarray(decoder.apply({"params": weights}, poses, labels))
