"""Builds, changes, flattens and checks configs."""

import ast
import copy
import functools
import re
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict, FieldReference, config_dict

from widecaps_jax import errors, plugins
from widecaps_jax.config.schema import (
    OPEN_SECTIONS,
    OPTIONS,
    ROUTER_OPTIONS,
    ROUTING_OPTIONS,
    Option,
)

_BOOLEANS = {"true": True, "false": False}


class Config(ConfigDict):
    """Remembers what it was made from, which tells the keys that the user has set since.

    `origin` is the config as it was loaded from its file, or None if that is not known. A file of
    the user's has an origin in turn, and a packaged config has none.
    """

    origin: "ConfigDict | None" = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        with_origin(self, state.get("origin"))


def with_origin(config: ConfigDict, origin: ConfigDict | None) -> ConfigDict:
    vars(config)["origin"] = origin
    return config


def origin_of(config: object) -> ConfigDict | None:
    return config.origin if isinstance(config, Config) else None


def default_config() -> ConfigDict:
    """The WideCaps paper's model and recipe, with no data set. Locked against misspelt keys."""
    return with_origin(_defaults(), _shared_defaults())


@functools.cache
def _shared_defaults() -> ConfigDict:
    return _defaults()


def _defaults() -> ConfigDict:
    config = Config()
    for key, option in OPTIONS.items():
        _set(
            config,
            key,
            config_dict.placeholder(object if option.several else option.kind)
            if option.default is None
            else option.default,
        )
    for section in OPEN_SECTIONS:
        _set(config, section, ConfigDict())
    config.lock()
    return _opened(config)


def _opened(config: ConfigDict) -> ConfigDict:
    for section in OPEN_SECTIONS:
        config[section].unlock()
    return config


def _set(config: ConfigDict, key: str, value: object) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if section not in config:
            config[section] = ConfigDict()
        config = config[section]
    config[name] = value


def flatten(config: ConfigDict | Mapping[str, object], prefix: str = "") -> dict[str, Any]:
    """`{"train.epochs": 300, ...}`, with lists as tuples."""
    flat = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[prefix + name] = tuple(value) if isinstance(value, list) else value
    return flat


def key_meant(typed: str) -> str | None:
    """By the last part of the name, since keys of one section all look alike."""
    section, _, name = typed.replace("-", "_").rpartition(".")
    if (option := name.removeprefix("routing_").removeprefix("router_")) == "iterations" or (
        option != name and option in ROUTER_OPTIONS
    ):
        return f"{ROUTING_OPTIONS}.{option}"
    name = errors.nearest(name, {key.rpartition(".")[2] for key in OPTIONS}) or ""
    keys = [key for key in OPTIONS if key.rpartition(".")[2] == name]
    if len(keys) > 1:
        section = errors.nearest(section, {key.partition(".")[0] for key in keys}) or ""
        keys = [key for key in keys if key.partition(".")[0] == section]
    return keys[0] if keys else None


def _option(key: str) -> Option | None:
    """None for an option of the router or of the network."""
    if key.rpartition(".")[0] in OPEN_SECTIONS:
        return None
    if key not in OPTIONS:
        raise errors.unknown("config key", key, key_meant(key), " See docs/configs.md.")
    return OPTIONS[key]


def parse_value(key: str, text: str) -> object:
    """Reads a value as typed on the command line."""
    option = _option(key)
    if text == "None" and (option is None or option.takes_none):
        return None
    if (
        option
        and option.kind in (str, object)
        and not (
            option.several and re.match(r"[(\[]['\"]" if option.kind is str else r"[(\[]", text)
        )
    ):
        return text
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    if option and option.kind is bool and value in (0, 1):
        return bool(value)
    return tuple(value) if isinstance(value, list) else value


def _checked(key: str, value: object) -> object:
    if option := _option(key):
        if option.is_tuple and value is not None and not isinstance(value, tuple):
            value = (value,)
        value = tuple(value) if option.several and isinstance(value, list) else value
        option.check(key, value)
    return value


def _references(
    config: ConfigDict | Mapping[str, object], prefix: str = ""
) -> dict[str, FieldReference]:
    """The values that `get_ref` may have tied to others."""
    found: dict[str, FieldReference] = {}
    for name, value in (
        config.items(preserve_field_references=True)
        if isinstance(config, ConfigDict)
        else config.items()
    ):
        if isinstance(value, ConfigDict | Mapping):
            found |= _references(value, f"{prefix}{name}.")
        elif isinstance(value, FieldReference):
            found[prefix + name] = value
    return found


def _tie(config: ConfigDict, key: str, reference: FieldReference) -> None:
    path, _, name = key.rpartition(".")
    section = config[path] if path else config
    if reference.get() == section[name]:  # Not so if two names of one value were changed apart.
        del section[name]
        section[name] = reference


def updated(config: ConfigDict | Mapping[str, object], changes: Mapping[str, object]) -> ConfigDict:
    """A checked copy of `config`, with changes by dotted key. Missing keys get their defaults.

    A value made with `get_ref` follows the change of its source, in this call and in later ones.
    """
    changes = {key: _checked(key, value) for key, value in changes.items()}
    references = copy.deepcopy(_references(config))
    result = with_origin(_defaults(), origin_of(config))
    for key in (key for key in changes if key in references):
        references[key].set(changes[key], type_safe=False)
    followed = {key: reference.get() for key, reference in references.items()}
    for key, value in (flatten(config) | flatten(followed) | changes).items():
        _set(result, key, _checked(key, value))
    with result.unlocked():
        for key, reference in references.items():
            _tie(result, key, reference)
    return _opened(result)  # Locking it again has locked those sections too.


def names_pretrained_backbone(config: ConfigDict) -> bool:
    """Whether `model.backbone` is `hf:OWNER/NAME` or a folder."""
    name = config.model.backbone
    is_other = name in OPTIONS["model.backbone"].choices or plugins.is_own(name)
    return not is_other and not config.model.network


def check_consistent(config: ConfigDict, has_data: bool = False) -> None:
    """Refuses values that are fine alone but do not go together."""
    model = config.model
    for lead, follower, may_be_empty in (
        ("stem_widths", "stem_strides", False),
        ("depths", "widths", False),
        ("depths", "strides", False),
        ("hidden_types", "hidden_kernels", True),
        ("hidden_types", "hidden_strides", True),
    ):
        values = model[follower]
        if values is not None and len(values) != len(model[lead]) and (values or not may_be_empty):
            raise errors.UserError(
                f"model.{follower}={values} must have one value for each of "
                f"model.{lead}={model[lead]}."
            )
    if model.symmetry and names_pretrained_backbone(config):
        raise errors.UserError(
            f"The pretrained backbone {model.backbone} cannot keep the symmetry {model.symmetry}: "
            "its kernels are no turned copies of each other. Leave model.symmetry unset."
        )
    if config.data.task == "overlap" and (config.augment.mixup or config.augment.cutmix):
        raise errors.UserError("data.task=overlap mixes images itself. Turn mixup and cutmix off.")
    if len(model.inner_ratios) != 2:
        raise errors.UserError(f"model.inner_ratios needs two values, not {model.inner_ratios}.")
    is_trained = config.train.init_from or names_pretrained_backbone(config)
    if config.train.freeze_backbone and not is_trained:
        raise errors.UserError(
            "train.freeze_backbone needs a trained one: set train.init_from, or "
            "model.backbone=hf:OWNER/NAME."
        )
    if not has_data and not config.data.path and not config.data.name:
        raise errors.UserError("This config names no data. Add --config.data.path=PATH.")
