"""Where a config becomes a network."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from widecaps_jax import errors, layers, losses, models, parts
from widecaps_jax.config import schema, values
from widecaps_jax.layers.blocks import BLOCKS
from widecaps_jax.models import Backbone, CapsuleNetwork, hub
from widecaps_jax.models.own import OwnNetwork
from widecaps_jax.ops import twins
from widecaps_jax.routing import registry
from widecaps_jax.routing.spec import RouterSpec
from widecaps_jax.targets import Target
from widecaps_jax.targets.classes import Classes

T = TypeVar("T")
CodeByKey = Mapping[str, parts.Code]  # Stored copies, to be run in the place of the files named.


def offered(function: Callable[..., T], **options: object) -> Callable[..., T]:
    """A part gets those options that it names."""
    named = inspect.signature(function).parameters
    return functools.partial(function, **{k: v for k, v in options.items() if k in named})


def _network_class(config: ConfigDict, code: CodeByKey | None) -> type[nn.Module]:
    name, stored = config.model.network, (code or {}).get("model.network")
    return parts.find("network", name, models.BUILT_IN, stored)


def _takes_router(kind: type[nn.Module]) -> bool:
    """A user's field `router` with a default keeps that default."""
    field = inspect.signature(kind).parameters.get("router")
    return field is not None and (field.default is field.empty or kind in models.BUILT_IN.values())


def refuse_unused(config: ConfigDict, keys: Iterable[str]) -> None:
    """For the keys that the user has set by hand: `model.network` makes most of them idle."""
    if not config.model.network:
        return
    used = ["model.network", "model.crop", "model.standardize"]
    used += ["model.routing"] * _takes_router(_network_class(config, None))
    sections = ("model.", "train.remat", "train.freeze_backbone", "optimizer.backbone_rate")
    if idle := [key for key in keys if key.startswith(sections) and not key.startswith((*used,))]:
        raise errors.UserError(
            f"{idle[0]} has no effect on model.network={config.model.network}. Its own fields are "
            f"set as {schema.NETWORK_OPTIONS}.NAME."
        )


def router_of(config: ConfigDict, code: CodeByKey | None = None) -> RouterSpec | None:
    model = config.model
    if model.network and not _takes_router(_network_class(config, code)):
        return None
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
    """On a CPU, `auto` is bfloat16 only for wide residual networks: narrow ones gain nothing."""
    if config.train.dtype != "auto":
        return jnp.dtype(config.train.dtype)
    model = config.model
    is_wide = (
        not model.network and model.backbone == "residual" and max(model.widths, default=0) >= 128
    )
    is_faster = jax.default_backend() != "cpu" or (is_wide and twins.has_fast_bfloat16())
    return jnp.dtype("bfloat16" if is_faster else "float32")


def _backbone(config: ConfigDict, code: CodeByKey) -> nn.Module:
    m = config.model
    if m.backbone_layout:
        return hub.Pretrained(
            m.backbone_layout, m.backbone_size, m.backbone_grid, config.train.remat
        )
    kind = parts.find("backbone", m.backbone, {"residual": Backbone}, code.get("model.backbone"))
    backbone = offered(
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
        block_kernel=m.block_kernel,
    )
    return made(f"backbone {m.backbone!r}", backbone, nn.Module)


def made(what: str, make: Callable[..., T], kind: type, *arguments: object) -> T:
    try:
        inspect.signature(make).bind(*arguments)
    except TypeError as error:
        raise errors.UserError(f"The {what} cannot be made: {error}.") from error
    if not isinstance(part := make(*arguments), kind):
        raise errors.UserError(f"The {what} must give a {kind.__name__}, not {part!r}.")
    return part


def _named_network(config: ConfigDict, outputs: int, code: CodeByKey | None) -> nn.Module:
    kind, name = _network_class(config, code), config.model.network
    options, fields = (
        values.flatten(config.model.network_options),
        inspect.signature(kind).parameters,
    )
    known = fields.keys() - {"parent", "name", "num_classes"}
    if unknown := sorted(options.keys() - known):
        raise errors.unknown_name(f"option of the network {name!r}:", unknown[0], known)
    if _takes_router(kind):
        if "router" in options or config.model.routing == registry.NO_CAPSULES:
            raise errors.UserError(f"The network {name!r} needs a router in model.routing.")
        options["router"] = router_of(config, code)
    return made(f"network {name!r}", offered(kind, num_classes=outputs, **options), nn.Module)


def build_network(
    config: ConfigDict, target: Target | int, code: CodeByKey | None = None
) -> nn.Module:
    """`target` may be a number of classes."""
    target = Classes([*map(str, range(target))]) if isinstance(target, int) else target
    num_classes = len(target.names)
    if config.model.network:
        network = _named_network(config, num_classes, code)
        dtype = None if parts.is_own(config.model.network) else compute_dtype(config)
        return wrap_network(config, network, target).clone(
            crop=config.model.crop, standardize=config.model.standardize, dtype=dtype
        )
    m, router = config.model, router_of(config, code)
    count = len(m.hidden_types)
    kernels, strides = m.hidden_kernels or (0,) * count, m.hidden_strides or (1,) * count
    gates_logit = None if m.attention_gates is None else m.attention_gates == "logit"
    scales = {"one": False, "root": True}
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
            relu=m.primary_relu,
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
        symmetry=m.symmetry,
        class_votes=m.class_votes,
        class_kernel=m.class_kernel,
        crop=m.crop,
        standardize=m.standardize,
        parts=2 if config.data.task == "overlap" else 1,
        **target.network_fields(router, None),
    )


def wrap_network(config: ConfigDict, network: nn.Module, target: Target) -> OwnNetwork:
    fields = target.network_fields(None, config.loss.name or target.LOSSES[0])
    return OwnNetwork(network, len(target.names), **fields)
