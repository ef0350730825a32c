"""A config, resolved against its data and checked, before anything is written."""

import dataclasses
import math

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from widecaps_jax import errors, parts
from widecaps_jax.config import adapt, build, recipes, schema, values
from widecaps_jax.data import Dataset, loading, scale
from widecaps_jax.data.given import checked
from widecaps_jax.data.roles import groups
from widecaps_jax.layers import Output
from widecaps_jax.log import caveat, log
from widecaps_jax.models import variables
from widecaps_jax.models.own import OwnNetwork
from widecaps_jax.recipes.recipe import Recipe
from widecaps_jax.routing.spec import RouterSpec
from widecaps_jax.runs import datasets, frozen_backbone, lineage, own_code, seen
from widecaps_jax.runs.data_info import DataInfo
from widecaps_jax.runs.loading import read
from widecaps_jax.targets import Target
from widecaps_jax.training import memory, pretrained


@dataclasses.dataclass(frozen=True)
class Experiment:
    config: ConfigDict
    dataset: Dataset
    info: DataInfo
    network: nn.Module
    recipe: Recipe
    code: own_code.CodeByKey
    output_shapes: Output
    variable_shapes: variables.Variables
    counts: dict[str, int | None] = dataclasses.field(default_factory=dict)  # Of doubtful examples.
    has_router: bool = True  # Whether `model.routing` is in use.

    @property
    def steps_per_epoch(self) -> int:
        return self.info.epoch // self.config.train.batch_size

    @property
    def total_steps(self) -> int:
        return self.steps_per_epoch * self.config.train.epochs

    @property
    def parameters(self) -> int:
        return variables.count_parameters(self.variable_shapes["params"])

    @property
    def routing(self) -> str:
        """For logs and results."""
        if not isinstance(self.network, OwnNetwork) or self.has_router:
            return self.config.model.routing
        return f"as in {type(self.network.network).__name__}"

    def with_config(self, config: ConfigDict) -> "Experiment":
        """For changes that leave the data and the variables' shapes as they are."""
        network = build.build_network(config, self.info.target)
        recipe = recipes.build_recipe(config, self.steps_per_epoch, self.dataset, self.info.target)
        return dataclasses.replace(self, config=config, network=network, recipe=recipe)


def _check_batch(config: ConfigDict, examples: float) -> None:
    size = config.train.batch_size
    parts = config.train.accumulation_steps
    devices = jax.device_count()
    if size is None:
        return
    if size % (devices * parts):
        unit = devices * parts
        raise errors.UserError(
            f"train.batch_size={size} cannot be divided among {devices} device(s)"
            f"{f' and {parts} accumulation steps' if parts > 1 else ''}. "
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
    model = config.model
    if (
        model.routing == "self"
        and not model.network
        and model.class_votes
        and not model.decoder_widths
    ):
        caveat(
            "Self-routing's logits do not read the last votes, so those weights will not learn, "
            "nor will the class poses. Its authors have none: set model.class_votes=False."
        )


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


def _check_selection(config: ConfigDict, dataset: Dataset, target: Target) -> None:
    if not (metric := config.train.select_by):
        return
    if metric not in (known := ("loss", *target.METRICS)):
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
    router = build.router_of(config)
    loss_was_chosen, config.loss.name = bool(config.loss.name), build.loss_of(config, router)
    flat = values.flatten(config)
    config = values.updated(config, {k: parts.absolute(flat[k]) for k in schema.PARTS if flat[k]})
    code = own_code.of_config(config)
    config = pretrained.with_layout(config, resumed=stored is not None, used=network is None)
    if config.data.path:
        config.data.path = loading.absolute(config.data.path)
    dataset, info = _data(config, download, stored, dataset, like)
    assert info.table is not None
    target, (doubtful, doubts) = info.target, info.table.doubts()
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
        config, info.input_shape, info.epoch, jax.device_count(), target.most_batch
    )
    config.train.dtype = build.compute_dtype(config).name
    _check_selection(config, dataset, target)
    target.check(config, dataset)
    config.loss.name = target.loss_name(config.loss.name, loss_was_chosen)
    if network is None:
        network = build.build_network(config, target)
    elif isinstance(network, nn.Module):
        network, router = build.wrap_network(config, network, target), None
        code[own_code.NETWORK] = own_code.of_network(network, info.input_shape)
    else:
        raise errors.UserError(f"network must be a Flax linen module, not {network!r}.")
    output, shapes, sizes = memory.shapes_and_sizes(network, info.input_shape)
    _check_batch(config, info.epoch)
    recipe = recipes.build_recipe(config, info.epoch // config.train.batch_size, dataset, target)
    at_once = config.train.batch_size // config.train.accumulation_steps // jax.device_count()
    memory.require_room(shapes, sizes, at_once)
    if router and target.NAME == "class":
        _warn_of_mismatches(config, router, output)
    return Experiment(
        config, dataset, info, network, recipe, code, output, shapes, counts, bool(router)
    )
