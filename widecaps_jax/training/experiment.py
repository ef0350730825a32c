"""A config, resolved against its data and checked, before anything is written."""

import dataclasses
import math

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from widecaps_jax import errors, parts
from widecaps_jax.config import adapt, build, objective, schema, values
from widecaps_jax.data import Dataset, loading
from widecaps_jax.data.given import checked
from widecaps_jax.layers import Output
from widecaps_jax.log import log
from widecaps_jax.models import variables
from widecaps_jax.models.own import OwnNetwork
from widecaps_jax.recipes.recipe import Recipe
from widecaps_jax.routing.spec import RouterSpec
from widecaps_jax.runs import datasets, own_code
from widecaps_jax.training import memory, pretrained


@dataclasses.dataclass(frozen=True)
class Experiment:
    config: ConfigDict
    dataset: Dataset
    info: datasets.DataInfo
    network: nn.Module
    recipe: Recipe
    code: own_code.CodeByKey
    output_shapes: Output
    variable_shapes: variables.Variables

    @property
    def steps_per_epoch(self) -> int:
        return len(self.dataset.train) // self.config.train.batch_size

    @property
    def total_steps(self) -> int:
        return self.steps_per_epoch * self.config.train.epochs

    @property
    def parameters(self) -> int:
        return variables.count_parameters(self.variable_shapes["params"])

    @property
    def routing(self) -> str:
        """For logs and results."""
        own = isinstance(self.network, OwnNetwork)
        return f"of {type(self.network.network).__name__}" if own else self.config.model.routing

    def with_config(self, config: ConfigDict) -> "Experiment":
        """For changes that leave the data and the variables' shapes as they are."""
        network = build.build_network(
            config, len(self.info.class_names), None, self.info.multilabel
        )
        recipe = build.build_recipe(config, self.steps_per_epoch, self.dataset)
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
    coupling = output.classes.coupling
    if coupling is not None and (largest_lead := router.trait("largest_lead")):
        children, classes = coupling.shape[1:]
        if (best := 1 / (1 + (classes - 1) * math.exp(-largest_lead(children)))) < 0.95:
            log.warning(
                "With only %d capsules below the %d classes, this router can give no class a "
                "probability above %.2f. Lower the strides, or raise model.primary_types.",
                *(children, classes, best),
            )
    model = config.model
    if model.routing == "self" and model.class_votes and not model.decoder_widths:
        log.warning(
            "Self-routing's logits do not read the last votes, so those weights will not learn, "
            "nor will the class poses. Its authors have none: set model.class_votes=False."
        )
    settled = config.model.attention_gates or config.model.vote_scale
    reads_activations = router.loss in ("margin", "spread", "negative_log")
    if reads_activations and router.trait("gives") == "logit" and not settled:
        log.warning(
            "The router's loss reads activations, but it does not say that it gives them. If it "
            "does, declare gives='activation'; if it squashes a sum of votes, also "
            "scale_votes=True. See routing.Router."
        )


def prepare(
    config: ConfigDict,
    download: bool = True,
    *,
    stored: datasets.DataInfo | None = None,
    dataset: Dataset | None = None,
    network: nn.Module | None = None,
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
    if dataset is None:
        dataset, info = datasets.load_for(config, download, stored)
    else:
        dataset, info = datasets.prepared(checked(dataset), config, stored)
    info = pretrained.normalized_as_backbone(config, info)
    config = adapt.adapted(config, info.input_shape, len(dataset.train), jax.device_count())
    objective.check_scoring(config, dataset)
    if info.multilabel:
        config.loss.name = objective.loss_for_several(config.loss.name, loss_was_chosen)
    classes = len(info.class_names)
    if network is None:
        network = build.build_network(config, classes, multilabel=info.multilabel)
    elif isinstance(network, nn.Module):
        network, router = build.wrap_network(config, network, classes, info.multilabel), None
        code[own_code.NETWORK] = own_code.of_network(network, info.input_shape)
    else:
        raise errors.UserError(f"network must be a Flax linen module, not {network!r}.")
    with memory.output_sizes() as sizes:
        output, shapes = variables.shapes(network, info.input_shape)
    _check_batch(config, len(dataset.train))
    recipe = build.build_recipe(config, len(dataset.train) // config.train.batch_size, dataset)
    at_once = config.train.batch_size // config.train.accumulation_steps // jax.device_count()
    memory.require_room(shapes, sizes, at_once)
    if router and not info.multilabel:
        _warn_of_mismatches(config, router, output)
    return Experiment(config, dataset, info, network, recipe, code, output, shapes)
