"""Where a config becomes a network, and where a key that has no effect on it is refused."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from widecaps_jax import errors, layers, losses, models, ops, plugins
from widecaps_jax.config import schema, values
from widecaps_jax.layers.blocks import BLOCKS
from widecaps_jax.models import Backbone, hub
from widecaps_jax.models.backbone import ACTIVATIONS, Frozen
from widecaps_jax.models.task_network import TaskNetwork
from widecaps_jax.ops import twins
from widecaps_jax.routing import registry, revision
from widecaps_jax.routing.spec import RouterSpec
from widecaps_jax.tasks import Task
from widecaps_jax.tasks.classes import Classes

T = TypeVar("T")
CodeByKey = Mapping[str, plugins.Code]  # Stored copies, to be run in the place of the files named.
_OF_NETWORK = ("model.", "train.remat", "train.freeze_backbone", "optimizer.backbone_rate")
_BACKBONE_KEYS = {  # Those that are not named as their fields are.
    "stem_padding": "model.padding",
    "identity_init": "model.init",
    "remat": "train.remat",
}


def offered(function: Callable[..., T], **options: object) -> Callable[..., T]:
    """A part gets those options that it names."""
    named = inspect.signature(function).parameters
    return functools.partial(function, **{k: v for k, v in options.items() if k in named})


def _network_class(config: ConfigDict, code: CodeByKey | None) -> type[nn.Module]:
    name, stored = config.model.network, (code or {}).get("model.network")
    return plugins.find("network", name, models.BUILT_IN, stored)


def _takes_router(kind: type[nn.Module]) -> bool:
    """A user's field `router` with a default keeps that default."""
    field = inspect.signature(kind).parameters.get("router")
    return field is not None and (field.default is field.empty or kind in models.BUILT_IN.values())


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
    if not isinstance(name, str) or not (plugins.is_own(name) or name in losses.BUILT_IN):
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
    options = values.flatten(config.model.network_options)
    fields = inspect.signature(kind).parameters
    known = fields.keys() - {"parent", "name", "num_classes", "axis_name"}
    if unknown := sorted(options.keys() - known):
        raise errors.unknown_name(f"option of the network {name!r}:", unknown[0], known)
    if _takes_router(kind):
        if "router" in options or config.model.routing == registry.NO_CAPSULES:
            raise errors.UserError(f"The network {name!r} needs a router in model.routing.")
        options["router"] = router_of(config, code)
    return made(f"network {name!r}", offered(kind, num_classes=outputs, **options), nn.Module)


class _Fields:
    """Makes each field of a paper's network from the keys, and notes which keys it has `read`."""

    def __init__(self, config: ConfigDict, code: CodeByKey) -> None:
        self._config, self._code, self.read = config, code, set[str]()

    def __getitem__(self, name: str) -> Any:
        self.read.add(key := name if "." in name else f"model.{name}")
        return self._config[key]

    def of(self, kind: type[nn.Module]) -> dict[str, Any]:
        """Each is made by the method of its name, or else is the key of its name."""
        fields = [x.name for x in dataclasses.fields(kind)]  # type: ignore[arg-type]
        made = {name: getattr(self, name)() for name in fields if hasattr(self, name)}
        keys = (x for x in fields if x not in made and f"model.{x}" in schema.OPTIONS)
        return made | {name: self[name] for name in keys}

    def _residual(self) -> nn.Module:
        stored = self._code.get
        kind = plugins.find(
            "backbone", self["backbone"], {"residual": Backbone}, stored("model.backbone")
        )
        fields = inspect.signature(Backbone).parameters.keys() - {"parent", "name", "axis_name"}
        keys = {x: _BACKBONE_KEYS.get(x, f"model.{x}") for x in fields}
        options = {field: self._config[key] for field, key in keys.items()}
        options["identity_init"] = options["identity_init"] == "identity"
        options["block"] = plugins.find("block", options["block"], BLOCKS, stored("model.block"))
        activation = options.pop("activation")
        if activation != "relu":  # A field of that name in a user's backbone keeps its default.
            found = plugins.find("activation", activation, ACTIVATIONS, stored("model.activation"))
            options["activation"] = found
        backbone = made(f"backbone {self['backbone']!r}", offered(kind, **options), nn.Module)
        used = fields & inspect.signature(kind).parameters.keys()
        used -= backbone.unused_fields() if type(backbone) is Backbone else set()
        self.read.update(keys[field] for field in used)
        return backbone

    def backbone(self) -> nn.Module:
        self.read.add("optimizer.backbone_rate")
        if values.names_pretrained_backbone(self._config):
            self.read.add("model.backbone")
            sizes = (self[f"backbone_{name}"] for name in ("layout", "size", "grid"))
            backbone: nn.Module = hub.Pretrained(*sizes, self["train.remat"])  # type: ignore[call-arg]
        else:
            backbone = self._residual()
        if self["train.freeze_backbone"]:
            return Frozen(backbone, getattr(backbone, "symmetry", None))
        return backbone

    def router(self) -> RouterSpec | None:
        return router_of(self._config, self._code)

    def primary(self) -> layers.PrimaryCapsules:
        names = ("types", "dim", "kernel", "stride", "norm", "squash", "activation", "relu")
        options = {name: self[f"primary_{name}"] for name in names}
        return layers.PrimaryCapsules(**options, padding=self["padding"])

    def transform(self) -> layers.VoteTransform:
        keys = ("capsule_dim", "votes", "share_votes", "vote_norm", "vote_init_std")
        return layers.VoteTransform(*(self[key] for key in keys))

    def hidden(self) -> tuple[layers.HiddenLayer, ...]:
        if not (types := self["hidden_types"]):
            return ()
        kernels = self["hidden_kernels"] or [0] * len(types)
        strides = self["hidden_strides"] or [1] * len(types)
        padding = self["hidden_padding"] if any(kernels) else "VALID"
        return tuple(
            layers.HiddenLayer(*x, padding) for x in zip(types, kernels, strides, strict=True)
        )  # type: ignore[call-arg]

    def hidden_raw_pose(self) -> bool:
        router = self.router()
        is_used = self["hidden_types"] and router and "raw_pose" in router.parameters()
        return bool(is_used and self["hidden_raw_pose"])

    def attention(self) -> layers.AttentionCapsules | None:
        if not self["attention_capsules"]:
            return None
        gates = self["attention_gates"]
        return layers.AttentionCapsules(gates_logit=gates and gates == "logit")

    def scale_votes(self) -> bool | None:
        return {"one": False, "root": True}.get(self["vote_scale"]) if self["vote_norm"] else None

    def class_votes(self) -> bool:
        return self["class_votes"] is not False

    def reduce(self) -> layers.Conv | None:
        if self["control"] == "pooled":
            return None
        filters = ops.Group(self["symmetry"]).whole(self["primary_types"]) * self["primary_dim"]
        window = (self["primary_kernel"], self["primary_stride"], self["padding"])
        return layers.Conv(filters, *window, relu=True)


