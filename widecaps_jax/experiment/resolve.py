"""A config, resolved against its data and checked, before anything is written."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from widecaps_jax import errors, plugins
from widecaps_jax.config import adapt, build, recipes, schema, values
from widecaps_jax.data import Dataset, loading, scale
from widecaps_jax.data.given import checked
from widecaps_jax.data.roles import groups
from widecaps_jax.experiment import pretrained
from widecaps_jax.layers import Output
from widecaps_jax.log import caveat, log
from widecaps_jax.models import variables
from widecaps_jax.routing.spec import RouterSpec
from widecaps_jax.runs import datasets, frozen_backbone, library_edits, lineage, own_code, seen
from widecaps_jax.runs.data_info import DataInfo
from widecaps_jax.runs.loading import read
from widecaps_jax.tasks import Task
from widecaps_jax.training import memory, objectives
from widecaps_jax.training.job import Job, Options
from widecaps_jax.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Experiment:
    config: ConfigDict
    dataset: Dataset
    info: DataInfo
    network: Any
    recipe: Recipe
    code: own_code.CodeByKey
    output_shapes: Output
    variable_shapes: variables.Variables
    counts: dict[str, int | None] = dataclasses.field(default_factory=dict)  # Of doubtful examples.
    routing: str = ""  # For logs and results.

    @property
    def job(self) -> Job:
        """What the trainer gets."""
        info, options = self.info, Options(*(self.config.train[key] for key in Options._fields))
        given = (self.network, info.task, self.recipe, self.dataset)
        augmentation = recipes.augmentation_of(self.config)
        return Job(*given, augmentation, tuple(info.input_shape), info.mean, info.std, options)

    @property
    def steps_per_epoch(self) -> int:
        return self.info.epoch // self.config.train.batch_size

    @property
    def total_steps(self) -> int:
        return self.steps_per_epoch * self.config.train.epochs

    @property
    def loss(self) -> str:
        if not self.info.has_labels:
            return self.config.train.objective or objectives.DEFAULT
        return self.config.loss.name

    @property
    def parameters(self) -> int:
        return variables.count_parameters(self.variable_shapes["params"])

    def with_config(self, config: ConfigDict) -> "Experiment":
        """For changes that leave the data and the variables' shapes as they are."""
        network = self.info.network(config)
        recipe = recipes.build_recipe(config, self.steps_per_epoch, self.dataset, self.info.task)
        return dataclasses.replace(self, config=config, network=network, recipe=recipe)


def _check_batch(config: ConfigDict, examples: float) -> None:
    size = config.train.batch_size
    count = config.train.accumulation_steps
    devices = jax.device_count()
    if size is None:
        return
    if size % (devices * count):
        unit = devices * count
        raise errors.UserError(
            f"train.batch_size={size} cannot be divided among {devices} device(s)"
            f"{f' and {count} accumulation steps' if count > 1 else ''}. "
            f"Use a multiple of {unit}, such as {math.ceil(size / unit) * unit}."
        )
    if size > examples:
        raise errors.UserError(
            f"train.batch_size={size} is more than the {examples} training images. Lower it."
        )


def _warn_of_mismatches(config: ConfigDict, router: RouterSpec, output: Output) -> None:
    coupling = getattr(output.layers.get("classes", output.classes), "coupling", None)
    if coupling is not None and (largest_lead := router.trait("largest_lead")):
        children, classes = coupling.shape[-2:]
        if (best := 1 / (1 + (classes - 1) * math.exp(-largest_lead(children)))) < 0.95:
            caveat(
                f"With only {children} capsules below the {classes} classes, this router can give "
                f"no class a probability above {best:.2f}. Lower the strides, or raise "
                "model.primary_types."
            )


def _with_class_votes(config: ConfigDict, router: RouterSpec | None, task: Task) -> ConfigDict:
    """The class capsules have vote weights unless nothing would train them."""
    model = config.model
    if model.network or not router or router.trait("logit_reads_votes"):
        return config
    are_read = bool(model.decoder_widths) or task.NAME == "number"
    if model.class_votes is None:
        return values.updated(config, {"model.class_votes": are_read or bool(model.symmetry)})
    if model.class_votes and not are_read:
        caveat(
            "This router's logits do not read the last votes, so those weights will not learn, "
            "nor will the class poses. Leave model.class_votes unset."
        )
    return config


def _origin(config: ConfigDict, stored: DataInfo | None) -> tuple[lineage.Lineage, str | None]:
    """Of the weights that the run starts from: whose they are, and their digest."""
    if not (source := config.train.init_from):
        return lineage.Lineage(), None
    if stored:
        digest = lineage.start_digest(source) or stored.start_digest
        return lineage.Lineage.before(config, stored), digest
    record, arrays, _ = read(source)
    return lineage.Lineage.of(record.config, record.info), frozen_backbone.digest_of(arrays)


def _for_target(given: Dataset, config: ConfigDict) -> Dataset:
    is_open = isinstance(given, Dataset) and given.target == "class" and config.data.target
    return dataclasses.replace(given, target=config.data.target) if is_open else given


