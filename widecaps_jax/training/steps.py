"""The pmapped training and prediction steps."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import Array, lax

from widecaps_jax import compiled, devices
from widecaps_jax.data.batches import Batch
from widecaps_jax.devices import DEVICE_AXIS
from widecaps_jax.models.variables import SOWN, Variables
from widecaps_jax.recipes import augment
from widecaps_jax.recipes.recipe import Numbers, Recipe
from widecaps_jax.targets import Target
from widecaps_jax.training import packing
from widecaps_jax.training.experiment import Experiment

Metrics = dict[str, Array]


class TrainState(NamedTuple):
    """`step` counts finished updates. `average` holds averaged variables, if they are kept."""

    step: Any
    variables: Variables
    optimizer: optax.OptState
    average: Variables

    @property
    def evaluated(self) -> Variables:
        """The variables that evaluation and prediction use."""
        return self.average or self.variables


def _state_of(variables: Variables) -> Variables:
    """Batch statistics, and whatever else the modules keep."""
    return {name: values for name, values in variables.items() if name != "params"}


def _sown(collection: Variables) -> Metrics:
    """By name and layer: the mean of each value, summed if it was sown more than once."""
    totals: Metrics = {}
    for path, values in traverse_util.flatten_dict(collection).items():
        key = f"{path[-1]}/{path[0]}" if len(path) > 1 else path[0]
        totals[key] = totals.get(key, jnp.zeros(())) + sum(map(jnp.mean, jax.tree.leaves(values)))
    return totals


def _is_float(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


class _Step:
    """What one device does. The recipe's numbers and the data's statistics may be traced."""

    def __init__(self, network: nn.Module, info: Any, recipe: Recipe) -> None:
        self._network, self._info, self._recipe = network, info, recipe
        self._target: Target = info.target

    def judge(
        self, variables: Variables, images: Array, labels: Array | None
    ) -> tuple[Array, Array]:
        """Every device gets the whole batch's logits, and given labels each example's loss.

        A loss that changes over training is taken as at its end, so that epochs can be compared.
        """
        output: Any = self._network.apply(variables, self._info.normalized(images / 255))
        each, end = jnp.zeros(()), jnp.asarray(self._recipe.numbers.total_steps)
        if labels is not None:
            each = self._recipe.loss(output.classes, self._target.encoded(labels), end)
        judged = (output.classes.logit, jnp.broadcast_to(each, len(images)))
        return lax.all_gather(judged, DEVICE_AXIS, tiled=True)

    def _loss(
        self,
        params: Variables,
        stats: Variables,
        pixels: Array,
        targets: Array,
        step: Array,
        keys: dict[str, Array],
    ) -> tuple[Array, tuple[Variables, Metrics]]:
        parts, kept = pixels, None
        if self._recipe.augmentation.overlap:  # The network sees the sum, and rebuilds each part.
            pixels, kept, targets = jnp.minimum(parts.sum(1), 1), targets, targets.max(1)
        output, updates = self._network.apply(
            {"params": params, **stats},
            self._info.normalized(pixels),
            train=True,
            labels=self._target.chosen(targets) if kept is None else kept,
            rngs=keys,
            mutable=[*stats, *SOWN],
        )
        each = self._recipe.loss(output.classes, targets, step)
        added = _sown(updates.get("losses", {}))
        loss = each.mean() + sum(added.values())
        if output.reconstruction is not None:
            error = self._target.reconstruction_error(output.reconstruction, parts, targets)
            loss += self._recipe.numbers.reconstruction_weight * error
        metrics = _sown(updates.get("diagnostics", {})) | {f"loss/{k}": v for k, v in added.items()}
        metrics |= {"loss": loss, **self._target.batch_metrics(output.classes.logit, targets)}
        return loss, ({name: updates.get(name, {}) for name in stats}, metrics)

    def _gradients(
        self, variables: Variables, step: Array, batch: Batch
    ) -> tuple[Variables, Variables, Metrics]:
        """This device's gradients and metrics, and the modules' new state."""
        recipe, info, parts = self._recipe, self._info, self._recipe.accumulation_steps
        examples = augment.augmented(
            batch, recipe.augmentation, self._target.encoded, jnp.array(info.mean)
        )

        def one_part(stats: Variables, part: Any) -> tuple[Variables, tuple[Variables, Metrics]]:
            index, (pixels, targets) = part
            key = jax.random.fold_in(jax.random.key(recipe.numbers.seed), step)
            own = jax.random.fold_in(key, lax.axis_index(DEVICE_AXIS) * parts + index)
            keys = {
                "routing": own,
                "depth": jax.random.fold_in(key, index),  # The same on every device.
                "params": jax.random.fold_in(own, 0),  # Flax serves any other stream from this one.
            }
            gradients, (stats, metrics) = jax.grad(self._loss, has_aux=True)(
                variables["params"], stats, pixels, targets, step, keys
            )
            return stats, (gradients, metrics)

        if parts == 1:
            stats, (gradients, metrics) = one_part(_state_of(variables), (0, examples))
            return gradients, stats, metrics

        def add_part(carry: Any, part: Any) -> tuple[Any, Metrics]:
            stats, (gradients, metrics) = one_part(carry[0], part)
            return (stats, optax.tree.add_scale(carry[1], 1 / parts, gradients)), metrics

        # Example i goes to part i % parts, however many devices share the batch.
        split = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), examples)
        start = (_state_of(variables), optax.tree.zeros_like(variables["params"]))
        (stats, gradients), metrics = lax.scan(add_part, start, (jnp.arange(parts), split))
        return gradients, stats, jax.tree.map(jnp.mean, metrics)

    def train(self, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        return self._updated(state, *self._gradients(state.variables, state.step, batch))

    def train_many(
        self, state: TrainState, batches: Batch, count: Array, images: Array | None
    ) -> tuple[TrainState, Metrics]:
        """A step on each of the first `count` batches, with the state packed meanwhile.

        Given all the training `images`, one in a row, the batches hold row numbers. The metrics
        have a place for every batch. Since `count` is a value, one program serves any number.
        """
        treatment = self._recipe.treatment
        params = packing.Packing(state.variables["params"] if treatment else {}, treatment)
        stats = packing.Packing(_state_of(state.variables))

        def each(tree: TrainState, of_params: Callable, of_stats: Callable) -> TrainState:
            variables, average = (
                v and {"params": of_params(v["params"]), **of_stats(_state_of(v))}
                for v in (tree.variables, tree.average)
            )
            return TrainState(tree.step, variables, of_params(tree.optimizer), average)

        @jax.jit  # So that it is traced once, for its shapes and for the loop.
        def step(packed: TrainState, i: Array) -> tuple[TrainState, Metrics]:
            batch = jax.tree.map(lambda x: x[i], batches)
            if images is not None:
                shape = (-1, *self._info.input_shape)
                batch = batch._replace(images=images[batch.images].reshape(shape))
            variables = each(packed, params.unpack, stats.unpack).variables
            gradients, new_stats, metrics = self._gradients(variables, packed.step, batch)
            return self._updated(packed, params.pack(gradients), stats.pack(new_stats), metrics)

        def logged_step(i: Array, carry: Any) -> Any:
            packed, metrics = step(carry[0], i)
            return packed, jax.tree.map(lambda log, x: log.at[i].set(x), carry[1], metrics)

        packed = each(state, params.pack, stats.pack)
        blank = {name: jnp.zeros(len(batches.labels)) for name in step.eval_shape(packed, count)[1]}
        packed, metrics = lax.fori_loop(jnp.int32(0), count, logged_step, (packed, blank))
        return each(packed, params.unpack, stats.unpack), metrics

    def _updated(
        self, state: TrainState, gradients: Variables, stats: Variables, metrics: Metrics
    ) -> tuple[TrainState, Metrics]:
        if jax.device_count() > 1:
            gradients, metrics = lax.pmean((gradients, metrics), DEVICE_AXIS)
            # Our batch norm is the same everywhere already, but a user's module may not be.
            stats = jax.tree.map(lambda x: lax.pmean(x, DEVICE_AXIS) if _is_float(x) else x, stats)
        params = state.variables["params"]
        updates, optimizer = self._recipe.optimizer.update(gradients, state.optimizer, params)
        variables = {"params": optax.apply_updates(params, updates), **stats}
        average = state.average
        if most := self._recipe.average_decay:
            decay = jnp.minimum(most, state.step / (state.step + 9))  # Soon forgets the start.
            average = jax.tree.map(
                lambda new, old: (
                    optax.incremental_update(new, old, 1 - decay) if _is_float(new) else new
                ),
                variables,
                average,
            )
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        metrics["learning_rate"] = jnp.asarray(self._recipe.schedule(state.step))
        return TrainState(state.step + 1, variables, optimizer, average), metrics


class _Programs:
    """`_Step`'s methods under pmap. Each first takes what `Steps.numbers` holds."""

    def __init__(self, network: nn.Module, info: Any, recipe: Recipe) -> None:
        def mapped(method: Callable, donated: tuple[int, ...]) -> Any:
            def program(given: tuple[Numbers, Array, Array], *arguments: Any) -> Any:
                numbers, mean, std = given
                own = dataclasses.replace(info, mean=mean, std=std)
                return method(_Step(network, own, recipe.with_numbers(numbers)), *arguments)

            program.__name__ = method.__name__
            return jax.pmap(program, DEVICE_AXIS, donate_argnums=donated)

        self.train, self.train_many = mapped(_Step.train, (1,)), mapped(_Step.train_many, (1,))
        self.judge, self.start = mapped(_Step.judge, ()), jax.jit(recipe.optimizer.init)
        self.executables: dict[object, Any] = {}


