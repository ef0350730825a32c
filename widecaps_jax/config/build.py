"""The one place where a config becomes objects: the network, and the recipe that trains it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from widecaps_jax import errors, layers, losses, parts
from widecaps_jax.config import objective
from widecaps_jax.data import Dataset
from widecaps_jax.layers.blocks import BLOCKS
from widecaps_jax.models import Backbone, CapsuleNetwork, hub
from widecaps_jax.models.own import OwnNetwork
from widecaps_jax.recipes import optimizers, schedules
from widecaps_jax.recipes.augment import Augmentation
from widecaps_jax.recipes.recipe import Recipe
from widecaps_jax.routing import Routed, registry
from widecaps_jax.routing.spec import RouterSpec

T = TypeVar("T")
CodeByKey = Mapping[str, parts.Code]  # Stored copies, to be run in the place of the files named.


def _offered(function: Callable[..., T], **options: object) -> Callable[..., T]:
    """A part gets those options that it names."""
    named = inspect.signature(function).parameters
    return functools.partial(function, **{k: v for k, v in options.items() if k in named})


def router_of(config: ConfigDict, code: CodeByKey | None = None) -> RouterSpec | None:
    model = config.model
    if model.routing != registry.NO_CAPSULES:
        options = model.routing_options.to_dict()
        return registry.resolve(model.routing, options, (code or {}).get("model.routing"))
    if model.routing_options:
        raise errors.UserError("model.routing=none has no router, so it takes no routing_options.")
    return None


def loss_of(config: ConfigDict, router: RouterSpec | None) -> str:
    """The config's loss, or else the router's own."""
    name = config.loss.name or (router.loss if router else "cross_entropy")
    if not isinstance(name, str) or not (parts.is_own(name) or name in losses.BUILT_IN):
        kind = f"loss of the router {config.model.routing!r}:"
        raise errors.unknown_name(kind, str(name), losses.BUILT_IN)
    return name


def compute_dtype(config: ConfigDict) -> jnp.dtype:
    automatic = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return jnp.dtype(automatic if config.train.dtype == "auto" else config.train.dtype)


def _backbone(config: ConfigDict, code: CodeByKey) -> nn.Module:
    m = config.model
    if m.backbone_layout:
        return hub.Pretrained(
            m.backbone_layout, m.backbone_size, m.backbone_grid, config.train.remat
        )
    kind = parts.find("backbone", m.backbone, {"residual": Backbone}, code.get("model.backbone"))
    backbone = _offered(
        kind,
        stem_widths=m.stem_widths,
        stem_strides=m.stem_strides,
        stem_kernel=m.stem_kernel,
        stem_padding=m.padding,
        stem_norm=m.stem_norm,
        block=parts.find("block", m.block, BLOCKS, code.get("model.block")),
        depths=m.depths,
        widths=m.widths,
        strides=m.strides,
        inner_ratios=m.inner_ratios,
        se_units=m.se_units,
        identity_init=m.init == "identity",
        remat=config.train.remat,
        skip=m.skip,
        stochastic_depth=m.stochastic_depth,
        symmetry=m.symmetry,
    )
    return _made(f"backbone {m.backbone!r}", backbone, nn.Module)


def _made(what: str, make: Callable[..., T], kind: type, *arguments: object) -> T:
    try:
        inspect.signature(make).bind(*arguments)
    except TypeError as error:
        raise errors.UserError(f"The {what} cannot be made: {error}.") from error
    if not isinstance(made := make(*arguments), kind):
        raise errors.UserError(f"The {what} must give a {kind.__name__}, not {made!r}.")
    return made


def build_network(
    config: ConfigDict, num_classes: int, code: CodeByKey | None = None, multilabel: bool = False
) -> CapsuleNetwork:
    m, router = config.model, router_of(config, code)
    count = len(m.hidden_types)
    kernels, strides = m.hidden_kernels or (0,) * count, m.hidden_strides or (1,) * count
    gates_logit = None if m.attention_gates is None else m.attention_gates == "logit"
    scales = {"one": False, "root": True, "by_loss": bool(router and router.loss == "margin")}
    return CapsuleNetwork(
        num_classes=num_classes,
        backbone=_backbone(config, code or {}),
        primary=layers.PrimaryCapsules(
            types=m.primary_types,
            dim=m.primary_dim,
            kernel=m.primary_kernel,
            stride=m.primary_stride,
            padding=m.padding,
            norm=m.primary_norm,
            squash=m.primary_squash,
            activation=m.primary_activation,
        ),
        transform=layers.VoteTransform(
            dim=m.capsule_dim,
            kind=m.votes,
            shared=m.share_votes,
            norm=m.vote_norm,
            init_std=m.vote_init_std,
        ),
        router=router,
        hidden=tuple(
            layers.HiddenLayer(types, kernel, stride, m.hidden_padding)
            for types, kernel, stride in zip(m.hidden_types, kernels, strides, strict=True)
        ),
        hidden_raw_pose=m.hidden_raw_pose,
        attention=layers.AttentionCapsules(gates_logit=gates_logit)
        if m.attention_capsules
        else None,
        decoder_widths=m.decoder_widths,
        freeze_backbone=config.train.freeze_backbone,
        dtype=compute_dtype(config),
        scale_votes=scales.get(m.vote_scale),
        control=m.control,
        presence=objective.presence(router) if multilabel else None,
        symmetry=m.symmetry,
        class_votes=m.class_votes,
        crop=m.crop,
        standardize=m.standardize,
        parts=2 if config.data.task == "overlap" else 1,
    )


def wrap_network(
    config: ConfigDict, network: nn.Module, num_classes: int, multilabel: bool
) -> OwnNetwork:
    return OwnNetwork(network, num_classes, multilabel, config.loss.name == "margin")


def build_schedule(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    options, total = config.optimizer, steps_per_epoch * config.train.epochs
    return schedules.make_schedule(
        options.schedule,
        options.learning_rate,
        total=total,
        warmup=int(options.warmup_fraction * total),
        drop_factor=options.decay_factor,
        drop_every=options.decay_every_epochs * steps_per_epoch,
        drop_at=[epoch * steps_per_epoch for epoch in options.decay_at_epochs],
    )


def _loss(
    config: ConfigDict, total_steps: int, dataset: Dataset | None
) -> Callable[[Routed, jax.Array, jax.Array], jax.Array]:
    chosen = parts.find("loss", config.loss.name, losses.BUILT_IN)
    weights = objective.class_weights(config, dataset) if dataset else None
    options = {"smoothing": config.loss.label_smoothing}
    if dataset and dataset.multilabel and weights is not None:
        if "present_weights" not in inspect.signature(chosen).parameters:
            raise errors.UserError(
                "With several labels an image, loss.class_weights needs a loss that takes the "
                "argument present_weights, as margin and binary_cross_entropy do."
            )
        options["present_weights"], weights = weights, None

    def loss(routed: Routed, targets: jax.Array, step: jax.Array) -> jax.Array:
        each = _offered(chosen, **options, progress=step / total_steps)(routed, targets)
        found = getattr(each, "shape", type(each).__name__)
        if found != targets.shape[:1] and (found != () or weights is not None):
            raise errors.UserError(f"A loss must give one value for each example, not {found}.")
        return each if weights is None else each * (targets * weights).sum(-1)

    return loss


def build_recipe(
    config: ConfigDict, steps_per_epoch: int, dataset: Dataset | None = None
) -> Recipe:
    """The config must have its loss and length filled in. Class weights need the `dataset`."""
    options, schedule = config.optimizer, build_schedule(config, steps_per_epoch)
    chosen_optimizer = parts.find("optimizer", options.name, optimizers.BUILT_IN)
    make_optimizer = _offered(
        chosen_optimizer,
        momentum=options.momentum,
        weight_decay=options.weight_decay,
        adam_ratio=options.adam_learning_rate / options.learning_rate,
    )
    optimizer = _made(
        f"optimizer {options.name!r}", make_optimizer, optax.GradientTransformation, schedule
    )
    own = config.augment.function and parts.find("augmentation", config.augment.function, {})
    return Recipe(
        loss=_loss(config, steps_per_epoch * config.train.epochs, dataset),
        reconstruction_weight=config.loss.reconstruction_weight,
        schedule=schedule,
        optimizer=optimizers.restrained(
            optimizer,
            options.skip_rate,
            options.clip_norm,
            config.train.freeze_backbone,
            options.backbone_rate,
        ),
        treatment=optimizers.treatment_by(chosen_optimizer, options.skip_rate),
        augmentation=Augmentation(
            **config.augment.to_dict() | {"function": own}, overlap=config.data.task == "overlap"
        ),
        average_decay=options.average_decay,
        accumulation_steps=config.train.accumulation_steps,
        seed=config.seed,
    )