def _check_task(config: ConfigDict, task: Task) -> None:
    for key in (key for key in task.UNUSED_KEYS if config[key]):
        raise errors.UserError(
            f"{key} does not apply to data.target={config.data.target or 'class'}."
        )
    if (name := config.train.positive_class) not in (None, *task.names):
        raise errors.unknown_name("train.positive_class", name, task.names)
    if task.NAME != "mask" and config.loss.reconstruction_over != "all":
        raise errors.UserError("loss.reconstruction_over is for data.target=mask.")
    if task.NAME == "mask" and config.train.select_by == "loss":
        raise errors.UserError("Masks are validated whole, with no loss. Select by dice.")


def _check_selection(config: ConfigDict, dataset: Dataset, task: Task) -> None:
    if not (metric := config.train.select_by):
        return
    if metric not in (known := ("loss", *task.METRICS)):
        raise errors.unknown_name("train.select_by", metric, known)
    if dataset.validation is None:
        raise errors.UserError(
            f"train.select_by={metric} needs validation images, and there are none. "
            "Set data.validation_fraction, to 0.1 for example."
            if "validation" not in dataset.origins or not config.train.init_from
            else f"train.select_by={metric} needs validation images, and the model of "
            "train.init_from was trained on all of them. Leave train.select_by unset."
        )


def _data(
    config: ConfigDict,
    download: bool,
    stored: DataInfo | None,
    given: Dataset | None,
    like: DataInfo | None,
) -> tuple[Dataset, DataInfo]:
    earlier, start = _origin(config, stored)
    inherited = earlier.inherited(config)
    if given is None:
        dataset, info = datasets.load_for(config, download, stored, inherited, like)
    else:
        given = checked(
            _for_target(given, config), scale.checked_window(config.data.window), config.data.axes
        )
        if config.train.evaluate_test:
            given = groups.regrouped(given, config.data.group_by)
            given = loading.with_test_split(given, "The dataset")
            groups.refuse_leaks(given, not given.is_given("test"), bool(config.data.folds))
        dataset, info = datasets.prepared(given, config, stored, inherited, like)
    return dataset, dataclasses.replace(info, ancestors=earlier.ancestors, start_digest=start)


def prepare(
    config: ConfigDict,
    download: bool = True,
    *,
    stored: DataInfo | None = None,
    dataset: Dataset | None = None,
    network: nn.Module | None = None,
    like: DataInfo | None = None,
) -> Experiment:
    """Raises `UserError` for anything that would stop the run, the quickest checks first."""
    config = values.updated(
        config, {} if dataset is None else {"data.path": None, "data.name": None}
    )
    values.check_consistent(config, has_data=dataset is not None)
    _check_batch(config, math.inf)
    if network is not None and not isinstance(network, nn.Module):
        raise errors.UserError(f"network must be a Flax linen module, not {network!r}.")
    if stored is None:
        build.refuse_unused(config, is_given=network is not None)
    router = build.router_of(config)
    loss_was_chosen, config.loss.name = bool(config.loss.name), build.loss_of(config, router)
    flat = values.flatten(config)
    config = values.updated(
        config, {k: plugins.absolute(flat[k]) for k in schema.PLUGINS if flat[k]}
    )
    code = own_code.of_config(config) | library_edits.found()
    config = pretrained.with_layout(config, resumed=stored is not None, used=network is None)
    if config.data.path:
        config.data.path = loading.absolute(config.data.path)
    dataset, info = _data(config, download, stored, dataset, like)
    assert info.table is not None
    task, (doubtful, doubts) = info.task, info.table.doubts()
    counts = dict[str, int | None](doubtful)
    for doubt in doubts:
        caveat(doubt)
    if config.train.evaluate_test:
        scored = seen.of_test_split(dataset, info, config)
        if lineage.Lineage(info.ancestors or []).unlisted(info.table):
            log.info("Of train.init_from: %s", seen.UNKNOWN)
            scored = scored._replace(seen=None)
        dataset, counts = dataclasses.replace(dataset, test=scored.examples), counts | scored.counts
    info = pretrained.normalized_as_backbone(config, info)
    config = adapt.adapted(
        config, info.input_shape, info.epoch, jax.device_count(), task.most_batch
    )
    config.train.dtype = build.compute_dtype(config).name
    _check_selection(config, dataset, task)
    _check_task(config, task)
    config.loss.name = task.loss_name(config.loss.name, loss_was_chosen)
    given, router = network, router if network is None else None
    config = _with_class_votes(config, router, task)
    network = info.network(config, given=given)
    if given is not None:
        code[own_code.NETWORK] = own_code.of_network(network, info.input_shape)
    routing = config.model.routing
    if given is not None or (config.model.network and not router):
        routing = f"as in {type(given or build.build_network(config, task).inner).__name__}"
    output, shapes, sizes = memory.shapes_and_sizes(network, info.input_shape)
    _check_batch(config, info.epoch)
    recipe = recipes.build_recipe(config, info.epoch // config.train.batch_size, dataset, task)
    at_once = config.train.batch_size // config.train.accumulation_steps // jax.device_count()
    memory.require_room(shapes, sizes, at_once)
    if router and task.NAME == "class":
        _warn_of_mismatches(config, router, output)
    return Experiment(config, dataset, info, network, recipe, code, output, shapes, counts, routing)