def _papers_class(config: ConfigDict) -> type[nn.Module]:
    if config.model.routing == registry.NO_CAPSULES:
        return models.CNN
    return models.BUILT_IN[config.model.architecture]


def _unused(config: ConfigDict, is_given: bool) -> tuple[set[str], str]:
    """The keys about the network that have no effect on it, and what to do about one."""
    model, used = config.model, {"model.network", "model.crop", "model.standardize"}
    if is_given:
        used, advice = {"model.routing", "model.couplings"}, "a network that is passed in Python"
    elif model.network:
        used |= {"model.couplings", schema.NETWORK_OPTIONS}
        used |= {"model.routing"} if _takes_router(_network_class(config, None)) else set()
        advice = (
            f"model.network={model.network}. Its fields are set as {schema.NETWORK_OPTIONS}.NAME"
        )
    else:
        (fields := _Fields(config, {})).of(kind := _papers_class(config))
        used |= {"model.routing", "model.backbone_layout", *fields.read}
        advice = "this network, given the other keys under model"
        if kind is models.CNN:
            advice = "the network of model.routing=none"
        else:
            used |= {"model.architecture", "model.couplings"}
        if kind in (models.StarCaps, models.CapsNet):
            advice += f". {kind.__name__} has fewer fields than model.architecture=widecaps"
    used |= {schema.ROUTING_OPTIONS} if "model.routing" in used else set()
    keys = (key for key in values.flatten(config) if key.startswith(_OF_NETWORK))
    return {key for key in keys if used.isdisjoint([key, key.rpartition(".")[0]])}, advice


def unused_keys(config: ConfigDict, is_given: bool = False) -> dict[str, str]:
    """The keys that the user has set to no effect, each with its error's text.

    A config file may well set a key that a later change leaves unused, as `model.routing=none`
    does to those of the capsules. `is_given` says that a network was passed in Python.
    """
    if (origin := values.origin_of(config)) is None:
        return {}
    flat, before, defaults = map(values.flatten, (config, origin, values.default_config()))
    unused, advice = _unused(config, is_given)
    unused = {key for key in unused if flat[key] not in (None, defaults.get(key))}
    changed = {key for key in unused if flat[key] != before.get(key)}
    if unused - changed:
        changed |= unused & unused_keys(origin).keys()
    return {key: f"{key} has no effect on {advice}." for key in sorted(changed)}


def refuse_unused(config: ConfigDict, is_given: bool = False) -> None:
    if unused := unused_keys(config, is_given):
        raise errors.UserError(next(iter(unused.values())))


def build_network(
    config: ConfigDict,
    task: Task | int,
    code: CodeByKey | None = None,
    given: nn.Module | None = None,
    layers_revision: int = revision.LATEST,
) -> TaskNetwork:
    """`task` may be a number of classes. A `given` network takes the place of the config's."""
    task = Classes([*map(str, range(task))]) if isinstance(task, int) else task
    model, router, loss = config.model, None, config.loss.name or task.LOSSES[0]
    options = {"flat_couplings": model.couplings == "flat", "revision": layers_revision}
    if given is not None:
        return TaskNetwork(given, task.size, **task.last_layers(None, loss), **options)
    if model.network:
        network = _named_network(config, task.size, code)
    else:
        kind, router, loss = _papers_class(config), router_of(config, code), None
        network = kind(task.size, **_Fields(config, code or {}).of(kind))  # type: ignore[call-arg]
    dtype = compute_dtype(config)
    return TaskNetwork(
        network,
        task.size,
        **task.last_layers(router, loss),
        **options,
        overlaid=2 if config.data.task == "overlap" else 1,
        crop=model.crop,
        standardize=model.standardize,
        dtype=None if plugins.is_own(model.network) or dtype == jnp.float32 else dtype,
    )
