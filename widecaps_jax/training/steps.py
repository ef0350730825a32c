"""The pmapped training and prediction steps."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import Array, lax

from widecaps_jax import compiled, devices, inference, ops
from widecaps_jax.data.batches import Batch
from widecaps_jax.devices import DEVICE_AXIS
from widecaps_jax.models.task_network import cropped
from widecaps_jax.models.variables import SOWN, Variables
from widecaps_jax.ops.norm import mean_over_devices
from widecaps_jax.training import augment, packing
from widecaps_jax.training.job import Job
from widecaps_jax.training.recipe import Hyperparameters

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

    def __init__(self, job: Job, numbers: Hyperparameters, mean: Array, std: Array) -> None:
        self._network, self._task, self._shape = job.network, job.task, job.input_shape
        self._recipe, self._mean, self._std = job.recipe.with_numbers(numbers), mean, std

    def _losses(
        self, output: Any, sown: Metrics, pixels: Array | None, targets: Array, step: Array
    ) -> Array:
        """For each example, all that is trained. `pixels` are what a decoder should rebuild."""
        each = self._recipe.loss(output.classes, targets, step) + sum(sown.values())
        if (rebuilt := output.reconstruction) is not None and pixels is not None:
            pixels = pixels if pixels.shape == rebuilt.shape else cropped(pixels, rebuilt.shape[1])
            error = self._task.reconstruction_error(rebuilt, pixels, targets)
            if self._recipe.rebuilds_foreground:
                error /= jnp.maximum(mean_over_devices(targets[..., 1:].sum(-1).mean()), 1e-8)
            each += self._recipe.numbers.reconstruction_weight * error
        return jnp.broadcast_to(each, len(targets))

    def evaluate(
        self, variables: Variables, batches: tuple[Array, Array | None], count: Array
    ) -> tuple[Array, Array]:
        """Every device gets each whole batch's logits, and given labels each example's loss.

        A loss that changes over training is taken as at its end, so that epochs can be compared.
        """

        def one(batch: tuple[Array, Array | None]) -> tuple[Array, Array]:
            pixels = batch[0] / 255
            targets = None if batch[1] is None else self._task.encoded(batch[1])
            output, sown = self._network.apply(
                variables,
                (pixels - self._mean) / self._std,
                labels=None if targets is None else self._task.chosen(targets),
                mutable=["losses"],
            )
            each, end = jnp.zeros(len(pixels)), jnp.asarray(self._recipe.numbers.total_steps)
            if targets is not None:
                # Images that come overlaid cannot be taken apart again.
                wanted = None if self._recipe.augmentation.overlap else pixels
                each = self._losses(output, _sown(sown.get("losses", {})), wanted, targets, end)
            return lax.all_gather((output.classes.logit, each), DEVICE_AXIS, tiled=True)

        return inference.each(one, batches, count)

    def _loss(
        self,
        params: Variables,
        stats: Variables,
        pixels: Array,
        targets: Array,
        step: Array,
        keys: dict[str, Array],
    ) -> tuple[Array, tuple[Variables, Metrics]]:
        originals, kept = pixels, None
        if self._recipe.augmentation.overlap:  # The network sees the sum, and rebuilds each.
            pixels, kept, targets = jnp.minimum(pixels.sum(1), 1), targets, targets.max(1)
        output, updates = self._network.apply(
            {"params": params, **stats},
            (pixels - self._mean) / self._std,
            train=True,
            labels=self._task.chosen(targets) if kept is None else kept,
            rngs=keys,
            mutable=[*stats, *SOWN],
        )
        added = _sown(updates.get("losses", {}))
        loss = self._losses(output, added, originals, targets, step).mean()
        metrics = _sown(updates.get("diagnostics", {})) | {f"loss/{k}": v for k, v in added.items()}
        metrics |= {"loss": loss, **self._task.batch_metrics(output.classes.logit, targets)}
        return loss, ({name: updates.get(name, {}) for name in stats}, metrics)

    def _gradients(
        self, variables: Variables, step: Array, batch: Batch
    ) -> tuple[Variables, Variables, Metrics]:
        """This device's gradients and metrics, and the modules' new state."""
        recipe, count = self._recipe, self._recipe.accumulation_steps
        examples = augment.augmented(batch, recipe.augmentation, self._task.encoded, self._mean)

        def one_microbatch(
            stats: Variables, microbatch: Any
        ) -> tuple[Variables, tuple[Variables, Metrics]]:
            index, (pixels, targets) = microbatch
            key = jax.random.fold_in(jax.random.key(recipe.numbers.seed), step)
            own = jax.random.fold_in(key, lax.axis_index(DEVICE_AXIS) * count + index)
            keys = {
                "routing": own,
                "depth": jax.random.fold_in(key, index),  # The same on every device.
                "params": jax.random.fold_in(own, 0),  # Flax serves any other stream from this one.
            }
            gradients, (stats, metrics) = jax.grad(self._loss, has_aux=True)(
                variables["params"], stats, pixels, targets, step, keys
            )
            return stats, (gradients, metrics)

        if count == 1:
            stats, (gradients, metrics) = one_microbatch(_state_of(variables), (0, examples))
            return gradients, stats, metrics

        def accumulate(carry: Any, microbatch: Any) -> tuple[Any, Metrics]:
            stats, (gradients, metrics) = one_microbatch(carry[0], microbatch)
            return (stats, optax.tree.add_scale(carry[1], 1 / count, gradients)), metrics

        # Example i goes to microbatch i % count, however many devices share the batch.
        split = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), examples)
        start = (_state_of(variables), optax.tree.zeros_like(variables["params"]))
        (stats, gradients), metrics = lax.scan(accumulate, start, (jnp.arange(count), split))
        return gradients, stats, jax.tree.map(jnp.mean, metrics)

    def train(
        self, state: TrainState, batches: Batch, count: Array, images: Array | None
    ) -> tuple[TrainState, Metrics]:
        """A step on each of the first `count` batches, with the state packed meanwhile.

        Given all the training `images`, one in a row, the batches hold row numbers. The metrics
        have a place for every batch. Since `count` is a value, one program serves any number.
        """
        treatment = self._recipe.treatment if packing.pays() else None
        params = packing.Packing(state.variables["params"] if treatment else {}, treatment)
        stats = packing.Packing(_state_of(state.variables) if packing.pays() else {})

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
                shape = (-1, *self._shape)
                batch = batch._replace(images=images[batch.images].reshape(shape))
            variables = each(packed, params.unpack, stats.unpack).variables
            gradients, new_stats, metrics = self._gradients(variables, packed.step, batch)
            return self._updated(packed, params.pack(gradients), stats.pack(new_stats), metrics)

        def logged_step(i: Array, carry: Any) -> Any:
            packed, metrics = step(carry[0], i)
            return packed, jax.tree.map(lambda log, x: log.at[i].set(x), carry[1], metrics)

        packed = each(state, params.pack, stats.pack)
        blank = {name: jnp.zeros(len(batches.labels)) for name in step.eval_shape(packed, count)[1]}
        if len(batches.labels) == 1:
            packed, metrics = logged_step(jnp.int32(0), (packed, blank))
        else:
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

    def __init__(self, job: Job) -> None:
        job = dataclasses.replace(job, dataset=None)  # type: ignore[arg-type]  # These outlive it.

        def mapped(method: Callable, donated: tuple[int, ...]) -> Any:
            def program(given: tuple[Hyperparameters, Array, Array], *arguments: Any) -> Any:
                with ops.synchronised(DEVICE_AXIS):
                    return method(_Step(job, *given), *arguments)

            program.__name__ = method.__name__
            return jax.pmap(program, DEVICE_AXIS, donate_argnums=donated)

        self.train, self.evaluate = mapped(_Step.train, (1,)), mapped(_Step.evaluate, ())
        self.start = jax.jit(job.recipe.optimizer.init)
        self._executables: dict[object, Any] = {}
        self._convolves: bool | None = None

    def convolves(self, arguments: tuple) -> bool:
        """Whether training may run any of XLA's own convolutions."""
        if self._convolves is None:
            is_alone = jax.process_count() == 1
            self._convolves = (
                not is_alone or "stablehlo.convolution" in self.train.lower(*arguments).as_text()
            )
        return self._convolves

    def compiled(self, function: Any, arguments: tuple, concurrent_graphs: bool) -> Any:
        """With our options. Several hosts have to leave the compiling to `pmap`."""
        if jax.process_count() > 1:
            return function
        leaves, structure = jax.tree.flatten(arguments)
        key = (function, structure, concurrent_graphs, *((x.shape, x.dtype) for x in leaves))
        if key not in self._executables:
            self._executables[key] = devices.compile(function.lower(*arguments), concurrent_graphs)
        return self._executables[key]


class Steps:
    """A job's steps, whose arguments have a leading device axis.

    Seeds, rates, lengths and the data's statistics are arguments of the compiled programs, so
    the runs of a study that differ only in those compile once.
    """

    def __init__(self, job: Job) -> None:
        task, recipe = job.task, job.recipe
        key = (
            _Programs,
            job.network,
            recipe.form,
            task.NAME,
            task.size,
            task.details,
            job.input_shape,
        )
        self.programs, self._job = compiled.shared(key, lambda: _Programs(job)), job
        statistics = (np.array(x, np.float32) for x in (job.mean, job.std))
        self.numbers, self._recipe = devices.replicate((recipe.numbers, *statistics)), recipe

    def evaluate(self, variables: Variables, batches: Any, count: np.int32) -> tuple[Array, Array]:
        """`batches` are on the host: its share of their images, and of their labels if any."""
        arguments = (self.numbers, variables, devices.shard(batches, 1), devices.replicate(count))
        graphs = self._job.options.concurrent_graphs
        return self.programs.compiled(self.programs.evaluate, arguments, graphs)(*arguments)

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