class Steps:
    """An experiment's steps, whose arguments have a leading device axis.

    Seeds, rates, lengths and the data's statistics are arguments of the compiled programs, so
    the runs of a study that differ only in those compile once.
    """

    def __init__(self, experiment: Experiment) -> None:
        network, info, recipe = experiment.network, experiment.info, experiment.recipe
        data = (
            info.target_name,
            len(info.class_names),
            info.target_details,
            tuple(info.input_shape),
        )
        key = (_Programs, network, recipe.form, data)
        self.programs = compiled.shared(key, lambda: _Programs(network, info, recipe))
        statistics = (np.array(x, np.float32) for x in (info.mean, info.std))
        self.numbers, self._recipe = devices.replicate((recipe.numbers, *statistics)), recipe

    def judge(self, variables: Variables, images: Any, labels: Any) -> tuple[Array, Array]:
        return self.programs.judge(self.numbers, variables, images, labels)

    def initial_state(self, variables: Variables) -> TrainState:
        """On the host."""
        optimizer = jax.device_get(self.programs.start(variables["params"]))
        average = variables if self._recipe.average_decay else {}
        return TrainState(np.zeros((), np.int32), variables, optimizer, average)

    def blank_state(self, shapes: Variables) -> TrainState:
        """Zeros, in the shapes of a state."""
        optimizer = jax.eval_shape(self._recipe.optimizer.init, shapes["params"])
        state = TrainState(
            np.int32(0), shapes, optimizer, shapes if self._recipe.average_decay else {}
        )
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), state)
