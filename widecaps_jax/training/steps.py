"""The pmapped training and prediction steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import Array, lax

from widecaps_jax.data.batches import Batch
from widecaps_jax.ops.layers import DEVICE_AXIS
from widecaps_jax.training import augment, losses, optimizers
from widecaps_jax.training.experiment import Experiment

Metrics = dict[str, Array]


class TrainState(NamedTuple):
    """`step` counts finished updates. `average` holds averaged variables, if they are kept."""

    step: Any
    variables: Any
    optimizer: Any
    average: Any

    @property
    def evaluated(self) -> Any:
        """The variables that evaluation and prediction use."""
        return self.average or self.variables


class Steps:
    """`train(state, batch) -> (state, metrics)` and `logits(variables, images)`.

    Their arguments have a leading device axis. `train` consumes the state that it is given.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._config = experiment, experiment.config
        options, train = self._config.optimizer, self._config.train
        self._schedule = optimizers.make_schedule(options, experiment.steps_per_epoch, train.epochs)
        self._optimizer = optimizers.make_optimizer(options, self._schedule, train.freeze_backbone)
        self.train: Callable[..., tuple[TrainState, Metrics]] = jax.pmap(
            self._train, DEVICE_AXIS, donate_argnums=0
        )
        self.logits: Callable[..., Array] = jax.pmap(self._logits, DEVICE_AXIS)

    def initial_state(self, variables: Any) -> TrainState:
        """On the host. Every optimizer here starts from zeros."""
        shapes = jax.eval_shape(self._optimizer.init, variables["params"])
        optimizer = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        average = variables if self._config.optimizer.average_decay else {}
        return TrainState(np.zeros((), np.int32), variables, optimizer, average)

    def _logits(self, variables: Any, images: Array) -> Array:
        """Every device gets the whole batch's logits."""
        output: Any = self._experiment.network.apply(
            variables, self._experiment.info.normalized(images / 255)
        )
        return lax.all_gather(output.classes.logit, DEVICE_AXIS, tiled=True)

    def _loss(
        self, params: Any, stats: Any, pixels: Array, targets: Array, step: Array, key: Array
    ) -> tuple[Array, tuple[Any, Metrics]]:
        experiment, options, labels = self._experiment, self._config.loss, targets.argmax(-1)
        output, updates = experiment.network.apply(
            {"params": params, "batch_stats": stats},
            experiment.info.normalized(pixels),
            train=True,
            labels=labels,
            rngs={"routing": key},
            mutable=["batch_stats", "diagnostics"],
        )
        progress = step / experiment.total_steps
        loss = losses.classification_loss(
            options.name, output.classes, targets, progress, options.label_smoothing
        ).mean()
        if output.reconstruction is not None:
            error = jnp.square(output.reconstruction - pixels).sum() / len(pixels)
            loss += options.reconstruction_weight * error
        metrics = {"loss": loss, "accuracy": jnp.mean(output.classes.logit.argmax(-1) == labels)}
        for path, sown in traverse_util.flatten_dict(updates.get("diagnostics", {})).items():
            metrics[f"{path[-1]}/{path[0]}"] = jnp.mean(sown[-1])
        return loss, (updates["batch_stats"], metrics)

    def _gradients(self, state: TrainState, batch: Batch) -> tuple[Any, Any, Metrics]:
        """This device's gradients and metrics, and the new batch statistics."""
        config, info = self._config, self._experiment.info
        examples = augment.augmented(
            batch, config.augment, len(info.class_names), jnp.array(info.mean)
        )
        parts = config.train.accumulation_steps

        def one_part(stats: Any, part: Any) -> tuple[Any, Any]:
            index, (pixels, targets) = part
            key = jax.random.fold_in(jax.random.key(config.seed), state.step)
            key = jax.random.fold_in(key, lax.axis_index(DEVICE_AXIS) * parts + index)
            gradients, (stats, metrics) = jax.grad(self._loss, has_aux=True)(
                state.variables["params"], stats, pixels, targets, state.step, key
            )
            return stats, (gradients, metrics)

        if parts == 1:
            stats, (gradients, metrics) = one_part(state.variables["batch_stats"], (0, examples))
            return gradients, stats, metrics

        def add_part(carry: Any, part: Any) -> tuple[Any, Metrics]:
            stats, (gradients, metrics) = one_part(carry[0], part)
            return (stats, optax.tree.add_scale(carry[1], 1 / parts, gradients)), metrics

        # Example i goes to part i % parts, however many devices share the batch.
        split = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), examples)
        start = (state.variables["batch_stats"], optax.tree.zeros_like(state.variables["params"]))
        (stats, gradients), metrics = lax.scan(add_part, start, (jnp.arange(parts), split))
        return gradients, stats, jax.tree.map(jnp.mean, metrics)

    def _train(self, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        gradients, stats, metrics = self._gradients(state, batch)
        if jax.device_count() > 1:
            gradients, metrics = lax.pmean((gradients, metrics), DEVICE_AXIS)
        params = state.variables["params"]
        updates, optimizer = self._optimizer.update(gradients, state.optimizer, params)
        variables = {"params": optax.apply_updates(params, updates), "batch_stats": stats}
        average = state.average
        if decay := self._config.optimizer.average_decay:
            decay = jnp.minimum(decay, state.step / (state.step + 9))  # Soon forgets the start.
            average = optax.incremental_update(variables, average, 1 - decay)
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        metrics["learning_rate"] = jnp.asarray(self._schedule(state.step))
        return TrainState(state.step + 1, variables, optimizer, average), metrics
